"""Fit models with the stages that came with 0.4.0, on simulated runs, and store what they predict.

python tests/recalibration/storage/freeze_calibrated.py FOLDER

Run it once for each release from 0.4.0 on. For each of the `RECORDS` it writes the model NAME.nc, and its
inputs and predictions as NAME_cases.nc. An adaptive one also gets the state NAME_state.nc.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import forecast_recal as fr

LEVELS = [0.001, 0.1, 0.5, 0.9, 0.999]
THRESHOLDS = [0, 1, 200]
PREDICTED = 3  # the last runs of each record


def hourly_rain():
    """Errors last for hours, so the newest one counts. The gauges report in steps of 0.1."""
    rng = np.random.default_rng(0)
    hours = pd.date_range("2021-01-01", periods=6 * 150 + 4, freq="h")
    coords = {"time": hours[:-4:6], "lead_time": pd.to_timedelta([1, 3, 6], "h"), "station": ["a", "b"]}
    signal, shocks = rng.normal(size=(2, len(hours) + 6, 2))
    error = 3 * pd.DataFrame(shocks).ewm(halflife=6).mean().to_numpy()
    valid = 6 * np.arange(150)[:, None] + [1, 3, 6]
    members = signal[valid][..., None] + rng.normal(0.2, 0.2, (150, 3, 2, 8))
    record = xr.Dataset(coords=coords)
    record["forecast"] = [*coords, "member"], np.maximum(members, 0).astype(np.float32) ** 2
    record["observation"] = [*coords], (np.maximum(signal + error, 0)[valid] ** 2).round(1)
    return record, {"adaptive": True}


def promoted_shops():
    """Few runs of many series, which learn a covariate together and get drawn paths of errors."""
    rng = np.random.default_rng(1)
    weeks, leads = pd.date_range("2021-01-04", periods=6 + PREDICTED, freq="7D"), pd.to_timedelta([7], "D")
    coords = {"time": weeks, "lead_time": leads, "shop": np.arange(40)}
    usual, promotion = rng.uniform(50, 500, 40), rng.random((len(weeks), 1, 40)) < 0.2
    record = xr.Dataset({"promotion": ([*coords], 1.0 * promotion)}, coords)
    record["forecast"] = [*coords, "member"], np.broadcast_to(usual, promotion.shape)[..., None]
    record["observation"] = (
        [*coords],
        (usual * (1 + promotion) * rng.lognormal(0, 0.1, promotion.shape)).round(),
    )
    return record, {"integer": True}


RECORDS = {each.__name__: each for each in (hourly_rain, promoted_shops)}


def covariates(record):
    return record[["promotion"]] if "promotion" in record else None


def predictions(model, record, state):
    runs, context = record.forecast[-PREDICTED:], {"covariates": covariates(record), "history": state}
    found = {
        "members": model.predict(runs, members=12, **context).rename(member="trajectory"),
        "quantiles": model.predict(runs, quantiles=LEVELS, **context),
        "chances": model.distribution(runs, **context).exceedance(THRESHOLDS),
    }
    return xr.Dataset({name: each.drop_vars("quality") for name, each in found.items()}).drop_attrs()


def freeze(folder):
    for name, simulated in RECORDS.items():
        record, options = simulated()
        train, state = record.isel(time=slice(-PREDICTED)), None
        model = fr.fit(train.forecast, train.observation, covariates=covariates(train), **options)
        model.save(folder / f"{name}.nc")
        if options.get("adaptive"):
            state = model.update(record.forecast[-40:], record.observation)
            state.save(folder / f"{name}_state.nc")
        inputs = record.tail(time=PREDICTED)
        groups = {"inputs": inputs, "predictions": predictions(model, inputs, state)}
        xr.DataTree.from_dict(groups).to_netcdf(folder / f"{name}_cases.nc")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
