"""A flat rank histogram can hide a biased forecast. The calibration test sees it, and a fit removes it.

python examples/cancelling_errors.py

The simulated forecast is too warm when it says warm, and too cold when it says cold. Over all cases the two
errors cancel. The picture goes to the current folder.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr

import forecast_recal as fr

rng = np.random.default_rng(1)
time = {"time": pd.date_range("2000-01-01", periods=6000)}
centre = xr.DataArray(rng.normal(0, 3, 6000), time)
forecast = centre + xr.DataArray(rng.normal(size=(6000, 19)), time, ["time", "member"])
observation = 0.8 * centre + rng.normal(0, 0.8, 6000)  # The error has variance 0.6² + 0.8² = 1, as promised.

raw = forecast.isel(time=slice(4000, None))
calibrated = fr.fit(forecast.isel(time=slice(4000)), observation).predict(raw)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), sharey=True, layout="constrained")
fr.plot.rank_histogram({"raw": raw}, observation, ax=axes[0]).set_title("All cases")
warm = raw.mean("member") > 0
for ax, (name, each) in zip(axes[1:], {"raw": raw, "recalibrated": calibrated}.items(), strict=True):
    fr.plot.rank_histogram({"says warm": each[warm]}, observation, ax=ax).set_title(f"Warm forecasts, {name}")
    test = fr.calibration_test(each, observation)
    print(f"{name}: CRPS {fr.crps(each, observation).mean().item():.3f}, p = {test.p_value.item():.4f}")
axes[0].set_ylim(0, 2.6)
figure.savefig("cancelling_errors.png")
