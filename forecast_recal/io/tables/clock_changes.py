"""Local clock times as instants, also in the hour that comes twice."""

import zoneinfo
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_AROUND = np.timedelta64(2, "h")  # The rows this near the change show the order and the step.


def from_clock(clock: NDArray[Any], zone: zoneinfo.ZoneInfo, series: Any) -> NDArray[Any]:
    """In UTC. NaT for a time that the clocks skip, or that the order of its rows does not place.

    The frame `series` has the columns that tell the rows' series apart.
    """
    early, late = (
        pd.DatetimeIndex(clock)
        .tz_localize(zone, ambiguous=np.full(len(clock), is_summer), nonexistent="NaT")
        .tz_convert(None)
        .to_numpy("M8[ns]")
        for is_summer in (True, False)
    )
    early, late = np.minimum(early, late), np.maximum(early, late)
    is_double = early < late
    result = np.where(is_double, np.datetime64("NaT", "ns"), early)
    for week in np.unique(early[is_double].astype("M8[W]")):
        changing = early[is_double & (early.astype("M8[W]") == week)]
        rows = np.flatnonzero((late >= changing.min() - _AROUND) & (early <= changing.max() + _AROUND))
        keys = [np.zeros(len(rows)), *(series[title].to_numpy()[rows] for title in series)]
        for places in pd.Series(rows).groupby(keys, sort=False, dropna=False).indices.values():
            own = rows[places]
            if is_double[own].any() and (found := _in_order(early[own], late[own])) is not None:
                result[own] = found
    return result


def _in_order(early: NDArray[Any], late: NDArray[Any]) -> NDArray[Any] | None:
    """The one reading of a series' rows in which time runs forward, or else backward."""
    forward = _readings(early, late)
    backward = [each[::-1] for each in _readings(early[::-1], late[::-1])]
    readings = forward or backward
    if len(readings) > 1 and len(early) > 1:  # The rows begin or end in the hour, or skip part of it.
        steps = [np.unique(np.abs(np.diff(each))) for each in readings]
        least = min(own.min() for own in steps)
        readings = [each for each, own in zip(readings, steps, strict=True) if own.max() == least]
    return readings[0] if len(readings) == 1 else None


def _readings(early: NDArray[Any], late: NDArray[Any]) -> list[NDArray[Any]]:
    """Those that ascend, with the clocks going back before one of the rows."""
    each = np.unique([np.concatenate([early[:k], late[k:]]) for k in range(len(early) + 1)], axis=0)
    return [own for own in each if (own[1:] > own[:-1]).all()]
