"""Station temperature in NetCDF: fit, save, load, apply and verify.

python examples/station_temperature.py [FORECAST [OBSERVATION]]

Without arguments the data is simulated. Results go to the current folder.
"""

import sys

import forecast_recal as fr
from forecast_recal import simulate

if paths := sys.argv[1:]:
    forecast, observation = fr.open_forecast(paths[0]), fr.open_observation(paths[-1])
else:
    forecast, observation = simulate.temperature(times=1100, leads=3, stations=2)

# Train on the first 70% of issue times, and test on the last quarter.
time = next(dim for dim in forecast.dims if forecast[dim].dtype.kind == "M")
count = forecast.sizes[time]
past, new = forecast.isel({time: slice(count * 7 // 10)}), forecast.isel({time: slice(count * 3 // 4, None)})

fr.fit(past, observation).save("temperature_model.nc")
model = fr.load("temperature_model.nc")
print(model)

calibrated = model.predict(new)
fr.write(calibrated, "temperature_calibrated.nc")
print(fr.write_report({"raw": new, "recalibrated": calibrated}, observation, "temperature_report.html"))
