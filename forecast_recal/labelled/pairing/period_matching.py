"""Pairing a forecast with its truth by the periods that they cover, and refusing those that differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.atomic import input_files
from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError, note
from forecast_recal.labelled import labels
from forecast_recal.labelled.attributes import is_recalibrated
from forecast_recal.labelled.pairing.alignment import Match, take
from forecast_recal.labelled.roles import Roles, dimension_of
from forecast_recal.labelled.time import cell_bounds, periods, schedules, times
from forecast_recal.labelled.time.durations import SHIFTED_BY
from forecast_recal.labelled.time.periods import DEACCUMULATE, MAKE_ALIKE, STATE_PERIODS, Period

_LONGER = 1.5  # A period this many of the observation's steps long is not one of them.
_SLACK = 1.0  # seconds: some end a day at 23:59:59
_KEEP_ALIKE = "Make them cover the same periods, or keep the leads at which they do."


@dataclass(frozen=True)
class TimedData:
    """A forecast or its truth, with its times."""

    data: xr.DataArray
    roles: Roles
    line: times.Timeline
    period: Period | None

    @classmethod
    def of(cls, data: xr.DataArray, roles: Roles, line: times.Timeline, *, with_period: bool) -> "TimedData":
        return cls(data, roles, line, periods.period(data, roles, line) if with_period else None)

    @property
    def statistic(self) -> str | None:
        return periods.statistic(self.data, self.roles)

    @property
    def is_monthly(self) -> bool:
        lead = self.roles.lead
        return lead is not None and times.lead_numbers(self.data[lead])[1] == "months"

    @property
    def is_computed(self) -> bool:
        """Whether the user has computed with it since it was read. Its bounds may then be out of date."""
        is_raw = not is_recalibrated(self.data)
        return is_raw and not self.data.encoding and bool(input_files(self.data))

    @property
    def is_restamped(self) -> bool:
        """Whether its times were moved: by ``shift``, or out of their periods. The stamps then decide."""
        if any(SHIFTED_BY in each.attrs for each in self.data.coords.variables.values()):
            return True
        period, valid = self.period, self.line.valid
        if period is None or valid is None:
            return False
        return bool(((valid < period.start - _SLACK) | (valid > period.end + _SLACK)).any())

    def in_calendar_of(self, other: "TimedData", own: xr.Variable) -> Array:
        return np.asarray(times.convert(own.values, self.line.calendar, other.line.calendar))

    def period_keys(self, sizes: Mapping[Any, int], like: "TimedData | None" = None) -> Array:
        """Each period as one value, start + end × i, in minutes of the calendar of `like`."""
        assert self.period is not None
        ends = (self.period.start, self.period.end)
        start, end = (self.in_calendar_of(like or self, each.set_dims(sizes)) for each in ends)
        return np.asarray(np.round(start / times.MINUTE) + 1j * np.round(end / times.MINUTE))

    def example(self, owner: str) -> str:
        """A sentence on its last period, if it has any."""
        if self.period is None or not self.period.end.size:
            return ""
        last = dict.fromkeys(self.period.length.dims, -1)
        return f" The {owner} has, for example, {self.period.show(self.statistic, last, self.line.calendar)}."


def match_periods(ours: TimedData, theirs: TimedData) -> NDArray[np.intp] | None:
    """Positions in a series of truths, by period or else by its end; None if periods do not settle it."""
    if ours.period is None or theirs.period is None or ours.is_restamped or theirs.is_restamped:
        return None
    assert ours.line.valid is not None
    wanted = ours.period_keys(ours.line.valid.sizes, theirs)
    available = theirs.period_keys(theirs.line.issue.sizes)
    shown = times.to_dates(theirs.line.issue.values, theirs.line.calendar)
    labels.refuse_duplicates(available, "periods in the observation", shown)
    found = labels.positions(available, wanted)
    ends, first = np.unique(available.imag, return_index=True)
    by_end = np.append(first, -1)[labels.positions(ends, wanted.imag)]
    found = np.where(found < 0, by_end, found)
    return found if (found >= 0).any() else None


def check_periods(ours: TimedData, theirs: TimedData, found: Match) -> Match:
    """Refuse pairs that cover different periods. Where only some runs have such pairs, they are left out."""
    paired = _paired_period(ours, theirs, found)
    if ours.period is None or paired is None:
        _refuse_other_statistics(ours, theirs)
        _refuse_finer_steps(ours, theirs)
        if paired is not None:
            _refuse_unstated(ours, theirs, paired)
        stated = ours.period or paired
        return replace(found, end=None if stated is None else stated.end)

    own, is_paired = ours.period, paired.length.notnull()
    is_empty = is_paired & (own.length == 0) & (paired.length > 0)  # such as rain until lead 0
    other_length = abs(own.length - paired.length) > _SLACK
    other_end = (abs(own.end - paired.end) > _SLACK) & (not theirs.is_restamped)
    differs = (other_length | other_end) & ~is_empty
    lead = dimension_of(ours.data, ours.roles.lead)
    runs = [dim for dim in differs.dims if dim != lead]
    if (differs.any(runs) & ~(is_paired & ~differs).any(runs)).any():
        raise InputError(f"{_contrast(ours, theirs, paired, differs)} {_advice(ours, theirs)}")
    _refuse_other_statistics(ours, theirs)
    if differs.any():
        contrast = _contrast(ours, theirs, paired, differs)
        note(f"{contrast} Those {int(differs.sum()):,} of {differs.size:,} times count as not observed.")
    refused, end = is_empty | differs, times.later_of(own.end, paired.end)
    return replace(found, refused=refused if refused.any() else None, end=end, states_periods=True)


def _paired_period(ours: TimedData, theirs: TimedData, found: Match) -> Period | None:
    """The truth's periods on the forecast's cases, and in its calendar."""
    if theirs.period is None or not set(theirs.period.length.dims) <= set(found.indexers):
        return None
    sizes = {dim: found.data.sizes[dim] for dim in found.indexers}
    ends = (take(each.set_dims(sizes), found.indexers) for each in (theirs.period.start, theirs.period.end))
    return Period(*(each.copy(data=theirs.in_calendar_of(ours, each)) for each in ends))


def _advice(ours: TimedData, theirs: TimedData) -> str:
    computed = [side.data for side in (ours, theirs) if side.is_computed]
    stale = [name for data in computed for name, each in data.coords.items() if cell_bounds.is_vertex(each)]
    advice = _on_running_totals(ours) or _KEEP_ALIKE
    return f"{advice} If you have changed what they cover, use .drop_vars({stale})." if stale else advice


def _contrast(ours: TimedData, theirs: TimedData, paired: Period, differs: xr.Variable) -> str:
    assert ours.period is not None
    first, calendar = labels.first_place(differs), ours.line.calendar
    own = ours.period.show(ours.statistic, first, calendar)
    other = paired.show(theirs.statistic, first, calendar)
    return f"The forecast has {own}, where the observation has {other}."


def _usual_length(side: TimedData) -> float | None:
    return None if side.period is None or not side.period.end.size else float(side.period.length.median())


def _refuse_unstated(ours: TimedData, theirs: TimedData, paired: Period) -> None:
    """Only the observation states its period. A forecast's usually ends at its valid time."""
    kind, valid = ours.statistic, ours.line.valid
    if kind in (None, periods.POINT) or valid is None:
        return
    if kind == periods.SUM and "GRIB_stepType" in ours.data.attrs and "cell_methods" not in ours.data.attrs:
        advice = "Open the GRIB file with open_forecast, which reads its step ranges."
    elif ((paired.length < times.DAY - times.HOUR) & (paired.end > valid + _SLACK)).any():
        advice = "Those end after the forecast's valid times. Give it bounds, or shift the observation."
    else:
        return
    own = periods.show_length(kind, None)
    raise InputError(
        f"The forecast has {own} that it does not state.{theirs.example('observation')} {advice}"
    )


