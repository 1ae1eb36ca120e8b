"""Checking a forecast and the options of its fit, and noting both in a `ModelSpec`."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.core.methods.of_spec import with_terms
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.settings import CKME, Anchored, resolve_method
from forecast_recal.core.spec import ModelSpec, TrackingRules
from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled.attributes import is_recalibrated, standard_name, table_form
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.covariates import encode, site_coordinates
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.roles import case_dims, check_dims, group_dims, resolve
from forecast_recal.labelled.time import cell_bounds, durations, periods, times, zones
from forecast_recal.labelled.variables import pick, split_variables
from forecast_recal.recalibration import local_clock
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.ordered import check_option

Limits = tuple[float | None, float | None]
_AUTO = "auto"
Options = dict[str, Any]  # the arguments of `fit`, by name
# These may be mappings by variable. A variable that is left out gets this value.
_BY_VARIABLE = {"method": "anchored", "bounds": _AUTO, "integer": False, "capacity": None}


def finds_bounds(options: Options) -> bool:
    """Whether they are left to the data. Counts and shares of a capacity imply theirs."""
    return _is_auto(options["bounds"]) and not options["integer"] and options["capacity"] is None


def by_variable(forecast: Any, observation: Any, options: Options) -> list[tuple[Any, Any, Options]]:
    """Each variable's forecast, observation and options."""
    variables = split_variables(cell_bounds.self_contained(forecast), options["dims"])
    names, alone = list(variables), len(variables) == 1
    if isinstance(options["capacity"], xr.Dataset) and alone:
        options = options | {"capacity": pick(options["capacity"], names[0], "capacity", alone=True)}
    options = options | {"ordered": check_option(options["ordered"], variables)}
    mappings = {key: options[key] for key in _BY_VARIABLE if isinstance(options[key], Mapping)}
    for key, mapping in mappings.items():
        if unknown := [name for name in mapping if name not in names]:
            advice = " For one value at each site, give a DataArray." if key == "capacity" else ""
            raise InputError(f"{key} names {unknown}, but the forecast's variables are {names}.{advice}")
    found = []
    for name, data in variables.items():
        own = {key: mapping.get(name, _BY_VARIABLE[key]) for key, mapping in mappings.items()}
        found.append((data, pick(observation, name, "observation", alone=alone), options | own))
    return found


def check(given: Any, options: Options) -> tuple[CheckedForecast, ModelSpec]:
    """One variable's forecast, and the spec of its model."""
    forecast = CheckedForecast.of(given, options["dims"]).with_lead_as_dimension()
    data, roles = forecast.data, forecast.roles
    _check_layout(forecast)
    named = resolve(data, roles, options["pool"], "pool")
    pooled = tuple(dim for dim in named if dim not in case_dims(data, roles))
    count = prod(data.sizes[dim] for dim in case_dims(data, roles, pooled))
    limits.refuse_above(count, limits.CASES_PER_GROUP, "cases in one group", "Pool less, or use fewer times.")
    for name in ("adaptive", "integer", "screen"):
        check_choice(options[name], (False, True), name)
    delay, groups = durations.delay(options["observation_delay"]), group_dims(data, roles, pooled)
    leads = times.lead_numbers(data[roles.lead])[0].values.tolist() if forecast.lead_dim else []
    timezone = _check_timezone(options["timezone"])
    spec = ModelSpec(
        adaptive=bool(options["adaptive"]),
        integer=bool(options["integer"]),
        screen=bool(options["screen"]),
        name=None if data.name is None else str(data.name),
        units=str(data.attrs["units"]) if "units" in data.attrs else None,
        standard_name=standard_name(data),
        sampling=Sampling.of(data.attrs),
        method=resolve_method(options["method"]),
        bounds=_implied_bounds(options["bounds"], options["integer"], options["capacity"] is not None),
        ordered=options["ordered"],
        has_capacity=options["capacity"] is not None,
        tracking=TrackingRules() if options["adaptive"] else None,
        delay=delay.seconds,
        delay_months=delay.months,
        timezone=timezone,
        covariates=encode(options["covariates"], options["dims"], forecast.line),
        dims=check_dims(options["dims"]),
        second_pass=is_recalibrated(data),
        lead=roles.lead,
        groups=groups,
        pool=pooled,
        pool_sizes=tuple(data.sizes[dim] for dim in pooled),
        cases=count,
        members=forecast.member_labels,
        calendar=forecast.line.calendar,
        step=forecast.step,
        group_sizes=tuple(data.sizes[dim] for dim in groups),
        leads=tuple(leads),
        run_hours=forecast.run_hours,
        clock_hours=local_clock.usual_hours(forecast, timezone),
        preparation=asdict(Preparation.of(data)),
        periods=asdict(periods.outline(data, roles)),
        sources=forecast.sources if 1 < len(forecast.sources) <= limits.SOURCES else (),
    )
    if isinstance(spec.method, CKME) and (spec.covariates or spec.adaptive):
        raise InputError('method="ckme" uses the ensemble alone. For covariates or adaptive, use "anchored".')
    if isinstance(spec.method, Anchored) and spec.method.shared:
        placing = site_coordinates(data, options["covariates"], spec.site_dims)
        further = {name: entry for name, entry in placing.items() if name not in spec.covariates}
        spec = replace(spec, covariates=spec.covariates | further)
    return forecast, with_terms(spec)


def _check_layout(forecast: CheckedForecast) -> None:
    data, form = forecast.data, table_form(forecast.data)
    if stacked := [dim for dim, index in data.indexes.items() if isinstance(index, pd.MultiIndex)]:
        raise InputError(f"{stacked[0]!r} is a stacked dimension. Use .unstack() or .reset_index() first.")
    if not data.size:
        raise InputError(f"The forecast is empty: its sizes are {dict(data.sizes)}.")
    lacks_cutoff = form.get("layout") == "nixtla" and "<time>" not in form["columns"].values()
    if lacks_cutoff and forecast.line.issue.size == 1:
        raise InputError(
            "The forecast's table has no cutoff, so it is one run, and a fit needs past ones. Give it the "
            "column cutoff, as cross_validation does."
        )


def _implied_bounds(given: Any, integer: bool, has_capacity: bool) -> Limits:
    """Counts start at zero, unless a lower bound is given, which may be −inf. Shares lie between 0 and 1."""
    given = None if _is_auto(given) else given
    lower, upper = _check_bounds(given)
    if has_capacity:
        if lower not in (None, 0) or upper is not None:
            flags = [
                f"--{side} {each}" for side, each in (("lower", lower), ("upper", upper)) if each is not None
            ]
            argument = Argument(f"bounds={(lower, upper)}", " ".join(flags))
            raise InputError(
                "With a capacity the variable lies between 0 and that. Leave out ", argument, "."
            )
        return 0.0, 1.0
    if integer and (given is None or given[0] is None):
        return _check_bounds((0, upper))
    return lower, upper


def _is_auto(bounds: Any) -> bool:
    return isinstance(bounds, str) and bounds == _AUTO


def _check_bounds(bounds: Any) -> Limits:
    try:
        lower, upper = (None, None) if bounds is None else map(_limit, bounds)
        edges = Bounds.of(lower, upper)
        if edges.lower < edges.upper:
            return lower, upper
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"bounds is {bounds!r}. It must be 'auto', or (lower, upper) with lower < upper, and None "
        "for no bound."
    )


def _limit(given: Any) -> float | None:
    return None if given is None or np.isinf(given) else float(given)


def _check_timezone(timezone: str | None) -> str | None:
    if timezone is None:
        return None
    zones.parse(str(timezone))
    return str(timezone)
