"""Our probabilities in `scores` and xskillscore, for ROC, economic value and the ranked probability score.

python examples/other_verification.py

It needs `pip install scores xskillscore`. The rain is simulated.
"""

import numpy as np
import scores
import xskillscore

import forecast_recal as fr

THRESHOLDS = [0.1, 1.0, 5.0]  # mm

forecast, threshold = fr.simulate.rain()
new = forecast.isel(time=slice(1001, None))
model = fr.fit(forecast.isel(time=slice(1000)), threshold, bounds=(0, None))

chance = model.distribution(new).exceedance(THRESHOLDS, inclusive=True)
observed = fr.pair(new, threshold)  # on the forecast's cases, as both libraries need it
happened = (observed >= chance.threshold).where(observed.notnull())
one_chance, one_event = (each.sel(threshold=1.0, drop=True) for each in (chance, happened))

roc = scores.probability.roc_curve_data(one_chance, one_event, thresholds=list(np.linspace(0, 1, 101)))
print(f"Area under the ROC curve: {roc.AUC.item():.2f}")

value = scores.probability.relative_economic_value(
    one_chance, one_event, cost_loss_ratios=[0.2], probability_thresholds=[0.2]
)
print(f"Economic value at a cost-loss ratio of 0.2: {value.item():.2f}")

# The RPS takes the probabilities of the categories that the thresholds bound.
by_category = [
    -each.pad(threshold=(1, 0), constant_values=1).pad(threshold=(0, 1), constant_values=0).diff("threshold")
    for each in (happened, chance)
]
by_category = [each.drop_vars("threshold").rename(threshold="category") for each in by_category]
rps = xskillscore.rps(*by_category, category_edges=None, input_distributions="p", dim="time")
ours = ((chance - happened) ** 2).sum("threshold").mean()
print(f"RPS {rps.item():.4f}, which is the sum of the Brier scores, {ours.item():.4f}")
