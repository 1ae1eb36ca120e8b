"""The default beside its peers, and what each of its steps adds.

The first 70% of issue times train, and each method issues 100 members.

The peers' scores come from a baselines.csv beside the records: a row for each dataset and lead_index, with
a column of mean CRPS for each peer. A record that is not listed there is scored at its first, middle and
last lead, against textbook EMOS and a quantile regression forest that are fitted here.
"""

import peers
from records import command_line, on_each, split
from scoring import geometric_mean, mean_score, truth_of
from tables import show

import forecast_recal as fr

STEPS = {
    "Kernels alone": {"method": "ckme"},
    "Textbook EMOS": {"method": fr.EMOS(calendar=False)},
    "Regression": {"method": "emos"},
    "Default without kernels": {"method": fr.Anchored(kernel=False)},
    "Default": {},
    "Adaptive": {"adaptive": True},
}
HEADINGS = ("Against the best peer", "What each step adds")
NOT_PEERS = ["dataset", "lead_index", "non_negative", "lower", "upper", "raw"]


def recalibrated(record, options):
    """The test's members at the scored leads. Other leads are fitted only if the method learns from them."""
    learns_across_leads = getattr(options.get("method", fr.Anchored()), "shared", False)
    scored = record.data.isel(lead_time=record.scored_leads)
    data = record.data if learns_across_leads else scored
    train, test = split(data, 0.7)
    model = fr.fit(train.forecast, train.observation, bounds=record.bounds, **options)
    history = (data.forecast, data.observation) if options.get("adaptive") else None
    return model.predict(test.forecast, members=100, history=history).sel(lead_time=scored.lead_time)


def against_best(crps, rivals):
    """`crps` and each of the `rivals` hold the mean CRPS at each lead."""
    static = [name for name in rivals if "adaptive" not in name]
    best = min(static, key=lambda name: geometric_mean(rivals[name]))
    best_of_all = min(rivals, key=lambda name: geometric_mean(rivals[name]))
    return {
        "Best peer": best,
        "Default": geometric_mean(crps["Default"] / rivals[best]),
        "Adaptive": geometric_mean(crps["Adaptive"] / rivals[best_of_all]),
    }


def trial(record):
    """The record's row of each table."""
    record.require("member", times=100)
    train, test = split(record.data.isel(lead_time=record.scored_leads), 0.7)
    truth = truth_of(test)

    def crps_by_lead(forecast):
        return mean_score(fr.crps(forecast, truth), truth, ["time", *record.site_dims]).values

    forecasts = {name: recalibrated(record, options) for name, options in STEPS.items()}
    crps = {name: crps_by_lead(members) for name, members in forecasts.items()}
    raw = crps_by_lead(test.forecast)
    steps = {name: geometric_mean(own / raw) for name, own in crps.items()}

    if "lead_index" in record.stated:
        listed = record.baselines.drop(columns=NOT_PEERS, errors="ignore").dropna(axis=1)
        rivals = {name: column.values for name, column in listed.items()}
    else:
        forest = peers.forest_members(*(each[["forecast", "observation"]] for each in (train, test)), 100)
        rivals = {"emos": crps["Textbook EMOS"], "qrf": crps_by_lead(forest)}

    return dict(zip(HEADINGS, (against_best(crps, rivals), steps), strict=True))


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    results = on_each(trial, options)
    for heading in HEADINGS:
        rows = {name: own[heading] for name, own in results.items()}
        show(heading, rows, options.page, with_mean=True)
