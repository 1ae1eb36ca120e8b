"""What `predict` says of a run or a history that looks wrong. Most of it goes through `with_warning`."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from forecast_recal.core.features.training_range import Unusual
from forecast_recal.core.screening.findings import Fault, Finding
from forecast_recal.errors import Phrase, warn
from forecast_recal.labelled import labels
from forecast_recal.labelled.covariates.columns import COVARIATE, column_owners, given_names
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import faults
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.spec import ModelSpec

_STALE_AFTER = 7  # issue intervals without a new verified error
_PHRASES = {
    Unusual.LEVEL: "its level is far outside the training's",
    Unusual.WIDE: "its spread is far above the training's",
    Unusual.NARROW: "its spread is far below the training's",
    Unusual.FEW_MEMBERS: "nearly all its members are missing",
    Unusual.COVARIATE: "a covariate is far from the training's, and counts as missing",
    Unusual.STRAY_MEMBER: "a member is far from all the others, and counts as missing",
}


def remarks_on_whole(forecast: CheckedForecast, spec: ModelSpec) -> list[str]:
    """How the forecast's labels are unlike the training's."""
    remarks = []
    ours, theirs = spec.standard_name, forecast.standard_name
    if ours and theirs and ours != theirs:
        remarks.append(f"its standard_name is {theirs!r}, and the model is for {ours!r}")
    if spec.run_hours and (new := [hour for hour in forecast.run_hours if hour not in spec.run_hours]):
        remarks.append(f"it has runs at {_hours(new)}, and the training only at {_hours(spec.run_hours)}")
    return remarks


def describe_unusual(on_whole: list[str], flags: xr.DataArray, is_whole: bool) -> list[Phrase]:
    """From the `remarks_on_whole`, and each case's `Unusual` flags."""
    found = [flag for flag in _PHRASES if (flags.values & flag.value).any()]
    remarks = on_whole + [_PHRASES[flag] + _where(flags, flag, is_whole) for flag in found]
    if not remarks:
        return []
    is_screened = Unusual.COVARIATE in found or Unusual.STRAY_MEMBER in found
    message = f"The forecast is unlike the training: {'; '.join(remarks)}. Check it, or fit on runs like it."
    return [message, *(faults.HOW_TO_KEEP if is_screened else ())]


def describe_replaced(flags: xr.DataArray, is_whole: bool) -> list[Phrase]:
    """Of the cases in which the last guard took a lower rung."""
    if not (flags.values & Unusual.REPLACED.value).any():
        return []
    return [
        "The recalibrated forecast was not finite, or out of all proportion to the raw one and to the "
        f"training{_where(flags, Unusual.REPLACED, is_whole)}. A simpler one was issued there. "
        "Check the training data, and fit again."
    ]


def describe_history_faults(calendar: str | None, findings: xr.DataArray, _: bool) -> list[Phrase]:
    """From each series' `Finding` of each `Fault`."""
    examples = {}
    for fault in Fault if findings.values.any() else ():
        own = findings.isel(fault=fault)
        if (is_faulty := own.isel(finding_item=0) > 0).any():
            index = labels.first_place(is_faulty)
            first = Finding(*own.isel(index).values)
            examples[fault] = faults.example(
                first.value, first.valid, labels.show_place(own, index), calendar
            )
    described = faults.FAULTS | {
        Fault.OBSERVATION: "the observation is so far from its forecast that one is wrong"
    }
    left_out = [f"{phrase} ({examples[fault]})" for fault, phrase in described.items() if fault in examples]
    phrases = [*faults.left_out(left_out, "history")] if left_out else []
    if Fault.NEW_LEVEL in examples:
        phrases.append(
            f"{' ' if phrases else ''}The history has moved to a new level, or rests on a bound against the "
            f"forecast ({examples[Fault.NEW_LEVEL]}). The forecast follows it. "
            "If it is a fault, set it to NaN."
        )
    return phrases


def describe_staleness(issued: str, step: float, ages: xr.DataArray, is_whole: bool) -> list[Phrase]:
    """From the age of each series' last known error, in steps: infinite without one, NaN if unjudged."""
    judged = ages.values[~np.isnan(ages.values)]
    is_stale = judged > _STALE_AFTER
    if not is_stale.any():
        return []
    extent = "" if is_stale.all() else f" for {is_stale.sum()} of {is_stale.size} leads and sites"
    if np.isinf(judged).any():
        cause = f"it has no error that was known to the forecast of {issued}"
    else:
        oldest = times.show_duration(round(judged.max() * step))
        cause = f"at {issued}, the last known error was up to {oldest} old"
    return [f"The history is stale{extent if is_whole else ' for some leads or sites'}: {cause}. Update it."]


def describe_uncovered(is_uncovered: xr.DataArray, _: bool) -> list[Phrase]:
    """From whether the covariates lack most of each series' history."""
    if not is_uncovered.any():
        return []
    return [
        "The covariates lack most of the recent history, so the model cannot check its own past forecasts, "
        "and its intervals may not follow them. Pass covariates that cover the history too."
    ]


def warn_of_covariate_gaps(columns: xr.Variable, spec: ModelSpec, forecast: CheckedForecast) -> None:
    """A covariate that ends early, or lacks a site, is more often an oversight than a gap."""
    is_given = np.isin(list(spec.covariates), given_names(spec.covariates))[
        list(column_owners(spec.covariates))
    ]
    if not is_given.any():
        return
    missing = xr.Variable(columns.dims, np.isnan(columns.values[..., is_given]))
    timed = [dim for dim in missing.dims if dim in (*forecast.line.issue.dims, forecast.lead_dim)]
    sites = [dim for dim in missing.dims[:-1] if dim not in timed]
    if timed and (share := float(missing.all(sites).any(COVARIATE).mean())):
        warn(
            "missing_covariate",
            f"A covariate is missing for {share:.1%} of the valid times. There it counts as average.",
        )
    elif sites and (lacking := missing.all(timed).any(COVARIATE)).any():
        place = labels.show_place(forecast.data, labels.first_place(xr.DataArray(lacking)))
        count = f"{int(lacking.sum()):,} of {lacking.size:,}"
        warn(
            "missing_covariate",
            f"A covariate is missing at {count} sites, first at {place}. There it counts as average.",
        )


def _where(flags: xr.DataArray, flag: Unusual, is_whole: bool) -> str:
    found = flags.copy(data=flags.values & flag.value > 0)
    place = labels.show_place(flags, labels.first_place(found))
    extent = f"{int(found.sum()):,} of {found.size:,} cases" if is_whole else "some cases"
    return f" ({extent}, first at {place})" if place else ""


def _hours(hours: Iterable[int]) -> str:
    return ", ".join(f"{hour:02d}:00" for hour in hours) + " UTC"
