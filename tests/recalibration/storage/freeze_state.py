"""Fit a small adaptive model with a network, on simulated runs, and store it with a state and predictions.

python tests/recalibration/storage/freeze_state.py FOLDER

Run it once for each release from 0.3.0 on. It writes adaptive.nc, adaptive_state.nc, and their inputs and
predictions as adaptive_cases.nc.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import forecast_recal as fr

RUNS = 250
TRAINED = 220  # the first of them
KEPT = 40  # the last of them, which are the inputs
LEVELS = [0.001, 0.1, 0.5, 0.9, 0.999]


def simulated():
    """Each lead needs its own slope, and the network gains from the lead before. Later the bias changes."""
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2021-01-01", periods=RUNS), "lead_time": pd.to_timedelta([1, 2, 3], "D")}
    signal = rng.normal(0, 3, (RUNS, 3))
    members = 1 + signal[..., None] + rng.normal(0, 0.5, (RUNS, 3, 8))
    observation = rng.normal([1.5, 1, 0.5] * signal + 0.12 * np.roll(signal, 1, axis=1))
    observation[TRAINED:] += 2
    variables = {"forecast": ([*coords, "member"], members), "observation": ([*coords], observation)}
    return xr.Dataset(variables, coords).astype(np.float32)


def known_at(inputs, run):
    """The runs up to this position, with the observations known when it was issued."""
    past = inputs.sel(time=slice(inputs.time[run]))
    return past.forecast, past.observation.where(past.time + past.lead_time <= past.time[-1])


def predictions(model, run, history):
    members = model.predict(run, members=12, history=history).rename(member="trajectory")
    quantiles = model.predict(run, quantiles=LEVELS, history=history)
    return xr.Dataset({"members": members, "quantiles": quantiles}).reset_coords(drop=True).drop_attrs()


def freeze(folder):
    """The state lacks the last run, so that it can be updated."""
    record = simulated()
    model = fr.fit(*known_at(record, TRAINED), adaptive=True)
    inputs = record.tail(time=KEPT)
    state = model.update(*known_at(inputs, -2))
    updated = model.update(*known_at(inputs, -1), state=state)
    groups = {
        "inputs": inputs,
        "predictions": predictions(model, inputs.forecast[[-2]], state),
        "after_update": predictions(model, inputs.forecast[[-1]], updated),
    }
    model.save(folder / "adaptive.nc")
    state.save(folder / "adaptive_state.nc")
    xr.DataTree.from_dict(groups).to_netcdf(folder / "adaptive_cases.nc")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
