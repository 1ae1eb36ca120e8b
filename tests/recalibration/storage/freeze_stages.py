"""Fit models in which each stage and each backup fit counts, on simulated runs, and store their predictions.

python tests/recalibration/storage/freeze_stages.py FOLDER

Run it once for each model format from 2 on, with the release that introduces it. For each of the `RECORDS`
it writes the model NAME.nc, and its inputs and predictions as NAME_cases.nc.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import forecast_recal as fr

LEVELS = [0.001, 0.1, 0.5, 0.9, 0.999]
PREDICTED = 6  # the last runs of each record


def labelled(values, **labels):
    coords = {"time": pd.date_range("2021-01-01", periods=len(values)), **labels}
    return xr.DataArray(values, coords, [*coords, "member"][: values.ndim])


def leads(*days):
    return pd.to_timedelta(days, "D")


def record(forecast, observation, trained=None):
    """`trained` selects what the model is fitted on."""
    whole = xr.Dataset({"forecast": forecast, "observation": observation})
    return whole, whole.isel(time=slice(-PREDICTED)).isel(trained or {})


def calibrated_members():
    """A good ensemble, so the fits go back toward it. One site is too short, and the last run is wide."""
    rng, labels = np.random.default_rng(0), {"lead_time": leads(1), "station": list("abcd")}
    values = labelled(rng.normal(0, 5, (80, 1, 4, 1)) + rng.normal(size=(80, 1, 4, 51)), **labels)
    forecast, observation = values[..., 1:].copy(), values[..., 0].copy()
    forecast[-1] += 4 * (forecast[-1] - forecast[-1].mean("member"))
    observation[10:, :, 3] = np.nan
    return *record(forecast, observation), {}


def mistimed_members():
    """Only the network gains, which undoes the way back. It is adaptive, and the errors change late on."""
    rng, labels = np.random.default_rng(1), {"lead_time": leads(1, 2, 3), "station": ["a", "b"]}
    signal = rng.normal(0, 3, (400, 3, 2))
    expected = signal + 0.3 * (np.roll(signal, 1, axis=1) - signal.mean(axis=1, keepdims=True))
    observation = rng.normal(expected)
    observation[-PREDICTED - 10 :] += 3
    forecast = signal[..., None] + rng.normal(0, 1.3, (*signal.shape, 20))
    whole, _ = record(labelled(forecast.astype(np.float32), **labels), labelled(observation, **labels))
    return whole.isel(time=slice(-60, None)), whole.isel(time=slice(-PREDICTED - 10)), {"adaptive": True}


def shops():
    """Pooled series of very different size. The smallest, a middle one and the largest are new."""
    rng, labels = np.random.default_rng(2), {"lead_time": leads(1), "shop": np.arange(12)}
    level = np.geomspace(7, 900_000, 12) * rng.lognormal(0, 0.1, (40, 1, 12))
    forecast = labelled(1.1 * level[..., None] * rng.lognormal(0, 0.05, (*level.shape, 5)), **labels)
    sold = labelled(level * rng.lognormal(0, 0.12, level.shape), **labels).round()
    return *record(forecast, sold, {"shop": [1, 2, 3, 4, 6, 7, 8, 9, 10]}), {"pool": "shop", "integer": True}


def narrow_quantiles():
    """A short record of quantiles that are a little narrow, so all groups go back to them, stretched."""
    rng, labels = np.random.default_rng(3), {"lead_time": leads(1, 2), "zone": list("abc")}
    centre = labelled(rng.normal(50, 10, (50, 2, 3)), **labels)
    levels = xr.DataArray(stats.norm.ppf([0.1, 0.5, 0.9]), {"quantile": [0.1, 0.5, 0.9]})
    return *record(centre + 1.7 * levels, centre + rng.normal(0, 2, centre.shape)), {"bounds": (0, None)}


def two_sources():
    """A source is late in two runs, and one site and one lead are new."""
    rng, labels = np.random.default_rng(4), {"lead_time": leads(1, 2, 3), "station": list("abc")}
    truth = labelled(rng.normal(10, 5, (60, 3, 3)), **labels)
    sources = {
        name: labelled(rng.normal(truth + bias)[..., None] + rng.normal(0, 0.5, (60, 3, 3, 3)), **labels)
        for name, bias in (("x", 2), ("y", -1))
    }
    sources["x"][-1] = sources["y"][-2] = np.nan
    forecast = fr.combine(sources).assign_coords(elevation=("station", [10.0, 900, 400]))
    return *record(forecast, truth, {"lead_time": [0, 2], "station": [0, 1]}), {}


def changing_rain():
    """Adaptive and bounded, with a gauge's least amount, and a long history in which the errors grow."""
    rng, labels = np.random.default_rng(5), {"lead_time": leads(1, 3)}
    signal = rng.normal(0, 1, (500, 2))
    growth = np.where(np.arange(500) < 300, 1, 2.5)[:, None]
    forecast = np.maximum(signal[..., None] + rng.normal(0.1, 0.3, (500, 2, 8)), 0) ** 2
    observation = (np.maximum(signal + growth * rng.normal(0, 0.5, signal.shape), 0) ** 2).round(1)
    whole, _ = record(labelled(forecast.astype(np.float32), **labels), labelled(observation, **labels))
    return whole, whole.isel(time=slice(300)), {"adaptive": True, "bounds": (0, None)}


def good_and_adaptive():
    """The raw ensemble keeps most of the weight, so recent errors are followed less readily."""
    rng, labels = np.random.default_rng(6), {"lead_time": leads(1), "station": list("abcd")}
    values = labelled(rng.normal(0, 5, (150, 1, 4, 1)) + rng.normal(size=(150, 1, 4, 31)), **labels)
    whole, _ = record(values[..., 1:].astype(np.float32), values[..., 0] + (values.time > values.time[110]))
    return whole, whole.isel(time=slice(60)), {"adaptive": True}


RECORDS = {
    each.__name__: each
    for each in (
        calibrated_members,
        mistimed_members,
        shops,
        narrow_quantiles,
        two_sources,
        changing_rain,
        good_and_adaptive,
    )
}


def predictions(model, inputs):
    """Members and quantiles of the last runs."""
    runs = inputs.forecast.isel(time=slice(-PREDICTED, None))
    history = inputs.forecast, inputs.observation
    members = model.predict(runs, members=12, history=history).rename(member="trajectory")
    quantiles = model.predict(runs, quantiles=LEVELS, history=history)
    return xr.Dataset({"members": members, "quantiles": quantiles}).reset_coords(drop=True).drop_attrs()


def freeze(folder):
    for name, simulated in RECORDS.items():
        inputs, train, options = simulated()
        model = fr.fit(train.forecast, train.observation, **options)
        if not options.get("adaptive"):
            inputs = inputs.isel(time=slice(-PREDICTED, None))
        model.save(folder / f"{name}.nc")
        groups = {"inputs": inputs, "predictions": predictions(model, inputs)}
        xr.DataTree.from_dict(groups).to_netcdf(folder / f"{name}_cases.nc")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
