"""The numbers that a user declares to mean a missing value."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError

Codes = float | Iterable[float] | None

_FLOAT32_ERROR = 1.2e-7  # A code such as −99.9 may have been stored in single precision.


def check_codes(given: Codes) -> list[float]:
    """One number, or several."""
    several = (
        []
        if given is None
        else given
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [given]
    )
    try:
        return [float(each) for each in several]
    except (TypeError, ValueError):
        raise InputError(f"na_values is {given!r}. It must be numbers, such as [-999, 9999.9].") from None


def without_codes(data: xr.DataArray, codes: list[float]) -> xr.DataArray:
    """With NaN in their place. Lazy data stays lazy, and text is left as it is."""
    if data.dtype.kind not in "fiu":
        return data
    for code in codes:
        tolerance = _FLOAT32_ERROR * abs(code)
        is_code = data == code if np.isinf(code) else abs(data.astype(float) - code) <= tolerance
        data = data.where(~is_code)
    return data
