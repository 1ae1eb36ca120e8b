"""Matching labels, and naming them in messages."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.core.arrays import FLOAT32_ERROR, Array
from forecast_recal.errors import InputError, NothingShared

Labelled = xr.DataArray | xr.Dataset

TARGET = "target"  # the coordinate that says what a forecast hub's table is of
SAME_PLACE = 1e-3  # degrees, to which GRIB 1 rounds

_PLACE = re.compile(r"(^|_)(lat|latitude|lon|longitude)$", re.IGNORECASE)
_LONGITUDE = re.compile(r"(^|_)(lon|longitude)$", re.IGNORECASE)
_ELEVATION = re.compile(r"(^|_)(elevation|elev|altitude|alt|orography)$", re.IGNORECASE)
_IDENTIFIER = re.compile(r"(^|_)(id|ids|code|wmo|station|site|series|location)($|_id$|_name$)", re.IGNORECASE)
_KEEP_ONE = "Keep one of each, for example with drop_duplicates."
_STEP_SHARE = 0.25  # of the finest step. No label is then near two others.


def sorting_order(coordinate: xr.DataArray) -> NDArray[np.intp]:
    """The positions that put a coordinate's labels in order."""
    names = plain(coordinate)
    return np.argsort(names.astype(str) if names.dtype.kind == "O" else names, kind="stable")


def plain(values: Any) -> Array:
    """Labels as an array in which equal labels compare equal: bytes become text, and times UTC."""
    if isinstance(getattr(values, "dtype", None), pd.DatetimeTZDtype):
        zoned = values.data if isinstance(values, xr.DataArray | xr.Variable) else values
        return np.asarray(pd.DatetimeIndex(zoned).tz_convert(None))
    labels = np.asarray(values)
    if labels.dtype.kind == "S" or (labels.size and isinstance(labels.flat[0], bytes)):
        return np.char.decode(labels.astype("S"), "utf-8", "replace")
    return labels


def hashed(values: xr.Variable) -> xr.Variable:
    """A uint64 for each label."""
    flat = plain(values.values).ravel()
    flat = flat.astype(object) if flat.dtype.kind in "UT" else flat
    return xr.Variable(values.dims, pd.util.hash_array(flat).reshape(values.shape))


def is_text(coordinate: xr.DataArray) -> bool:
    """Whether its labels are strings, in any of the ways that arrays hold those."""
    if coordinate.dtype.kind not in "OSUT" or not coordinate.size:
        return False
    return isinstance(coordinate.values.flat[0], str | bytes)


def unpadded(values: Any) -> Array:
    """As `plain`, without the blanks that fill text up to a fixed width."""
    labels = plain(values)
    if labels.dtype.kind not in "UOT":
        return labels
    bare = [
        label.strip(" \0\t\xa0") if isinstance(label, str) else label for label in labels.ravel().tolist()
    ]
    return np.array(bare, labels.dtype).reshape(labels.shape)


def show_label(label: Any) -> str:
    """One label as text. Text is quoted, so that control characters in it stay inert."""
    if isinstance(label, np.timedelta64):
        return f"{label / np.timedelta64(1, 'h'):g} h"
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="m"))
    return repr(str(label)) if isinstance(label, str) else str(label)


def show_labels(labels: Iterable[Any], most: int = 5) -> str:
    """A few labels as text, with the count if some are left out."""
    values = list(labels)
    if len(values) <= most:
        return "[" + ", ".join(map(show_label, values)) + "]"
    first = ", ".join(map(show_label, values[: most - 1]))
    return f"[{first}, …, {show_label(values[-1])}] ({len(values):,} labels)"


def show_place(data: xr.DataArray | Mapping[Any, Any], index: Mapping[Hashable, int]) -> str:
    """The labels at a position in each of some dimensions."""
    return ", ".join(f"{dim}={show_label(plain(data[dim])[position])}" for dim, position in index.items())


def first_place(found: xr.DataArray | xr.Variable) -> dict[Hashable, int]:
    """The position of the first true value."""
    positions = np.unravel_index(np.argmax(found.values), found.shape)
    return {dim: int(position) for dim, position in zip(found.dims, positions, strict=True)}


def _ascending(labels: Array) -> bool:
    """Whether labels are numbers or times in strict order, as most are. They then need no hash table."""
    return labels.ndim == 1 and labels.dtype.kind in "iufmM" and bool((labels[1:] > labels[:-1]).all())


def refuse_duplicates(
    labels: Array, what: str, shown: Array | None = None, *, advice: str = _KEEP_ONE
) -> None:
    """Raise if a label repeats. `shown` holds the labels as the user knows them."""
    if _ascending(labels):
        return
    index = pd.Index(labels.ravel())
    if not index.is_unique and (repeated := index.duplicated() & index.notna()).any():
        found = show_labels((labels if shown is None else shown).ravel()[repeated])
        raise InputError(f"Duplicate {what}: {found}. {advice}")


