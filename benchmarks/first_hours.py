"""What the newest reading is worth to an adaptive model, on records whose first leads are hours apart.

The same model is given the whole history, and one that lacks the reading at each issue time.
"""

import numpy as np
import pandas as pd
from records import command_line, on_each, require, split
from scoring import MEMBERS, covered, mean_crps, truth_of
from tables import show

import forecast_recal as fr

HOURS = (1, 3, 6, 24)


def trial(record):
    record.require("member", times=200)
    data, leads = record.data, pd.to_timedelta(HOURS, "h")
    require(np.isin(leads, data.lead_time).all(), f"it lacks some of the leads of {HOURS} hours")
    train, test = split(data, 0.7)
    static, adaptive = (
        fr.fit(train.forecast, train.observation, bounds=record.bounds, adaptive=each)
        for each in (False, True)
    )
    without_newest = data.observation.where(~(data.time + data.lead_time).isin(data.time.values))
    histories = {"Adaptive": data.observation, "Newest reading missing": without_newest}
    truth, reference = truth_of(test), static.predict(test.forecast, members=MEMBERS)

    def at(members, lead):
        return members.sel(lead_time=[lead]), truth.sel(lead_time=[lead])

    rows = {}
    for name, observed in histories.items():
        issued = adaptive.predict(test.forecast, members=MEMBERS, history=(data.forecast, observed))
        ratios = [mean_crps(*at(issued, lead)) / mean_crps(*at(reference, lead)) for lead in leads]
        rows[name] = {f"{hours} h": ratio for hours, ratio in zip(HOURS, ratios, strict=True)}
        rows[name]["Coverage at 1 h"] = f"{covered(*at(issued, leads[0]), 0.8).mean():.0%}"
    return rows


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    results = on_each(trial, options)
    rows = {f"{name}: {kind.lower()}": row for name, own in results.items() for kind, row in own.items()}
    show("The first hours", rows, options.page)
