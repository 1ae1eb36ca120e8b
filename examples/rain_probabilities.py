"""Rain: a bound at zero, the chance of a dry day, and exceedance probabilities.

python examples/rain_probabilities.py [FORECAST [OBSERVATION]]

Without arguments the data is simulated. Results go to the current folder.
"""

import sys

import matplotlib.pyplot as plt

import forecast_recal as fr
from forecast_recal import simulate

THRESHOLDS = [0, 1, 5]  # mm

if paths := sys.argv[1:]:
    forecast, observation = fr.open_forecast(paths[0]), fr.open_observation(paths[-1])
else:
    forecast, observation = simulate.rain(times=3000)

time = next(dim for dim in forecast.dims if forecast[dim].dtype.kind == "M")
count = forecast.sizes[time]
past, new = forecast.isel({time: slice(count * 7 // 10)}), forecast.isel({time: slice(count * 3 // 4, None)})

distribution = fr.fit(past, observation, bounds=(0, None)).distribution(new)
fr.write(distribution.exceedance(THRESHOLDS), "rain_probabilities.nc")

observed = fr.pair(new, observation)
dry = (observed == 0).sum() / observed.count()
print(f"Dry: {distribution.cdf(0).mean().item():.0%} forecast, {dry.item():.0%} observed")
forecasts = {"raw": new, "recalibrated": distribution}
for threshold in THRESHOLDS:
    raw, ours = (fr.brier_score(each, observation, threshold=threshold).mean() for each in forecasts.values())
    print(f"Brier score for more than {threshold} mm: {raw.item():.4f} raw, {ours.item():.4f} recalibrated")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fr.plot.reliability(forecasts, observation, threshold=1, ax=left)
fr.plot.rank_histogram(forecasts, observation, ax=right)
figure.savefig("rain_reliability.png")