def positions(available: Array, wanted: Array) -> NDArray[np.intp]:
    """Where each wanted label stands among the unique available ones, exactly; −1 if nowhere."""
    if _ascending(available) and available.dtype == wanted.dtype and np.array_equal(available, wanted):
        return np.arange(len(available))
    present = np.flatnonzero(pd.notna(available))
    found = pd.Index(available[present]).get_indexer(wanted.ravel())
    result: NDArray[np.intp] = np.append(present, -1)[found].reshape(wanted.shape)
    return result


def match(name: Hashable, available: Any, wanted: Any, owner: str) -> NDArray[np.intp]:
    """As `positions`, for a dimension's labels: floats match to float32 precision, longitudes modulo 360."""
    available, wanted = unpadded(available), unpadded(wanted)
    kinds = {available.dtype.kind, wanted.dtype.kind}
    if kinds & set("iu") and kinds & set("UOT"):  # Station 10384 in one file is "10384" in another.
        available, wanted = available.astype(str), wanted.astype(str)
    refuse_duplicates(available, f"{name!r} labels in the {owner}")
    found = positions(available, wanted)
    if (found >= 0).all() or not available.size:
        return found
    if example := _respelled(wanted[found < 0], np.delete(available, found[found >= 0])):
        raise InputError(f"Some {name!r} labels find no partner in the {owner}.{example}")
    return _match_nearby(name, available, wanted, found) if kinds <= set("iuf") else found