def _refuse_other_statistics(ours: TimedData, theirs: TimedData) -> None:
    kinds, lengths = [_kind(ours), _kind(theirs)], [_usual_length(ours), _usual_length(theirs)]
    if None in kinds or kinds[0] == kinds[1]:
        return
    if set(kinds) == {periods.POINT, "mean"} and (lengths[kinds.index("mean")] or np.inf) <= times.HOUR:
        return  # That is how a station measures the value at an instant.
    own, other = map(periods.show_length, kinds, lengths)
    raise InputError(f"The forecast has {own} where the observation has {other}. {MAKE_ALIKE}")


def _kind(side: TimedData) -> str | None:
    """Its statistic. GRIB 1 calls monthly means instants too."""
    is_instant = side.data.attrs.get("GRIB_stepType") == "instant" and side.period is None
    return side.statistic or (periods.POINT if is_instant and not side.is_computed else None)


def _refuse_finer_steps(ours: TimedData, theirs: TimedData) -> None:
    """An observation that states no period is hardly of one longer than its own steps."""
    if ours.period is None or theirs.line.valid is None or theirs.line.valid is not theirs.line.issue:
        return
    longest, step = float(ours.period.length.max()), schedules.usual_step(theirs.line.issue.values)
    if longest > _LONGER * step:
        advice = _on_running_totals(ours) or "Bring the observation to the forecast's periods."
        raise InputError(
            f"The forecast has {periods.show_length(ours.statistic, longest)}, and the observation has a "
            f"value every {times.show_duration(step)}, for no stated period. {advice} {STATE_PERIODS}"
        )


def _on_running_totals(ours: TimedData) -> str:
    """Advice, if the periods of several leads start at one time."""
    lead = dimension_of(ours.data, ours.roles.lead)
    if ours.period is None or lead not in ours.period.length.dims:
        return ""
    starts = ours.period.start.set_dims(ours.period.length.sizes)
    later, earlier = starts[{lead: slice(1, None)}], starts[{lead: slice(-1)}]
    return DEACCUMULATE if (later == earlier).any() else ""
