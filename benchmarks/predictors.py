"""Skill when every other variable of a record is a covariate.

A baselines.csv beside the records may give each dataset's first test date, as test_from, and the mean CRPS
of a forest, a network and the best_published method. Otherwise the first 70% of issue times train, and a
quantile regression forest is fitted here.
"""

import peers
from records import command_line, on_each, require, split, split_at
from scoring import MEMBERS, mean_crps, truth_of
from tables import show

import forecast_recal as fr


def train_and_test(record):
    if "test_from" not in record.stated:
        return split(record.data, 0.7)
    position = record.data.indexes["time"].searchsorted(record.stated["test_from"])
    require(0 < position < record.data.sizes["time"], "its test_from leaves no training or no test")
    return split_at(record.data, position)


def trial(record):
    record.require("member", times=100)
    given = record.data.drop_vars(["forecast", "observation"])
    require(given.data_vars, "it has no further variables")
    train, test = train_and_test(record)
    truth = truth_of(test)

    def crps(covariates, **options):
        model = fr.fit(
            train.forecast, train.observation, bounds=record.bounds, covariates=covariates, **options
        )
        return mean_crps(model.predict(test.forecast, covariates=covariates, members=MEMBERS), truth)

    scores = {
        "No covariates": crps(None),
        "Covariates, `shared=False`": crps(given, method=fr.Anchored(shared=False)),
        "Default": crps(given),
        "Forest": record.stated.get("forest") or mean_crps(peers.forest_members(train, test, MEMBERS), truth),
        "Network": record.stated.get("network"),
        "Best published": record.stated.get("best_published"),
    }
    better_peer = min(scores[name] for name in ("Forest", "Network") if scores[name] is not None)
    texts = {name: "" if score is None else f"{score:.4g}" for name, score in scores.items()}
    return texts | {"Default ÷ better peer": scores["Default"] / better_peer}


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    show("With further predictors", on_each(trial, options), options.page, with_mean=True)
