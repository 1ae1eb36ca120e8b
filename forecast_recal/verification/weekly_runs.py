"""Two forecasts that date their runs for the same week on different days."""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.labelled.time import times
from forecast_recal.verification.inputs import Paired

_WEEK = 7 * times.DAY


def refuse_other_weekdays(ours: Paired, theirs: Paired, what: str, other: str) -> None:
    """Runs are matched by issue time, so those weeks would be left out. They may be unlike the rest."""
    if not all(each.roles.time in each.members.dims and each.roles.lead for each in (ours, theirs)):
        return
    calendar = times.to_numbers(ours.members[ours.roles.time])[1]
    our_runs, their_runs = _runs(ours), _runs(theirs)
    if calendar is None or not (_are_weekly(our_runs) and _are_weekly(their_runs)):
        return
    only_theirs = np.setdiff1d(their_runs, our_runs)
    for our_run in np.setdiff1d(our_runs, their_runs):
        for their_run in only_theirs[np.abs(only_theirs - our_run) < _WEEK]:
            if _are_for_same_weeks(_valid_times(ours, our_run), _valid_times(theirs, their_run)):
                raise InputError(
                    f"The runs of {what} on {times.show(our_run, calendar)} and of {other} on "
                    f"{times.show(their_run, calendar)} are for the same week, but only runs of one date are "
                    "compared. Date each week's runs alike in both: in a hub's tables, set forecast_date "
                    "to the day on which the round closed."
                )


def _runs(pairs: Paired) -> Array:
    """The issue times that have values, in order."""
    issue = times.to_numbers(pairs.members[pairs.roles.time])[0].values
    others = [dim for dim in pairs.members.dims if dim != pairs.roles.time]
    counts = unless_lazy(lambda members: members.count(others), pairs.members.variable)
    return np.sort(issue if counts is None else issue[counts.values > 0])


def _are_weekly(runs: Array) -> bool:
    """Whether there are fewer than two in a week."""
    return len(runs) < 2 or bool(np.diff(runs).mean() > _WEEK / 2)


def _valid_times(pairs: Paired, issue: float) -> Array:
    """Those for which a run has values, in order."""
    is_run = times.to_numbers(pairs.members[pairs.roles.time])[0].values == issue
    run = pairs.members.isel({pairs.roles.time: np.flatnonzero(is_run)})
    valid = times.timeline(run, pairs.roles).valid_or_issue
    counts = run.variable.count([dim for dim in run.dims if dim not in valid.dims])
    return np.unique(valid.values[counts.transpose(*valid.dims).values > 0])


def _are_for_same_weeks(ours: Array, theirs: Array) -> bool:
    """Whether two runs' valid times lie weeks apart, and begin or end alike."""
    if not (ours.size and theirs.size) or (np.diff(np.union1d(ours, theirs)) < _WEEK).any():
        return False
    return bool(ours[0] == theirs[0] or ours[-1] == theirs[-1])
