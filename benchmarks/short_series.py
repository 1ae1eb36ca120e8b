"""Many demand series with few past forecasts each, against the raw quantiles and conformal intervals.

A record holds forecast(time, lead_time, quantile, SERIES), with a median, and each whole series as
observation(valid_time, SERIES). If its attribute `integer` is 1, the values are counts.
"""

import numpy as np
import xarray as xr
from records import command_line, on_each, require
from scoring import mean_score
from tables import show

import forecast_recal as fr

TEST_RUNS = 8
TRAINING_RUNS = (3, 6, 20)


def conformal_forecasts(train, test, scale):
    """The test's medians plus the training's errors: each series' own, with either sign; and all, scaled."""
    levels = test["quantile"].values
    errors = train.observation - median_of(train)
    own = xr.concat([errors, -errors], "time").quantile(levels, "time")
    pooled = (errors / scale).quantile(levels, ["time", *scale.dims]) * scale
    return [median_of(test) + offsets for offsets in (own, pooled)]


def median_of(runs):
    return runs.forecast.sel(quantile=0.5, drop=True)


def share_in_stock(members, demand):
    """How often the 95% quantile of the members' totals over all leads met the demand."""
    stock = members.sum("lead_time").quantile(0.95, "member")
    total = demand.sum("lead_time", skipna=False)
    return (total <= stock).where(total.notnull()).mean().item()


def trial(record):
    data = record.data
    require("lead_time" not in record.observed.dims, "its observations are not whole series")
    require(len(record.site_dims) == 1, "it does not have one dimension of series")
    require("quantile" in data.forecast.dims and 0.5 in data["quantile"], "it has no quantiles with a median")
    require(data.sizes["time"] > TEST_RUNS + max(TRAINING_RUNS), "it has too few issue times")
    (valid,) = set(record.observed.dims) - set(record.site_dims)
    test = data.tail(time=TEST_RUNS)
    known = record.observed.sel({valid: slice(test.time.values[0])})
    last_lead = fr.pair(data.forecast, known).isel(lead_time=-1)
    verified = data.isel(time=last_lead.notnull().any(record.site_dims).values)
    require(verified.sizes["time"] >= max(TRAINING_RUNS), "too few of its runs verify before the test")

    scale = abs(known.diff(valid)).mean(valid)
    scale = scale.where(scale > 0)  # A series that never changed cannot be scaled, and is not scored.
    truth = test.observation.where(scale.notnull() & median_of(test).notnull())
    lower, upper = record.bounds
    limits = {"integer": True} if int(record.stated.get("integer", 0)) else {"bounds": record.bounds}

    def loss(quantiles):
        bounded = quantiles.clip(-np.inf if lower is None else lower, upper)
        pinball = fr.quantile_score(bounded, truth).mean("quantile", skipna=False)
        return mean_score(pinball / scale, truth).item()

    inputs = {"Quantiles": data.forecast, "Medians": median_of(data).expand_dims(member=[0], axis=-1)}
    row, in_stock = {}, []
    for kind, forecast in inputs.items():
        for count in TRAINING_RUNS:
            train = verified.tail(time=count)
            rivals = conformal_forecasts(train, test, scale)
            if kind == "Quantiles":
                rivals.append(test.forecast)
            model = fr.fit(forecast.sel(time=train.time), known, **limits)
            new = forecast.sel(time=test.time)
            ours = model.predict(new, quantiles=data["quantile"].values)
            row[f"{kind}, {count} runs"] = loss(ours) / np.nanmin([loss(rival) for rival in rivals])
            in_stock.append(share_in_stock(model.predict(new, members=200), truth))
    return row | {"Demand met": f"{min(in_stock):.0%} to {max(in_stock):.0%}"}


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    show("Short series", on_each(trial, options), options.page, with_mean=True)
