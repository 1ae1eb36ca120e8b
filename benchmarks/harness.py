"""Timing, and simulated ensembles of any size, for the benchmarks."""

import time
import tracemalloc

import numpy as np
import pandas as pd
import xarray as xr


def race(*contestants, rounds=5):
    """The best time of each, in seconds. They take turns, after one round to warm up."""
    best = np.full(len(contestants), np.inf)
    for turn in range(rounds + 1):
        for position, contestant in enumerate(contestants):
            start = time.perf_counter()
            contestant()
            if turn:
                best[position] = min(best[position], time.perf_counter() - start)
    return best


def peak(work):
    """The most memory that the work allocates at once, in bytes."""
    tracemalloc.start()
    work()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def ensemble(cases, members, groups=None, *, seed=0, frequency="D", dtype=np.float64):
    """A biased, narrow forecast (time[, station], member) and its observation."""
    rng = np.random.default_rng(seed)
    shape = (cases, groups or 1, 1)
    season = np.cos(np.arange(cases) * 2 * np.pi / 365.25)[:, None, None]
    signal, spread = 10 - 8 * season + rng.normal(0, 3, shape), rng.lognormal(0, 0.3, shape)
    forecast = rng.standard_normal((*shape[:2], members), dtype)
    forecast *= 0.5 * spread
    forecast += signal + 1 + 0.5 * season
    observation = (signal + spread * rng.normal(size=shape))[..., 0].astype(dtype)
    coords = {
        "time": pd.date_range("1980-01-01", periods=cases, freq=frequency),
        "station": np.arange(shape[1]),
    }
    pair = xr.DataArray(forecast, {**coords, "member": np.arange(members)}), xr.DataArray(observation, coords)
    return pair if groups else tuple(data.isel(station=0, drop=True) for data in pair)
