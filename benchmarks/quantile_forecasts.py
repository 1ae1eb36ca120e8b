"""Forecasts that are given as quantiles, by their weighted interval score over the raw forecast's.

The first 60% of issue times train. A record holds forecast(time, lead_time, quantile), with any sites.
"""

from functools import partial

from records import command_line, on_each, require, split
from scoring import geometric_mean, mean_score
from tables import show

import forecast_recal as fr


def trial(record, delay):
    record.require("quantile", times=50)
    data = record.data
    require({0.1, 0.9} <= set(data["quantile"].values), "it lacks the level 0.1 or 0.9")
    train, test = split(data, 0.6, delay)
    truth = test.observation.where(test.forecast.notnull().all("quantile"))

    def score_by_site(quantiles):
        pinball = fr.quantile_score(quantiles, truth).mean("quantile", skipna=False)
        return 2 * mean_score(pinball, truth, ["time", "lead_time"]).values.ravel()

    raw = score_by_site(test.forecast)
    is_scored = raw > 0  # A site may have no observation in the test.
    row = {"Levels": str(data.sizes["quantile"])}
    for name, adaptive in {"Default": False, "Adaptive": True}.items():
        options = {"bounds": record.bounds, "adaptive": adaptive, "observation_delay": delay}
        model = fr.fit(train.forecast, train.observation, **options)
        quantiles = model.predict(
            test.forecast, history=(data.forecast, data.observation) if adaptive else None
        )
        low, high = (quantiles.sel(quantile=level, drop=True) for level in (0.1, 0.9))
        is_inside = (low <= truth) & (truth <= high)
        row[name] = geometric_mean(score_by_site(quantiles)[is_scored] / raw[is_scored])
        row[f"{name} coverage"] = f"{mean_score(is_inside, truth).item():.0%}"
    return row


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--delay", default="0D", help="how long an observation takes to be known, such as 4D")
    options = parser.parse_args()
    show("Quantile forecasts", on_each(partial(trial, delay=options.delay), options), options.page)
