"""What xarray leaves undone: the values that CF declares missing (section 2.5.1), and exact unpacking."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.core.arrays import FLOAT32_ERROR, Array
from forecast_recal.errors import InputError

RANGE_ATTRS = ("valid_min", "valid_max", "valid_range")
_STEP_DIGITS = 6  # that are kept below a packing step


@dataclass(frozen=True)
class Validity:
    """Which of a variable's decoded values are real, and what exactly they are."""

    low: float = -np.inf
    high: float = np.inf
    unwritten: float = np.nan  # what the NetCDF library gives where nothing was stored
    step: float = 0.0  # If whole numbers are stored, the values are those times this, plus the `offset`.
    offset: float = 0.0
    is_unsigned: bool = False  # whether signed bytes stand for 0 to 255, which only their range says

    @classmethod
    def of(cls, variable: xr.Variable) -> "Validity":
        """From its attributes, and from the encoding that xarray noted when it decoded it."""
        encoding = variable.encoding
        stored = np.dtype(encoding.get("dtype", variable.dtype))
        if stored.kind not in "iuf":
            return cls()
        scale = float(np.ravel(encoding.get("scale_factor", 1))[0])
        offset = float(np.ravel(encoding.get("add_offset", 0))[0])

        def unpacked(number: Any) -> float:
            is_wrapped = str(encoding.get("_Unsigned", "")).lower() == "true" and number < 0
            return float((float(number) + 256.0**stored.itemsize * is_wrapped) * scale + offset)

        ends = [-np.inf, np.inf]
        for key, limit in _stated_range(variable.attrs).items():
            # CF wants the limits as stored. Some producers give unpacked ones, in a type that shows it.
            is_packed = stored.kind == "f" or limit.dtype.kind != "f"
            is_high = (key == "valid_max") != (is_packed and scale < 0)
            ends[is_high] = unpacked(limit) if is_packed else float(limit)
        low, high = ends
        # By NetCDF's conventions, bytes have no default fill value: all 256 may be data.
        fill = netCDF4.default_fillvals.get(stored.str[1:]) if stored.itemsize > 1 else None
        is_netcdf = "source" in encoding and "compressors" not in encoding
        has_default = is_netcdf and fill is not None and "_FillValue" not in encoding
        unwritten = unpacked(np.array(fill, stored)[()]) if has_default else np.nan
        if stored.kind == "f":
            return cls(low, high, unwritten)
        is_unsigned = stored == np.int8 and scale > 0 and low >= offset and unpacked(128) <= high < np.inf
        return cls(low, high, unwritten, scale, offset, bool(is_unsigned))

    @property
    def is_packed(self) -> bool:
        return 0 < abs(self.step) < np.inf and (self.step, self.offset) != (1, 0)

    @property
    def is_open(self) -> bool:
        """Whether all values stay as they are."""
        return not (np.isfinite([self.low, self.high, self.unwritten]).any() or self.is_packed)

    def excludes(self, values: Array) -> NDArray[np.bool_]:
        """Where values are missing."""
        margin = abs(self.step) / 2
        found = (values >= self.unwritten - margin) & (values <= self.unwritten + margin)
        if np.isfinite([self.low, self.high]).any():
            found |= (values < self.low - margin) | (values > self.high + margin)
        return np.asarray(found)

    def apply(self, values: Array) -> Array:
        """With NaN for those. The same array, if there are none and it was not packed."""
        if self.is_unsigned:
            values = values + np.float32(256 * self.step) * (values < self.offset - self.step / 2)
        if self.is_packed and values.dtype.kind == "f":
            values = _exact(values, self.step, self.offset)
        if self.is_open or not (found := self.excludes(values)).any():
            return values
        return np.where(found, np.float32("nan"), values)


def _stated_range(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Those of ``valid_min`` and ``valid_max`` that are given as numbers, by themselves or as a range."""
    stated = {key: np.ravel(attrs[key])[0] for key in RANGE_ATTRS[:2] if key in attrs}
    stated |= dict(zip(RANGE_ATTRS[:2], np.ravel(attrs.get("valid_range", [])), strict=False))
    return {key: limit for key, limit in stated.items() if limit.dtype.kind in "iuf"}


def _exact(values: Array, step: float, offset: float) -> Array:
    """The decimals that unpacked values stand for: 3 × 0.1 is 0.3, and not 0.30000000000000004."""
    steps = np.rint((values.astype(float) - offset) / step)
    digits = _STEP_DIGITS - int(np.log10(abs(step)))
    meant = np.round(steps * _as_decimal(step) + _as_decimal(offset), digits)
    # An encoding can outlive its values, so only rounding errors are corrected.
    error = FLOAT32_ERROR * (abs(meant) + abs(offset))
    is_rounded = (meant - error <= values) & (values <= meant + error)
    return np.where(is_rounded, meant, values).astype(values.dtype)


def _as_decimal(number: float) -> float:
    """float32 0.1 means 0.1."""
    single = np.float32(number)
    return float(str(single)) if float(single) == number else number


def masked(data: xr.DataArray, what: str) -> xr.DataArray:
    """An array that the user opened or made, with NaN for what it declares missing.

    A valid range outlives a change of units. So it counts only while xarray's encoding shows that the values
    come from a file. Otherwise a value outside it may be missing or valid, and is refused.
    """
    validity, attrs = Validity.of(data.variable), dict(data.attrs)
    if not validity.is_open:
        mask = partial(_mask_block, validity, "dtype" in data.encoding, what)
        values = data.variable.astype(np.result_type(np.float32, data.dtype), copy=False)
        values = xr.apply_ufunc(mask, values, dask="parallelized", output_dtypes=[values.dtype])
        data = data.copy(deep=False, data=values.data)
    for name in ("_FillValue", "missing_value"):
        if name in attrs and not np.isnan(attrs[name]).all():
            data = data.where(~data.isin(attrs.pop(name)))
            data.attrs = attrs
    return data


def _mask_block(validity: Validity, is_from_file: bool, what: str, values: Array) -> Array:
    if is_from_file:
        return validity.apply(values)
    if replace(validity, unwritten=np.nan).excludes(values).any():
        raise InputError(
            f"Some of the {what} lies outside the valid range that its attributes state, {validity.low:g} to "
            f"{validity.high:g}. Set such values to NaN. If its units have changed, remove the range."
        )
    return values
