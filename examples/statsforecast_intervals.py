"""From statsforecast's intervals to calibrated ones, and to the distribution of tomorrow's peak.

python examples/statsforecast_intervals.py [TABLE]

It needs `pip install statsforecast`. TABLE is a CSV file of one hourly series, with the columns unique_id, ds
and y. Without it the load is simulated. Results go to the current folder.
"""

import sys

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import SeasonalNaive

import forecast_recal as fr

HOURS, LEVELS = 24, [80, 95]

if sys.argv[1:]:
    load = pd.read_csv(sys.argv[1], parse_dates=["ds"])
else:
    simulated = fr.simulate.demand(times=1000)[1]
    load = pd.DataFrame({"unique_id": "grid", "ds": simulated.time, "y": simulated})

engine = StatsForecast([SeasonalNaive(season_length=HOURS)], freq="h")
windows = len(load) // HOURS - 30
past = engine.cross_validation(df=load, h=HOURS, step_size=HOURS, n_windows=windows, level=LEVELS)
forecast, observation = fr.open_forecast(past), fr.open_observation(load)

# Check on the last third.
start = forecast.cutoff.values[windows * 2 // 3]
model = fr.fit(forecast.sel(cutoff=forecast.cutoff < start), observation)
new = forecast.sel(cutoff=slice(start, None))
scores = fr.evaluate({"raw": new, "recalibrated": model.predict(new)}, observation, pool="lead")
print(scores[["weighted_interval_score", "coverage", "width"]].squeeze(drop=True).to_dataframe().round(2))

# A peak depends on all hours together, so it needs trajectories.
peaks = model.predict(new, members=100).max("lead_time")
low, high = peaks.quantile([0.1, 0.9], "member")
observed = fr.pair(new, observation).max("lead_time")
print(f"The 80% interval for the day's peak held on {((low <= observed) & (observed <= high)).mean():.0%}.")

tomorrow = fr.open_forecast(engine.forecast(df=load, h=HOURS, level=LEVELS))
fr.write(fr.fit(forecast, observation).predict(tomorrow), "tomorrow.csv", layout="nixtla")
