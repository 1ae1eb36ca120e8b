"""Simulated ensembles, for the demo, the examples and the tests."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter


def temperature(
    *, times: int = 900, leads: int = 5, stations: int = 4, members: int = 20, seed: int = 0
) -> tuple[xr.DataArray, xr.DataArray]:
    """A daily temperature ensemble that is biased and too narrow, and its observations by valid time."""
    rng = np.random.default_rng(seed)
    days = np.arange(times + leads)
    season = np.cos(2 * np.pi * days / 365.25)[:, None]
    weather = lfilter([1.0], [1.0, -0.75], rng.normal(0, 2.2, (len(days), stations)), axis=0)
    truth = 10 - 8 * season + rng.normal(0, 2, stations) + weather

    def trajectories(*shape: int) -> np.ndarray:
        noise = lfilter([1.0], [1.0, -0.7], rng.normal(size=(times, leads, *shape)), axis=1)
        return np.asarray(noise * (0.8 + 0.1 * np.arange(leads)).reshape(-1, *[1] * len(shape)))

    valid = np.arange(times)[:, None] + np.arange(1, leads + 1)
    difficulty = np.exp(rng.normal(0, 0.3, (times, 1, stations)))
    bias = rng.normal(0.8, 0.5, stations) + 0.7 * season[valid]
    centre = truth[valid] + bias + difficulty * trajectories(stations)
    values = centre[..., None] + 0.45 * difficulty[..., None] * trajectories(stations, members)

    dates = pd.date_range("2020-01-01", periods=len(days))
    sites = {"station": [f"S{number:02d}" for number in range(1, stations + 1)]}
    coords = {"time": dates[:times], "lead_time": pd.to_timedelta(np.arange(1, leads + 1), "D"), **sites}
    attrs = {"long_name": "simulated 2 m temperature", "units": "degC"}
    return (
        xr.DataArray(values, {**coords, "member": np.arange(members)}, name="t2m", attrs=attrs),
        xr.DataArray(truth, {"time": dates, **sites}, name="t2m", attrs=attrs),
    )


def bimodal(cases: int = 2000, *, seed: int = 0) -> tuple[xr.DataArray, xr.DataArray, xr.DataArray]:
    """A narrow forecast of an outcome that splits in two; its observations; 400 draws from the truth.

    With x uniform on (−2, 2) and g = 1.5 max(x, 0), the outcome is x ± g + 0.25 ε, and the forecast is 30
    draws from N(x, 0.01 (0.0625 + g²)).
    """
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (cases, 1))
    gap = 1.5 * np.maximum(x, 0)
    members = x + 0.1 * np.sqrt(0.0625 + gap**2) * rng.normal(size=(cases, 30))
    outcomes = x + gap * rng.choice([-1, 1], (cases, 401)) + 0.25 * rng.normal(size=(cases, 401))
    time = {"time": pd.date_range("2000-01-01", periods=cases) + pd.Timedelta(days=seed * cases)}
    return (
        xr.DataArray(members, time, ["time", "member"], name="outcome"),
        xr.DataArray(outcomes[:, 0], time, name="outcome"),
        xr.DataArray(outcomes[:, 1:], time, ["time", "member"], name="outcome"),
    )
