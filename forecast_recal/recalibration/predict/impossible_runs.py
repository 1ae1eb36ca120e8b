"""Refusing a run that cannot be meant: one without values, one code, other units, or running totals.

A run that is only unusual, as in a flood, is issued with a flag. So most of a run must show the fault.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.screening.far import is_all_nines
from forecast_recal.core.spec import ModelSpec
from forecast_recal.errors import Argument, InputError
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled import units
from forecast_recal.labelled.attributes import stated_units
from forecast_recal.labelled.pairing import scales
from forecast_recal.labelled.roles import case_dims, group_dims
from forecast_recal.labelled.time import periods, times
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict.positions import find_entries, find_groups, select_or
from forecast_recal.recalibration.variable_model import LOW_LEVEL, RUN_SHARE, VariableModel, unpooled

_STATE_UNITS = (
    "Convert it. If it is right, state the same units in it and in the training, as the attribute 'units' or "
    "in a column's title."
)

_END, _COUNT = "range_end", "_count"

_FACTOR = 50.0  # beyond all of the training. A flood stays below it, and hPa against Pa is near 100.
_FACTOR_BELOW_LOW = 200.0  # A dry spell stays above it, and kW against W is near 1,000.
_FEWEST_FOR_CODE, _FEWEST_TO_DIFFER = 4, 8  # values. Fewer may look like a code, or all agree, by chance.
_DROP = 0.2  # Amounts such as rain fall to this share from one lead to the next,
_COME_AND_GO = 0.1  # in more than this share of their steps. A river does not.
_FEWEST_STEPS = 3  # from lead to lead. A storm may grow in all members for fewer.
_NEARLY_ALL = 0.9
_LOOKED_AT = 30  # runs, and sites along each dimension, in which totals are looked for


def checked(model: VariableModel, forecast: CheckedForecast) -> CheckedForecast:
    """The same forecast, after the checks: now, or if it is lazy when it is computed."""
    spec, data = model.spec, forecast.data
    if not data.size:
        return forecast
    data = _check_values(model, forecast).along_with(data)
    states_periods = spec.periods.get("lengths") and periods.has_bounds(data, forecast.roles)
    has_all_leads = data.sizes.get(forecast.lead_dim, 0) >= len(spec.leads) > 1  # Sunshine rises all morning.
    if (spec.is_total or spec.drops > _COME_AND_GO) and has_all_leads and not states_periods:
        refuse = _refuse_amounts if spec.is_total else partial(_refuse_totals, spec.drops)
        data = Check(refuse, [_some_runs(forecast, newest=True)]).along_with(data)
    return replace(forecast, data=data)


def _check_values(model: VariableModel, forecast: CheckedForecast) -> Check:
    spec, data = model.spec, forecast.data
    groups = find_groups(model, forecast, leaves_new=True)
    guesses_units = not (spec.units and stated_units(data))
    low_level = xr.Variable((), np.nan)
    if LOW_LEVEL in model.state:
        series = groups | find_entries(model, forecast, spec.pool)
        low_level = select_or(unpooled(model.state.variables[LOW_LEVEL], spec), series, np.nan)
    ends, counts = xr.apply_ufunc(
        partial(_look_at_cases, spec.units, guesses_units=guesses_units),
        data.variable,
        select_or(model.state.variables["record_range"], groups, np.nan),
        low_level,
        input_core_dims=[[forecast.member], [_END], []],
        output_core_dims=[[_END], [_COUNT]],
        dask="parallelized",
        output_dtypes=[float, bool],
        dask_gufunc_kwargs={"output_sizes": {_COUNT: 5}, "allow_rechunk": True},
    )
    within = group_dims(data, forecast.roles)
    by_run = {
        "issue": forecast.line.issue,
        "ends": ends.min(within, skipna=False),
        "counts": counts.sum(within),
    }
    # A site's leads may all agree, as in a naive forecast. Its members may only if some did in training.
    members, have_spread = data.sizes[forecast.member], (model.state["spread_fence"].values[..., 0] > 0).any()
    free = (members if have_spread else 1) / data.sizes.get(forecast.lead_dim, 1)
    resting = _resting_values(model) if spec.screen else None
    # Some runs in a row may be empty if the training's had gaps too, as those of a winter's dusk.
    had_gaps = RUN_SHARE in model.state and (model.state.variables[RUN_SHARE].values < 1).any()
    needed = None if had_gaps and forecast.line.issue.size > 1 else str(data.name or "forecast")
    refuse = partial(_refuse_values, needed, resting, members, free, forecast.line.calendar, guesses_units)
    return Check(refuse, [xr.Dataset(by_run)])


def _look_at_cases(
    unit: str | None, members: Array, record: Array, low_level: Array, *, guesses_units: bool
) -> tuple[Array, Array]:
    """Each case's least member and its greatest, negated; and the five things that are counted."""
    low, high = np.fmin.reduce(members, axis=-1), np.fmax.reduce(members, axis=-1)
    is_outside = (low > record[..., 1]) | (high < record[..., 0])
    is_other = _is_other_temperature(low, high, record, unit, is_stated=not guesses_units)
    ends = np.nan_to_num(np.stack([low, -high], axis=-1).astype(float), nan=np.inf)
    is_far = _is_far(low, high, record, low_level)
    return ends, np.stack([~np.isnan(low), np.abs(low) > 0, is_outside, is_far, is_other], axis=-1)