def _match_nearby(
    name: Hashable, available: Array, wanted: Array, found: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Complete the exact matches `found` with the numbers that differ only by rounding or by a full turn."""
    longitude = bool(_LONGITUDE.search(str(name)))
    index = pd.Index(available.astype(float)).dropna().sort_values()
    if not longitude and (index % 1 == 0).all() and (wanted % 1 == 0).all():
        return found  # Whole numbers are identifiers: a neighbour is another station.
    tolerance = FLOAT32_ERROR * max(np.abs(index).max(), 360.0 * longitude)
    if is_place(name):  # GRIB 1 rounds to 0.001°, and a float32 range drifts as it goes.
        tolerance = max(tolerance, SAME_PLACE)
    if len(index) > 1:
        tolerance = min(tolerance, _STEP_SHARE * np.diff(index).min())
    order = np.append(np.argsort(available.astype(float))[: len(index)], -1)
    for turn in (0.0, 360.0, -360.0) if longitude else (0.0,):
        near = index.get_indexer(wanted.astype(float) + turn, method="nearest", tolerance=tolerance)
        found = np.where(found < 0, order[near], found)
    return found


def _respelled(ours: Array, theirs: Array) -> str:
    """A sentence on labels that differ only in case, accents, punctuation or leading zeros, if any do."""
    if not {ours.dtype.kind, theirs.dtype.kind} & set("UOT"):
        return ""
    spellings = {letters_and_digits(label): label for label in theirs.ravel().tolist()}
    twins = [(label, spellings.get(letters_and_digits(label))) for label in ours.ravel().tolist()]
    twins = [(label, twin) for label, twin in twins if twin is not None]
    if not twins:
        return ""
    label, twin = map(show_label, twins[0])
    return f" The spelling may differ for {len(twins):,}, as in {label} and {twin}. Use one spelling."


def letters_and_digits(label: Any) -> str:
    """What its spellings have in common."""
    text = unicodedata.normalize("NFKD", str(label).removesuffix(".0")).casefold()
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\W_]", "", text))


def is_identifier(coordinate: xr.DataArray) -> bool:
    """Whether a coordinate says by its name or CF role that it tells sites or series apart."""
    return "cf_role" in coordinate.attrs or names_identifier(coordinate.name)


def names_identifier(name: Hashable) -> bool:
    """Whether a name is one that tells sites or series apart, such as ``station`` or ``unique_id``."""
    return bool(_IDENTIFIER.search(str(name)))


def is_place(name: Hashable) -> bool:
    """Whether a name is that of a latitude or a longitude."""
    return bool(_PLACE.search(str(name)))


def is_elevation(name: Hashable) -> bool:
    """Whether a name is that of a site's height."""
    return bool(_ELEVATION.search(str(name)))


def disagree(name: Hashable, ours: Array, theirs: Array) -> NDArray[np.bool_]:
    """Where two arrays of a coordinate's values differ, with neither missing."""
    known = pd.notna(ours) & pd.notna(theirs)
    if ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf":
        gap = np.abs(ours.astype(float) - theirs)
        gap = np.minimum(gap % 360, -gap % 360) if _LONGITUDE.search(str(name)) else gap
        return np.asarray(known & (gap > SAME_PLACE))
    return np.asarray(known & (unpadded(ours.astype(str)) != unpadded(theirs.astype(str))))


def check_identifiers(
    forecast: xr.DataArray, other: Labelled, dim: Hashable, found: NDArray[np.intp], owner: str
) -> None:
    """Raise if an identifier that both sides carry along `dim` differs where `found` matched them.

    Latitude and longitude stand in for identifiers where the dimension is a plain index without any. The
    forecast may have been selected down to one entry of `dim`.
    """
    is_there = dim in forecast.dims or dim in forecast.coords
    along = forecast[dim].dims if is_there else ()
    shared = [
        name
        for name, coordinate in forecast.coords.items()
        if name != dim and coordinate.dims == along and name in other.coords and other[name].dims == (dim,)
    ]
    identifiers = [name for name in shared if is_identifier(forecast[name])]
    if not identifiers and dim in forecast.dims and forecast[dim].dtype.kind in "iuf":
        identifiers = [name for name in shared if forecast[name].dtype.kind in "iuSUOT"]
        identifiers = identifiers or [name for name in shared if is_place(name)]
    for name in identifiers:
        ours, theirs = plain(forecast[name]).ravel()[found >= 0], plain(other[name])[found[found >= 0]]
        if (wrong := disagree(name, ours, theirs)).any():
            raise InputError(
                f"Along {dim!r}, {name!r} disagrees: the forecast has {show_labels(ours[wrong])} where the "
                f"{owner} has {show_labels(theirs[wrong])}. Index both by their identifier, with "
                f".swap_dims({{{dim!r}: {name!r}}})."
            )


def check_targets(forecast: xr.DataArray, other: Labelled, owner: str) -> None:
    """Raise if the two are for different targets of a forecast hub."""
    targets = [plain(each[TARGET]) for each in (forecast, other) if TARGET in each.coords]
    if len(targets) == 2 and not any(each.ndim for each in targets) and disagree(TARGET, *targets):
        first, second = (show_label(each[()]) for each in targets)
        raise InputError(
            f"The forecast's target is {first}, and the {owner}'s is {second}. Choose the same on both "
            "sides. If they are one quantity, give them one name."
        )


def check_scalars(forecast: xr.DataArray, other: Labelled, owner: str) -> None:
    """Raise if the forecast was selected down to one site, and `other` means a different one by it."""
    for name, ours in forecast.coords.items():
        if ours.ndim or not is_identifier(ours) or name not in other.coords:
            continue
        theirs = other[name]
        if theirs.ndim == 0 and disagree(name, plain(ours), plain(theirs)):
            raise InputError(
                f"The forecast is for {name} {show_label(plain(ours)[()])} and the {owner} for "
                f"{show_label(plain(theirs)[()])}. Select the same one on both sides."
            )
        if theirs.ndim == 1 and (dim := theirs.dims[0]) in other.coords and dim in forecast.coords:
            found = match(dim, other[dim], np.ravel(plain(forecast[dim])), owner)
            check_identifiers(forecast, other, dim, found, owner)


def shared_identifier(dim: Hashable, *sides: Labelled) -> Hashable | None:
    """A coordinate that tells apart all entries of `dim` on every side. One with a CF role goes first."""
    names = [name for name, each in sides[0].coords.items() if name != dim and is_identifier(each)]
    for name in sorted(names, key=lambda name: "cf_role" not in sides[0][name].attrs):
        is_along = all(name in side.coords and side[name].dims == (dim,) for side in sides)
        if is_along and all(pd.Index(unpadded(side[name])).is_unique for side in sides):
            return name
    return None


def locate(data: xr.DataArray, dim: Hashable, other: Labelled, owner: str) -> NDArray[np.intp]:
    """Where each label of the forecast's `dim` stands in `other`; −1 if nowhere."""
    if dim in data.coords and dim in other.coords:
        found = match(dim, other[dim], data[dim], owner)
    elif (name := shared_identifier(dim, data, other)) is not None:
        found = match(name, other[name], data[name], owner)
        if (found < 0).all():
            nothing_shared(repr(name), plain(data[name]), plain(other[name]), owner)
        return found
    else:
        found = by_position(dim, data.sizes[dim], other.sizes[dim], owner)
    check_identifiers(data, other, dim, found, owner)
    return found


def by_position(dim: Hashable, ours: int, theirs: int, owner: str) -> NDArray[np.intp]:
    """As `locate`, for a dimension without labels. That takes equal lengths."""
    if ours != theirs:
        raise InputError(
            f"{dim!r} has {ours} entries in the forecast and {theirs} in the {owner}, and no labels on both "
            "sides to match them by. Add labels with assign_coords."
        )
    return np.arange(ours)


def nothing_shared(
    what: str, ours: Array, theirs: Array, owner: str, hint: str = "", *, subject: str = "forecast"
) -> NoReturn:
    """Raise, since the `subject` and the `owner` have no label of this kind in common."""
    error = NothingShared(
        f"No {what} in common: the {subject} has {show_labels(ours.ravel())} and the {owner} "
        f"{show_labels(theirs.ravel())}.{hint or _respelled(ours, theirs)}"
    )
    error.what = what
    raise error
