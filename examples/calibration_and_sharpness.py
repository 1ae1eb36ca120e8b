"""Calibration against sharpness: climatology is calibrated but blunt, and a good forecast is both.

python examples/calibration_and_sharpness.py [FORECAST [OBSERVATION]]

Without arguments, the data is a simulated outcome that splits in two, which a forecast of one fixed shape
cannot follow. Of a file, the first lead and site are used. The picture goes to the current folder.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

if paths := sys.argv[1:]:
    forecast, observation = fr.open_forecast(paths[0]), fr.open_observation(paths[-1])
else:
    forecast, observation, _ = simulate.bimodal(4000)

time = next(dim for dim in forecast.dims if forecast[dim].dtype.kind == "M")
forecast = forecast.isel({dim: 0 for dim in fr.pair(forecast, observation).dims if dim != time})
count = forecast.sizes[time]
past, new = forecast.isel({time: slice(count // 2)}), forecast.isel({time: slice(count * 11 // 20, None)})

climate = fr.pair(past, observation).quantile((np.arange(50) + 0.5) / 50).rename(quantile="member")
forecasts = {
    "raw": new,
    "climatology": (xr.zeros_like(fr.pair(new, observation)) + climate).assign_attrs(
        ensemble_sampling="quantiles"
    ),
    **{method: fr.fit(past, observation, method=method).distribution(new) for method in ("emos", "anchored")},
}
table = (
    fr.evaluate(forecasts, observation)[["crps", "coverage", "width"]].reset_coords(drop=True).to_dataframe()
)
table["calibration_error"] = [
    fr.decompose(each, observation).calibration_error.item() for each in forecasts.values()
]
table["p_calibrated"] = [fr.calibration_test(each, observation).p_value.item() for each in forecasts.values()]
print(table.round(3).to_string())

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fr.plot.pit_histogram(forecasts, observation, ax=left)
mean = forecasts["anchored"].mean()
case = new.isel({time: int(abs(mean - mean.quantile(0.9)).argmin(time))})
one = {method: fr.fit(past, observation, method=method).distribution(case) for method in ("emos", "anchored")}
fr.plot.density(one, observation, ax=right)
figure.savefig("calibration_and_sharpness.png")
