"""Fit models in which every term counts, on simulated runs, and store them with their predictions.

python tests/recalibration/storage/freeze.py FOLDER

Run it once for each model format, with the release that introduces it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import forecast_recal as fr

RUNS = 3200  # four a day, for over two years
MEMBERS = 51
KEPT = 40  # runs of history
PREDICTED = 8  # the last of them
LEVELS = [0.0001, 0.02, 0.31, 0.5, 0.9, 0.9995]
MODELS = {
    "subdaily_anchored": {"adaptive": True, "covariates": True, "timezone": "Europe/Berlin"},
    "subdaily_emos": {"method": "emos", "pool": "lead", "covariates": True, "bounds": (0, None)},
    "subdaily_textbook": {"method": fr.EMOS(calendar=False), "adaptive": True, "covariates": True},
    "subdaily_pooled": {"pool": "lead", "bounds": (0, 60)},
    "subdaily_ckme": {"method": "ckme", "runs": 120},
    "subdaily_short": {"runs": 36},
}


def simulated():
    """A forecast whose bias and spread follow the season, week, hours, level, covariates and past errors."""
    rng = np.random.default_rng(0)
    issue = pd.date_range("2021-01-01", periods=RUNS, freq="6h")
    lead = pd.to_timedelta([4, 13], "h")
    coords = {"time": issue, "lead_time": lead}
    shape = (RUNS, len(lead))
    valid = xr.DataArray(issue.values[:, None] + lead.values, coords).dt
    season = 2 * np.pi * valid.dayofyear.values / 365.25
    hour = 2 * np.pi * valid.hour.values / 24
    wind, sky = rng.normal(size=shape), rng.choice(["clear", "cloudy", "fog"], shape)

    level = 25 + 5 * np.cos(season) + rng.normal(0, 3, shape)
    spread = rng.lognormal(0, 0.4, shape)
    members = level[..., None] + spread[..., None] * rng.normal(size=(*shape, MEMBERS))
    bias = np.sin(season) + 0.6 * np.cos(2 * season) + 0.1 * (level - 25) * np.cos(season)
    bias += 0.2 * np.abs(level - 25) + 0.8 * (valid.dayofweek.values == 6)
    bias += np.sin(hour) + 0.7 * np.cos(2 * hour) + 0.5 * wind + np.abs(wind) + (sky == "fog")
    bias += 0.6 * (members[..., 7] - level) + lfilter([0.3], [1, -0.95], rng.normal(size=shape), axis=0)
    scale = spread * np.exp(0.3 * np.cos(hour) + 0.2 * np.sin(season) + 0.2 * wind)
    truth = (level + bias + 0.5 * scale * rng.gumbel(size=shape)).clip(0, 60)

    members[-2, :, 7] = np.nan
    members[-3] = 25 + 2.5 * (members[-3] - 25)
    dims = tuple(coords)
    variables = {
        "forecast": ((*dims, "member"), members.astype(np.float32)),
        "observation": (dims, truth),
        "wind": (dims, wind),
        "sky": (dims, sky),
    }
    return xr.Dataset(variables, {**coords, "member": np.arange(MEMBERS)})


def predictions(model, recent):
    """What a model issues for the last runs of `recent`."""
    runs = recent.forecast.isel(time=slice(-PREDICTED, None))
    context = {"history": (recent.forecast, recent.observation), "covariates": recent[["wind", "sky"]]}
    by_history = model.predict(runs, members=9, coupling="history", **context)
    results = {
        "members": model.predict(runs, **context),
        "by_history": by_history.rename(member="trajectory"),
        "quantiles": model.distribution(runs, **context).quantile(LEVELS),
    }
    return xr.Dataset(results).drop_vars("quality").drop_attrs()


def simulated_sources():
    """Two sources at three sites, whose errors follow the other leads and an interaction of covariates."""
    rng = np.random.default_rng(1)
    coords = {
        "time": pd.date_range("2021-01-01", periods=400, freq="12h"),
        "lead_time": pd.to_timedelta([3, 6, 9], "h"),
        "station": ["c", "a", "b"],
    }
    signal, cloud = (xr.DataArray(rng.normal(mean, 1, (400, 3, 3)), coords) for mean in (5, 0))
    sign = xr.where(signal.time.dt.hour == 0, 1, -1)
    truth = signal + sign * cloud + 0.5 * signal.mean("lead_time") + rng.normal(0, 0.5, signal.shape)
    members = signal.expand_dims(member=4, axis=-1)
    forecast = fr.combine(
        {name: members + rng.normal(bias, 0.7, members.shape) for name, bias in (("x", 1), ("y", 0))}
    )
    variables = {"forecast": forecast, "observation": truth.clip(0), "cloud": cloud}
    return xr.Dataset(variables).assign_coords(elevation=("station", [10.0, 500, 900]))


def shared_predictions(model, runs):
    """With a late source, a missing covariate and a new site."""
    late = (runs.time == runs.time[0]) & (runs.source == "y")
    covariates = runs[["cloud"]].where((runs.time != runs.time[1]) | (runs.station != "a"))
    members = model.predict(runs.forecast.where(~late), covariates=covariates, members=9)
    return members.drop_vars("quality").drop_attrs()


def freeze_shared(folder):
    """From format 2 on."""
    record = simulated_sources()
    train, runs = record.isel(time=slice(-4), station=[0, 1]), record.isel(time=slice(-4, None))
    model = fr.fit(train.forecast, train.observation, covariates=train[["cloud"]], bounds=(0, None))
    model.save(folder / "shared.nc")
    groups = {"inputs": runs, "members": shared_predictions(model, runs).to_dataset()}
    xr.DataTree.from_dict(groups).to_netcdf(folder / "shared_cases.nc")


def simulated_amounts():
    """Quantiles of a count and of a farm's output, at a site that varies and at one that is always idle."""
    rng = np.random.default_rng(2)
    coords = {"time": pd.date_range("2021-01-01", periods=120), "site": ["busy", "idle"]}
    level = xr.DataArray(rng.gamma(2, 2, (120, 2)) * [1, 0.01], coords)
    forecast = level * xr.DataArray([0.6, 1.2, 1.9], {"quantile": [0.1, 0.5, 0.9]})
    observation = level.copy(data=rng.poisson(level * [1, 0]).clip(max=12).astype(float))
    return xr.Dataset({"forecast": forecast, "observation": observation, "capacity": ("site", [12.0, 5.0])})


