"""The output is an ordinary ensemble: properscoring and xskillscore take it unchanged.

python examples/other_libraries.py [FORECAST [OBSERVATION]]

Needs those two packages, and a member dimension called "member". Without arguments the data is simulated.
"""

import sys

import properscoring
import xskillscore

import forecast_recal as fr
from forecast_recal import simulate

if paths := sys.argv[1:]:
    forecast, observation = fr.open_forecast(paths[0]), fr.open_observation(paths[-1])
else:
    forecast, observation = simulate.temperature()

time = next(dim for dim in forecast.dims if forecast[dim].dtype.kind == "M")
count = forecast.sizes[time]
model = fr.fit(forecast.isel({time: slice(count * 7 // 10)}), observation)
calibrated = model.predict(forecast.isel({time: slice(count * 3 // 4, None)}))
observed = fr.pair(calibrated, observation)  # Both libraries need the observations on the forecast's cases.

scores = {
    "forecast_recal": fr.crps(calibrated, observation),
    "xskillscore": xskillscore.crps_ensemble(observed, calibrated, dim=[]),
    "properscoring": observed.copy(
        data=properscoring.crps_ensemble(observed, calibrated, axis=calibrated.get_axis_num("member"))
    ),
}
for name, score in scores.items():
    print(f"{name}: mean CRPS {score.mean().item():.10f}")