def _resting_values(model: VariableModel) -> list[float]:
    """Those on which a whole run may lie, as on a dry day or in a dark night."""
    values = model.state.variables["record_range"].values.ravel()
    low, high = masked.extremes(values, ~np.isnan(values))
    is_far_from_zero = abs(low) > scales.NOISE * (high - low)
    bounds = [each for each in model.spec.bounds if each is not None]
    return [*bounds, low, high, *([] if is_far_from_zero else [0.0])]


def _is_far(low: Array, high: Array, record: Array, low_level: Array) -> Array:
    """Which cases are many times larger than their ``record: (..., 2)``, or smaller than its low values."""
    size = np.abs(record).max(axis=-1)
    size = np.where(size > 0, size, np.nan)
    is_large = ((low > size) & (high > _FACTOR * size)) | (high < -_FACTOR * size)
    least = np.fmin(np.fmax(record[..., 0] / _FACTOR, low_level / _FACTOR_BELOW_LOW), record[..., 0])
    return np.asarray(is_large | ((low > 0) & (high < least)))


def _is_other_temperature(
    low: Array, high: Array, record: Array, unit: str | None, *, is_stated: bool = False
) -> Array:
    """Which cases fit their `record` only as temperatures on another scale.

    Without a `unit`, the record must look like one in kelvin or Celsius. Fahrenheit would look like a flood.
    Where the unit `is_stated` in the run too, only kelvin's offset is large enough to overrule that.
    """
    least, most = record[..., 0], record[..., 1]
    room = (most - least) / 2
    is_outside, found = (low > most + room) | (high < least - room), np.zeros(low.shape, bool)
    for own, zero in [(unit, None)] if unit else [("degC", 0.0), ("K", scales.KELVIN)]:
        is_like = zero is None or (least > zero + scales.ON_EARTH[0]) & (most < zero + scales.ON_EARTH[1])
        for other in ("K", "degC", "degF")[: 3 if unit else 2]:
            change = units.conversion(other, own)
            if change and (not is_stated or abs(change.offset) > scales.KELVIN / 2):
                ends = [each * change.factor + change.offset for each in (low, high)]
                found |= is_like & is_outside & (ends[0] > least - room) & (ends[1] < most + room)
    return found


def _are_other_units(cases: Array, far: Array, other_temperature: Array) -> Array:
    """From counts among the cases that are not zero. A flood may pass through kelvin's range in some."""
    return np.asarray((2 * far > cases) | (other_temperature > _NEARLY_ALL * cases))


def refuse_other_observations(model: VariableModel, new: xr.Variable) -> None:
    """For those that come without units, along the model's groups. One value, however often, is a code."""
    record = model.state.variables["record_range"].set_dims({**new.sizes, _END: 2}).values
    values = new.values
    found = (
        _is_far(values, values, record, record[..., 0]),
        _is_other_temperature(values, values, record, model.spec.units),
    )
    if len(np.unique(values[found[0] | found[1]])) > 1 and _are_other_units(
        new.count().values, *map(np.sum, found)
    ):
        raise InputError(
            f"The observation goes from {np.nanmin(values):.4g} to {np.nanmax(values):.4g}, so it seems to "
            f"be in other units than the training. {_STATE_UNITS}"
        )