def amount_predictions(model, runs):
    """At its own levels, and as members."""
    return xr.Dataset({"own": model.predict(runs), "members": model.predict(runs, members=9)}).drop_attrs()


def freeze_amounts(folder):
    """From format 2 on."""
    record = simulated_amounts()
    runs = record.forecast.isel(time=slice(-4, None))
    groups = {"inputs": runs.to_dataset()}
    for name, option in (("counts", {"integer": True}), ("shares", {"capacity": record.capacity})):
        model = fr.fit(record.forecast, record.observation, method="emos", **option)
        model.save(folder / f"{name}.nc")
        groups[name] = amount_predictions(model, runs).reset_coords(drop=True)
    xr.DataTree.from_dict(groups).to_netcdf(folder / "amount_cases.nc")


def freeze(folder):
    record = simulated()
    recent = record.isel(time=slice(-KEPT, None))
    groups = {"inputs": recent}
    for name, given in MODELS.items():
        options = dict(given)
        train = record.isel(time=slice(options.pop("runs", -KEPT)))
        if "covariates" in options:
            options["covariates"] = train[["wind", "sky"]]
        model = fr.fit(train.forecast, train.observation, **options)
        model.save(folder / f"{name}.nc")
        groups[name] = predictions(model, recent)
    xr.DataTree.from_dict(groups).to_netcdf(folder / "subdaily_cases.nc")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
    freeze_shared(Path(sys.argv[1]))
    freeze_amounts(Path(sys.argv[1]))
