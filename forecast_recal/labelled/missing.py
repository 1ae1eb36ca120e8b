"""What xarray leaves undone: the values that CF declares missing (section 2.5.1), and exact unpacking."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import InputError

RANGE_ATTRS = ("valid_min", "valid_max", "valid_range")
_UNPACKING_ERROR = 4e-7  # of the numbers that are added, after a few steps in float32
_STEP_DIGITS = 6  # that are kept below a packing step


@dataclass(frozen=True)
class _PackedSteps:
    """Whole numbers times a `scale`, plus an `offset`."""

    scale: float
    offset: float

    def exact(self, values: NDArray[Any]) -> NDArray[Any]:
        """The decimals that unpacked values stand for: 3 × 0.1 is 0.3, and not 0.30000000000000004."""
        steps = np.rint((values.astype(float) - self.offset) / self.scale)
        digits = _STEP_DIGITS - int(np.log10(abs(self.scale)))
        meant = np.round(steps * _as_decimal(self.scale) + _as_decimal(self.offset), digits)
        # An encoding can outlive its values, so only rounding errors are corrected.
        error = _UNPACKING_ERROR * (abs(meant) + abs(self.offset))
        return np.where((meant - error <= values) & (values <= meant + error), meant, values).astype(
            values.dtype
        )


def _as_decimal(number: float) -> float:
    """float32 0.1 means 0.1."""
    single = np.float32(number)
    return float(str(single)) if float(single) == number else number


@dataclass(frozen=True)
class Validity:
    """Which of a variable's decoded values are real, and what exactly they are."""

    low: float = -np.inf
    high: float = np.inf
    unwritten: float = np.nan  # what the NetCDF library gives where nothing was stored
    margin: float = 0.0  # half of a packing step
    packing: _PackedSteps | None = None
    is_unsigned: bool = False  # whether signed bytes stand for 0 to 255, which only their range says

    @classmethod
    def of(cls, variable: xr.Variable) -> "Validity":
        """From its attributes, and from the encoding that xarray noted when it decoded it."""
        encoding = variable.encoding
        stored = np.dtype(encoding.get("dtype", variable.dtype))
        if stored.kind not in "iuf":
            return cls()
        stated = dict(zip(RANGE_ATTRS[:2], np.ravel(variable.attrs.get("valid_range", [])), strict=False))
        stated = {key: variable.attrs[key] for key in RANGE_ATTRS[:2] if key in variable.attrs} | stated
        scale = float(np.ravel(encoding.get("scale_factor", 1.0))[0])
        low, high = -np.inf, np.inf
        for key, given in stated.items():
            limit = np.ravel(given)[0]
            if limit.dtype.kind not in "iuf":
                continue
            # CF wants the limits as stored. Some producers give unpacked ones, in a type that shows it.
            is_packed = stored.kind == "f" or limit.dtype.kind != "f"
            value = _unpacked(limit, stored, encoding) if is_packed else float(limit)
            is_flipped = is_packed and scale < 0
            if (key == "valid_min") != is_flipped:
                low = value
            else:
                high = value
        is_netcdf = "source" in encoding and "compressors" not in encoding
        # By NetCDF's conventions, bytes have no default fill value: all 256 may be data.
        fill = netCDF4.default_fillvals.get(stored.str[1:]) if stored.itemsize > 1 else None
        unwritten = np.nan
        if is_netcdf and fill is not None and "_FillValue" not in encoding:
            unwritten = _unpacked(np.array(fill, stored)[()], stored, encoding)
        if stored.kind == "f":
            return cls(low, high, unwritten)
        offset = _unpacked(0, stored, encoding)
        is_scaled = variable.dtype.kind == "f" and 0 < abs(scale) < np.inf and (scale, offset) != (1, 0)
        packing = _PackedSteps(scale, offset) if is_scaled else None
        is_unsigned = (
            stored == np.int8 and low >= offset and _unpacked(128, stored, encoding) <= high < np.inf
        )
        return cls(low, high, unwritten, abs(scale) / 2, packing, bool(is_unsigned and scale > 0))

    def meant(self, values: NDArray[Any]) -> NDArray[Any]:
        """The values that the decoded ones stand for."""
        if self.is_unsigned:
            packing = self.packing or _PackedSteps(1.0, 0.0)
            is_negative = values < packing.offset - self.margin
            values = values + np.float32(256 * packing.scale) * is_negative
        return values if self.packing is None else self.packing.exact(values)

    @property
    def is_open(self) -> bool:
        """Whether all values stay as they are."""
        has_range = np.isfinite([self.low, self.high]).any()
        return bool(not has_range and np.isnan(self.unwritten) and self.packing is None)

    def excludes(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Where values are missing."""
        found = (values >= self.unwritten - self.margin) & (values <= self.unwritten + self.margin)
        if np.isfinite([self.low, self.high]).any():
            found |= (values < self.low - self.margin) | (values > self.high + self.margin)
        return np.asarray(found)

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        """With NaN for those. The same array, if there are none and it was not packed."""
        values = self.meant(values)
        if self.is_open or not (found := self.excludes(values)).any():
            return values
        return np.where(found, np.float32("nan"), values)


def _unpacked(number: Any, stored: np.dtype[Any], encoding: Mapping[Any, Any]) -> float:
    value = float(number)
    if str(encoding.get("_Unsigned", "")).lower() == "true" and value < 0:
        value += 2 ** (8 * stored.itemsize)
    scale = np.ravel(encoding.get("scale_factor", 1))[0]
    offset = np.ravel(encoding.get("add_offset", 0))[0]
    return value * float(scale) + float(offset)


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


def _mask_block(validity: Validity, is_from_file: bool, what: str, values: NDArray[Any]) -> NDArray[Any]:
    if is_from_file:
        return validity.apply(values)
    if replace(validity, unwritten=np.nan).excludes(values).any():
        raise InputError(
            f"Some of the {what} lies outside the valid range that its attributes state, {validity.low:g} to "
            f"{validity.high:g}. Set such values to NaN. If its units have changed, remove the range."
        )
    return values