def _refuse_values(
    needed: str | None,
    resting: list[float] | None,
    members: int,
    free: float,
    calendar: str | None,
    guesses_units: bool,
    by_run: xr.Dataset,
) -> None:
    """`needed` names a forecast that must not be empty. `free` is how many of a case's values may differ.

    Without `resting` values, nothing is a code.
    """
    runs = xr.broadcast(by_run, exclude=[_END, _COUNT])[0].transpose(..., _END, _COUNT)
    low, high = (runs["ends"].values * [1, -1]).reshape(-1, 2).T
    cases, nonzero, outside, far, other = runs["counts"].values.reshape(-1, 5).T
    if needed and not cases.any():
        raise InputError(f"{needed!r} is all NaN. Check that its file is whole.")

    def subject(run: np.intp) -> str:
        return f"The run of {times.show(runs['issue'].values.flat[run], calendar)}"

    cannot_agree = (cases * free >= _FEWEST_TO_DIFFER) | (far > 0)
    may_be_code = (cases * members >= _FEWEST_FOR_CODE) | (outside > 0)
    for run in np.flatnonzero(low == high) if resting else ():
        is_code = cannot_agree[run] or (may_be_code[run] and (low[run] == 0 or is_all_nines(low[run])))
        if is_code and not np.isclose(low[run], resting or []).any():
            raise InputError(
                f"{subject(run)} is {low[run]:g} throughout, which looks like a code for a missing value. "
                "Replace it, or leave it out. If that value is a limit of the variable, fit with ",
                Argument("bounds=", "--lower or --upper"),
                ".",
            )
    for run in np.flatnonzero(_are_other_units(nonzero, far * guesses_units, other)):
        raise InputError(
            f"{subject(run)} goes from {low[run]:.4g} to {high[run]:.4g}, so it seems to be in other units "
            f"than the training. {_STATE_UNITS if guesses_units else 'Correct its units, and convert it.'}"
        )


def with_lead_habits(spec: ModelSpec, training: CheckedForecast) -> ModelSpec:
    """With how the members of its `training` go from lead to lead, if they are never negative."""
    if training.lead_dim is None:
        return spec
    members = _some_runs(training, newest=False)["members"].values
    earlier, later, noise = members[:-1], members[1:], scales.NOISE * scales.large(members)
    is_counted = (earlier > noise) & ~np.isnan(later)
    if is_counted.sum() < scales.ENOUGH or (members < -noise).any():
        return spec
    drops = float(np.mean(later[is_counted] < _DROP * earlier[is_counted]))
    grows = scales.large(later[-1]) > 2 * scales.large(earlier[0])
    return replace(spec, drops=drops, is_total=grows and not scales.rises_and_falls(members)[1])


def _some_runs(forecast: CheckedForecast, *, newest: bool) -> xr.Dataset:
    """The members of some sites, as ``(lead, run, ...)``: the `newest` runs, going back, or any."""
    data, issue, lead = forecast.data, forecast.line.issue, str(forecast.lead_dim)
    sites = [*case_dims(data, forecast.roles), *group_dims(data, forecast.roles)]
    rows = {dim: evenly(data.sizes[dim], _LOOKED_AT) for dim in sites}
    rows[lead] = np.argsort(times.lead_numbers(data[forecast.roles.lead])[0].values)
    if issue.ndim != 1:
        return xr.Dataset(
            {"members": data.variable.isel(rows).set_dims(["_run", *data.dims]).transpose(lead, ...)}
        )
    if newest:
        rows[str(issue.dims[0])] = np.argsort(-issue.values)[:_LOOKED_AT]
    return xr.Dataset({"members": data.variable.isel(rows).transpose(lead, *issue.dims, ...)})


def _refuse_amounts(last_runs: xr.Dataset) -> None:
    newest = last_runs["members"].values[:, 0]
    if newest.size >= scales.ENOUGH and scales.rises_and_falls(newest)[1] > scales.FALLING_SHARE:
        raise InputError(
            "The forecast often falls from lead to lead, and the training's were running totals. Give totals "
            f"since the start of the run. {periods.STATE_PERIODS}"
        )


def _refuse_totals(drops: float, last_runs: xr.Dataset) -> None:
    """Where members rise and none has fallen at all, for so many steps that amounts would have."""
    members = last_runs["members"].values
    members = members.reshape(*members.shape[:2], -1)
    noise = scales.NOISE * scales.large(members)
    changes = np.diff(members, axis=0)
    is_since_last_fall = np.cumsum((changes < -noise).any(axis=(0, 2))) == 0
    could_fall = ((members[:-1] > noise) & ~np.isnan(changes))[:, is_since_last_fall]
    steps = could_fall.any(axis=2).sum()
    is_long = steps >= max(_FEWEST_STEPS, round(0.5 / drops)) and could_fall.sum() >= scales.ENOUGH
    if is_long and (changes[:, is_since_last_fall] > noise).any():
        raise InputError(
            "The forecast never falls from lead to lead, so it seems to be a running total, and the "
            f"training's were not. {periods.DEACCUMULATE} {periods.STATE_PERIODS}"
        )
