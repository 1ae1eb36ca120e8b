"""How often the calibration test and `compare` reject at the 5% level, on simulated forecasts.

python benchmarks/rejection_rates.py [RUNS]
"""

import sys

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import norm

import forecast_recal as fr

CASES = 300
RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
rng = np.random.default_rng(0)


def series(memory, *shape):
    """Standard normal AR(1) series, as (run, time, ...)."""
    noise = rng.normal(size=(RUNS, CASES + 100, *shape))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=1)[:, 100:]


def labelled(values):
    time = {"time": pd.date_range("2000-01-01", periods=CASES)}
    return xr.DataArray(values, time, ["run", "time", "member"][: values.ndim])


def calibration(members, sampling, memory=0.0, spread=1.0, dry=False):
    signal = series(memory)
    shape = series(0, members) if sampling == "random" else norm.ppf((np.arange(members) + 0.5) / members)
    forecast, observation = signal[..., None] + spread * shape, signal + series(memory)
    if dry:
        forecast, observation = (np.maximum(values, 0) ** 2 for values in (forecast, observation))
    result = fr.calibration_test(labelled(forecast), labelled(observation), sampling=sampling)
    return float((result.p_value < 0.05).mean())


def comparison(memory, worse=1.0):
    a, b = (labelled(scale * series(memory)[..., None]) for scale in (worse, 1.0))
    return float((fr.compare(a, b, labelled(np.zeros((RUNS, CASES)))).p_value < 0.05).mean())


CONDITIONS = {
    "Calibrated": {},
    "Calibrated, AR(0.7) errors": {"memory": 0.7},
    "Calibrated, half the days dry": {"dry": True},
    "Spread 0.6 of the truth": {"spread": 0.6},
}

print(f"calibration_test, {CASES} cases, {RUNS} runs\n")
print("| Forecast | Members are | 5 members | 11 | 51 |\n|---|---|---|---|---|")
for name, options in CONDITIONS.items():
    for sampling in ("random", "quantiles"):
        rates = (f"{calibration(members, sampling, **options):.1%}" for members in (5, 11, 51))
        print(f"| {name} | {sampling} | {' | '.join(rates)} |", flush=True)
print("\ncompare\n\n| Errors | Equal skill | One 30% worse |\n|---|---|---|")
for memory in (0.0, 0.7, 0.9):
    print(f"| AR({memory}) | {comparison(memory):.1%} | {comparison(memory, 1.3):.1%} |")
