"""The members as paths through the leads: their total, their peak and their largest step.

The first 70% of issue times train, on up to 48 leads.
"""

from records import command_line, on_each, require, split
from scoring import LEVELS, MEMBERS, mean_crps, truth_of
from tables import show

import forecast_recal as fr

SUMMARIES = {
    "Total": lambda paths: paths.sum("lead_time", skipna=False),
    "Peak": lambda paths: paths.max("lead_time", skipna=False),
    "Largest step": lambda paths: abs(paths.diff("lead_time")).max("lead_time", skipna=False),
}


def trial(record):
    record.require("member", times=100, leads=5)
    train, test = split(record.data.head(lead_time=48), 0.7)
    truth = truth_of(test)
    truth = truth.where(truth.notnull().all("lead_time"))
    require(truth.count(), "no run of its test is observed at every lead")
    model = fr.fit(train.forecast, train.observation, bounds=record.bounds)
    members = model.predict(test.forecast, members=MEMBERS)

    row = {}
    for name, summary in SUMMARIES.items():
        ours, raw = (mean_crps(summary(paths), summary(truth)) for paths in (members, test.forecast))
        row[name] = ours / raw
    quantiles = model.predict(test.forecast, quantiles=LEVELS)
    as_members = quantiles.drop_vars("quantile").rename(quantile="member").drop_attrs()
    return row | {"Single leads": mean_crps(members, truth) / mean_crps(as_members, truth)}


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    show("Trajectories", on_each(trial, options), options.page)
