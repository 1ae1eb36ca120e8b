"""Several models at once: scores on their common cases, and which differences are real.

python examples/batch_evaluation.py [FORECAST ... OBSERVATION]

The first forecast, recalibrated by each method, joins the field. Without arguments the data is simulated.
Results go to the current folder.
"""

import sys
from pathlib import Path

import forecast_recal as fr
from forecast_recal import simulate

if paths := sys.argv[1:]:
    forecasts = {Path(path).stem: fr.open_forecast(path) for path in paths[:-1] or paths}
    observation = fr.open_observation(paths[-1])
else:
    raw, observation = simulate.temperature(times=1100, leads=3, stations=2)
    forecasts = {"raw": raw, "five members": raw.isel(member=slice(5))}

first = next(iter(forecasts.values()))
time = next(dim for dim in first.dims if first[dim].dtype.kind == "M")
count = first.sizes[time]
past, new = first.isel({time: slice(count * 7 // 10)}), first.isel({time: slice(count * 3 // 4, None)})
for name, method in {
    "textbook EMOS": fr.EMOS(calendar=False),
    "ckme": "ckme",
    "anchored": "anchored",
}.items():
    forecasts[name] = fr.fit(past, observation, method=method).predict(new)

fr.write(fr.evaluate(forecasts, observation), "scores_by_group.csv")

groups = [dim for dim in fr.pair(new, observation).dims if dim != time]
overall = fr.evaluate(forecasts, observation, pool=groups)
table = (
    overall[["count", "crps", "skill", "spread_error_ratio", "coverage"]]
    .reset_coords(drop=True)
    .to_dataframe()
)
table["p_against_anchored"] = [
    fr.compare(each, forecasts["anchored"], observation, pool=groups).p_value.item()
    for each in forecasts.values()
]
print(table.sort_values("crps").round(3).to_string())
