"""Where the values of a GRIB message lie.

cfgrib takes the values for rows that run west to east, and labels the columns with sorted longitudes. So it
is shown each message as if that were stored row by row, with the axes that ecCodes gives its points.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forecast_recal.errors import InputError

# The bits of the scanning mode, from WMO's flag table 3.4. The first edition has only the first three.
_WESTWARD, _NORTHWARD, _BY_COLUMNS, _ALTERNATING, _STAGGERED = 128, 64, 32, 16, 15
_DIRECTIONS = _WESTWARD | _NORTHWARD
# On these, ecCodes takes the first point for the south-western one, whatever the scanning mode says.
_PROJECTIONS = ("lambert", "lambert_lam", "mercator", "polar_stereographic")


def scanning_mode(message: Any, subject: str) -> int:
    """Raises for a mode in which ecCodes gives the points wrong places."""
    kind, mode = message["gridType"], int(message.get("scanningMode:int", 0))
    if message["edition"] == 1:
        mode &= _DIRECTIONS | _BY_COLUMNS
    if kind.startswith("reduced"):
        is_placed = mode == 0 or (kind == "reduced_ll" and mode == _NORTHWARD)
    elif message.get("Nx") is None:  # It is a list of points.
        return 0
    elif kind in _PROJECTIONS and mode & _DIRECTIONS != _NORTHWARD:
        is_placed = False
    else:
        is_placed = not mode & _STAGGERED
    if not is_placed:
        raise InputError(
            f"{subject} lies on a {kind} grid with the scanning mode {mode}, for which ecCodes misplaces the "
            "points. Get it on a regular grid, or as NetCDF with the latitude and longitude of each point."
        )
    return mode


class ByRows(Mapping[str, Any]):
    """The keys of a message, as if all its rows were stored in turn and in one direction."""

    def __init__(self, message: Any, mode: int) -> None:
        self.message, self.order = message, mode & (_BY_COLUMNS | _ALTERNATING)
        if self.order:  # This changes only the copy in memory.
            message["scanningMode"] = mode - self.order

    def __getitem__(self, key: str) -> Any:
        if key == "values" and self.order:
            return self._values()
        if key == "distinctLatitudes":
            return np.ravel(self.message["latitudes"])[:: self.message["Nx"]].copy()
        if key == "distinctLongitudes":
            return _without_jump(np.ravel(self.message["longitudes"])[: self.message["Nx"]])
        if key == "md5GridSection":  # cfgrib keeps the axes under this, also for its other callers.
            return f"{self.message[key]} by rows"
        return self.message[key]

    def __iter__(self) -> Iterator[str]:
        yield from self.message

    def __len__(self) -> int:
        return len(self.message)

    def _values(self) -> NDArray[Any]:
        by_columns = self.order & _BY_COLUMNS
        length = self.message["Ny" if by_columns else "Nx"]
        lines = np.array(self.message["values"]).reshape(-1, length)
        if self.order & _ALTERNATING:
            lines[1::2] = lines[1::2, ::-1]
        return (lines.T if by_columns else lines).ravel()


def _without_jump(longitudes: NDArray[Any]) -> NDArray[Any]:
    """ecCodes gives the last one as the message states it, which may be a full turn from the others."""
    steady = np.unwrap(longitudes, period=360)
    return steady - 360 if steady.max() > 360 else steady
