"""Sums over many demand series, from five past runs.

A record is laid out as for short_series.py. Each further coordinate along its series names their groups.
"""

import numpy as np
import xarray as xr
from records import command_line, on_each, require
from scoring import LEVELS, covered
from tables import show

import forecast_recal as fr

TRAINING_RUNS, TEST_RUNS, MEMBERS = 5, 4, 200


def group_sums(values, labels):
    """Those by each of the `labels`, along one dimension "group"."""
    by_label = [values.groupby(label).sum().drop_vars(label).rename({label: "group"}) for label in labels]
    return xr.concat(by_label, "group")


def conformal(train_errors, test_medians, scale):
    """The summed medians, plus or minus the scaled training errors of all groups."""
    both_signs = xr.concat([train_errors, -train_errors], "time") / scale
    offsets = both_signs.quantile(LEVELS, ["time", "group"]).drop_vars("quantile").rename(quantile="member")
    return test_medians + offsets * scale


def trial(record):
    data, observed = record.data, record.observed
    require("lead_time" not in observed.dims, "its observations are not whole series")
    require(len(record.site_dims) == 1, "it does not have one dimension of series")
    require("quantile" in data.forecast.dims and 0.5 in data["quantile"], "it has no quantiles with a median")
    (series,), (valid,) = record.site_dims, set(observed.dims) - set(record.site_dims)
    labels = [name for name, each in data.coords.items() if each.dims == (series,) and name != series]
    require(labels, "no coordinate names groups of its series")
    leads, median = data.sizes["lead_time"], data.forecast.sel(quantile=0.5, drop=True)
    starts = range(TRAINING_RUNS + leads - 1, data.sizes["time"] - TEST_RUNS + 1, TEST_RUNS)
    require(starts, "it has too few issue times")
    limits = {"integer": True} if int(record.stated.get("integer", 0)) else {"bounds": record.bounds}

    rows = []
    for start in starts:
        train, test = (
            slice(start - leads + 1 - TRAINING_RUNS, start - leads + 1),
            slice(start, start + TEST_RUNS),
        )
        known, truth = observed.sel({valid: slice(data.time.values[start])}), data.observation[test]
        members = fr.fit(data.forecast[train], known, **limits).predict(data.forecast[test], members=MEMBERS)
        sums, true_sums = group_sums(members, labels), group_sums(truth, labels)
        scale = abs(group_sums(known, labels).diff(valid)).mean(valid)
        errors = group_sums((data.observation - median)[train], labels)
        peer = conformal(errors, group_sums(median[test], labels), scale)
        pairs = (members, truth), (sums, true_sums), (members.sum(series), truth.sum(series))
        coverages = [covered(*pair, 0.8).mean() for pair in pairs]
        rows.append([*coverages, *((fr.crps(each, true_sums) / scale).mean() for each in (sums, peer))])
    *coverages, ours, theirs = np.mean(rows, axis=0)
    shown = {name: f"{each:.0%}" for name, each in zip(("Series", "Groups", "Total"), coverages, strict=True)}
    return shown | {"Groups' CRPS ÷ conformal": ours / theirs}


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    show("Sums over series", on_each(trial, options), options.page)
