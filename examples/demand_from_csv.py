"""Electricity demand from CSV: a point forecast and covariates become whole-day trajectories.

python examples/demand_from_csv.py [FORECAST [OBSERVATION [COVARIATES]]]

Without arguments, simulated tables are written first; they show the layout. Results go to the current folder.
"""

import sys

import forecast_recal as fr
from forecast_recal import simulate

paths = sys.argv[1:]
if not paths:
    paths = [f"simulated_demand_{name}.csv" for name in ("forecast", "observation", "covariates")]
    for data, path in zip(simulate.demand(times=900), paths, strict=True):
        fr.write(data, path)

forecast, observation = fr.open_forecast(paths[0]), fr.open_observation(paths[:2][-1])
covariates = fr.open_covariates(paths[2]) if len(paths) > 2 else None
time, lead = (next(dim for dim in forecast.dims if forecast[dim].dtype.kind == kind) for kind in "Mm")
forecast = forecast.isel({lead: slice(24)})

# Replay the last third as it would have run: refitted twice a year, and following the latest errors.
start = forecast[time].values[forecast.sizes[time] * 2 // 3]
trajectories = fr.backtest(
    forecast, observation, start=start, refit_every="180D", covariates=covariates, adaptive=True, members=50
)
fr.write(trajectories, "demand_trajectories.csv")
scores = fr.evaluate({"raw": forecast, "recalibrated": trajectories}, observation, over=lead, pool=lead)
print(scores[["crps", "skill", "coverage", "energy_score"]].to_dataframe().round(3))

# Each member is a plausible day, so sums over the hours have the right spread too.
totals = trajectories.sum(lead, skipna=False)
observed = fr.pair(trajectories, observation).sum(lead, skipna=False)
coverage = fr.evaluate(totals.assign_attrs(trajectories.attrs), observed).coverage.mean()
print(f"The 80% interval for the day's total held on {coverage.item():.0%} of days.")

day = trajectories.isel({time: -7})
fr.plot.fan_chart({"recalibrated": day}, observation).figure.savefig("demand_day.png")
