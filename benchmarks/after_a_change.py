"""An adaptive model that is fitted once, on the first 40% of a record, against conformal intervals.

Up to three leads of each record are used, as in skill.py.
"""

import numpy as np
import xarray as xr
from records import command_line, on_each, split
from scoring import LEVELS, MEMBERS, covered, mean_crps, truth_of
from tables import show

import forecast_recal as fr

RECENT_ERRORS = 28
WORST_RUNS = 90


def recent_error_quantiles(errors, known_at, issues):
    """Those of one series' last known errors, taken with either sign, as (issue, member)."""
    is_observed = ~np.isnan(errors)
    errors, known_at = errors[is_observed], known_at[is_observed]
    quantiles = np.zeros((len(issues), MEMBERS))
    for row, end in enumerate(np.searchsorted(known_at, issues, side="right")):
        if end:
            recent = errors[max(end - RECENT_ERRORS, 0) : end]
            quantiles[row] = np.quantile(np.concatenate([recent, -recent]), LEVELS, method="weibull")
    return quantiles


def conformal(data, test, bounds):
    offsets = xr.apply_ufunc(
        lambda errors, known_at: recent_error_quantiles(errors, known_at, test.time.values),
        data.observation - data.forecast.mean("member"),
        data.time + data.lead_time,
        input_core_dims=[["time"], ["time"]],
        output_core_dims=[["time", "member"]],
        exclude_dims={"time"},
        vectorize=True,
    )
    lower, upper = bounds
    return (test.forecast.mean("member") + offsets).clip(-np.inf if lower is None else lower, upper)


def trial(record):
    record.require("member", times=200)
    data = record.data.isel(lead_time=record.scored_leads)
    train, test = split(data, 0.4)
    truth = truth_of(test)
    model = fr.fit(train.forecast, train.observation, bounds=record.bounds, adaptive=True)
    members = model.predict(test.forecast, members=MEMBERS, history=(data.forecast, data.observation))
    by_run = covered(members, truth, 0.8).mean(["lead_time", *record.site_dims]).to_series().dropna()
    return {
        "CRPS ÷ conformal": mean_crps(members, truth)
        / mean_crps(conformal(data, test, record.bounds), truth),
        "Coverage": f"{by_run.mean():.0%}",
        f"In the worst {WORST_RUNS} runs": f"{by_run.rolling(WORST_RUNS).mean().min():.0%}",
    }


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    show("After a change", on_each(trial, options), options.page)
