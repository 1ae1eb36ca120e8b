"""The option ``ordered``: a total that never falls along the lead, or variables that never cross."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.threads import BATCH_VALUES
from forecast_recal.core.ordering import crossing
from forecast_recal.core.spec import ModelSpec
from forecast_recal.errors import Argument, InputError
from forecast_recal.execution.lazy import Check
from forecast_recal.execution.mapping import Arrays, BlockFunction, Output, map_blocks
from forecast_recal.labelled.checks import check_units
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.forecast import CheckedForecast

LEAD = "lead"

_OPTION = Argument.named("ordered")
_VARIABLE = "_ordered_variable"
_MOST_FALLS = 0.25  # of the observations, for each rise. A few are faults or rounding.


def check_option(ordered: Any, variables: Mapping[Any, Any]) -> str | tuple[str, ...] | None:
    """As a `ModelSpec` holds it."""
    if ordered is None or (isinstance(ordered, str) and ordered == LEAD):
        return ordered
    names = tuple(ordered) if isinstance(ordered, Iterable) and not isinstance(ordered, str | set) else ()
    if len(names) < 2 or any(names.count(name) > 1 or name not in list(variables) for name in names):
        raise InputError(
            _OPTION,
            f" is {ordered!r}. It must be {LEAD!r}, or a list of two or more variables of a Dataset, lowest "
            f"first. The forecast has the variables {list(variables)}.",
        )
    if len({frozenset(variables[name].dims) for name in names}) > 1:
        raise InputError(f"The variables {list(names)} have different dimensions, so they have no order.")
    return tuple(map(str, names))


def is_ordered(spec: ModelSpec) -> bool:
    """Whether the option applies to this variable."""
    return spec.ordered == LEAD or spec.name in (spec.ordered or ())


def check_observed(specs: Sequence[ModelSpec], observations: Sequence[Any]) -> Check:
    """Refuses an order that the other options, or the paired observations, rule out."""
    ordered = specs[0].ordered
    by_name = {spec.name: (spec, each) for spec, each in zip(specs, observations, strict=True)}
    chosen = [by_name[name] for name in (by_name if ordered == LEAD else ordered or ())]
    if any(spec.has_capacity for spec, _ in chosen):
        raise InputError(_OPTION, " does not go with a capacity. Give bounds instead.")
    if ordered == LEAD:
        steps = [_steps_along_lead(*each) for each in chosen]
        problem = "often fall along the lead, so they are no total since the start of the run"
    else:
        steps = [_steps_between(*lower, *upper) for lower, upper in pairwise(chosen)]
        problem = f"are often not in the order {ordered}. Name the lowest variable first"
    counts = [xr.Dataset({"falls": (each < 0).sum(), "rises": (each > 0).sum()}) for each in steps]
    return Check(partial(_refuse_falls, problem), counts)


def _steps_along_lead(spec: ModelSpec, observation: xr.DataArray) -> xr.Variable:
    if len(spec.leads) < 2 or spec.lead is None:
        raise InputError(_OPTION, f" is {LEAD!r}, and the forecast does not have several leads.")
    order, values = np.argsort(spec.leads), observation.variable
    return values.isel({spec.lead: order[1:]}) - values.isel({spec.lead: order[:-1]})


def _steps_between(
    lower: ModelSpec, below: xr.DataArray, upper: ModelSpec, above: xr.DataArray
) -> xr.Variable:
    check_units(lower.units, upper.units, f"variable {lower.name!r}", f"variable {upper.name!r}")
    if lower.integer != upper.integer:
        raise InputError(
            f"Only one of {lower.name!r} and {upper.name!r} is a count. Make both so, or neither."
        )
    return above.variable - below.variable


def _refuse_falls(problem: str, *counts: xr.Dataset) -> None:
    if any(each["falls"] > _MOST_FALLS * each["rises"] for each in counts):
        raise InputError(f"The observations {problem}. Or leave out ", _OPTION, ".")


def uncrossed(
    results: Mapping[Any, xr.DataArray], specs: Sequence[ModelSpec], forecasts: Sequence[CheckedForecast]
) -> dict[Any, xr.DataArray]:
    """Each variable's members, quantiles or atoms, in the order that its model states."""
    ordered, results = specs[0].ordered, dict(results)
    if ordered == LEAD:
        return {name: _along_lead(results[name], each) for name, each in zip(results, forecasts, strict=True)}
    by_name = {spec.name: (key, spec) for key, spec in zip(results, specs, strict=True)}
    chosen = [by_name[name] for name in ordered or () if name in by_name]
    if len(chosen) > 1:
        bounds = [Bounds.of(*spec.bounds) for _, spec in chosen]
        lower, upper = np.array([(each.lower, each.upper) for each in bounds]).T
        stacked = xr.Variable.concat([results[key].variable for key, _ in chosen], _VARIABLE)
        stacked = _map(partial(_within, lower, upper), stacked, _VARIABLE, forecasts[0].member)
        for number, (key, _) in enumerate(chosen):
            results[key] = _with_values(results[key], stacked.isel({_VARIABLE: number}))
    return results


def _along_lead(result: xr.DataArray, forecast: CheckedForecast) -> xr.DataArray:
    if (dim := forecast.lead_dim) is None:
        return result
    order = np.argsort(times.lead_numbers(forecast.data[forecast.roles.lead])[0].values)
    return _with_values(result, _map(partial(_in_order, order), result.variable, dim, forecast.member))


def _map(function: BlockFunction, values: xr.Variable, along: str, member: str) -> xr.Variable:
    """For a function of ``(run, position, member)``. A quantile or an atom is treated as a lone member."""
    has_members = member in values.dims
    sizes = {along: values.sizes[along], member: values.sizes.get(member, 1)}
    others = {str(dim): size for dim, size in values.sizes.items() if dim not in sizes}
    result = map_blocks(
        function,
        {},
        {"values": Output(sizes)},
        groups=list(others),
        cases=(),
        block_cases=BATCH_VALUES // prod(sizes.values()),
        per_group={"values": values.set_dims(others | sizes)},
    )["values"]
    return result if has_members else result.isel({member: 0})


def _in_order(order: Array, _: Arrays, arrays: Arrays) -> Arrays:
    return {"values": crossing.uncrossed(arrays["values"][:, order])[:, np.argsort(order)]}


def _within(lower: Array, upper: Array, _: Arrays, arrays: Arrays) -> Arrays:
    return {"values": crossing.within(crossing.uncrossed(arrays["values"]), lower, upper)}


def _with_values(result: xr.DataArray, values: xr.Variable) -> xr.DataArray:
    return result.copy(deep=False, data=values.transpose(*result.dims).data)
