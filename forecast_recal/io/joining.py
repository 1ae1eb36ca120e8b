"""Joining one variable's pieces, from many files, by their labels.

The values are read at once if they are few, and block by block if they are not.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import InputError, note
from forecast_recal.execution.chunking import block_sizes
from forecast_recal.io.pieces import Piece, made_alike
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import check_units
from forecast_recal.labelled.missing import RANGE_ATTRS, Validity
from forecast_recal.labelled.prepare import preparation
from forecast_recal.labelled.roles import Dims, as_dimension, find_roles
from forecast_recal.labelled.time import single_runs, times

_Places = dict[Hashable, NDArray[np.intp]]  # Where a piece's entries go, along each joined dimension.

LOAD_BYTES = 128 * 2**20
BLOCK_BYTES = 32 * 2**20
_ALL_LEADS_BYTES = 256 * 2**20  # Prediction holds the blocks of all leads of some sites together.
_NEVER_WRITTEN = netCDF4.default_fillvals["f8"]  # Copies of a file keep it, as a number.


def join(given: Sequence[Piece], side: str) -> xr.DataArray:
    """One array over the union of the pieces' labels, NaN where no piece has a value."""
    pieces = made_alike(given)
    first, roles = pieces[0], pieces[0].roles
    keys = _keys(pieces)
    if roles.member in keys and not roles.has_levels:
        pieces = _renumbered(pieces, str(roles.member), keys)
    axes = {key: _union(key, pieces) for key in keys}
    places = [
        {key: labels.match(key, axis, piece.labels_of(key), str(piece.path)) for key, axis in axes.items()}
        for piece in pieces
    ]
    sizes = {key: len(axis) for key, axis in axes.items() if key not in first.data.dims}
    sizes |= {dim: len(axes[dim]) if dim in axes else size for dim, size in first.data.sizes.items()}
    if len(pieces) > 1:
        limits.refuse_sparse(sizes, sum(piece.data.size for piece in pieces), "The files")
        if overlap := _first_overlap(pieces, places, axes):
            return _joined_as_runs(given, side, *overlap)

    coords = {key: _axis(key, axis, pieces) for key, axis in axes.items()}
    for name in first.data.coords:
        if name not in axes and (coordinate := _coordinate(name, pieces, places, sizes)) is not None:
            coords[name] = coordinate
    values = _JoinedArray(pieces, places, sizes).array(whole_dims(first.data, first.dims), roles.lead)
    # The valid range is applied as the values are read.
    attrs = {key: value for key, value in first.data.attrs.items() if key not in RANGE_ATTRS}
    return xr.DataArray(values, coords, list(sizes), first.data.name, attrs)


def whole_dims(data: xr.DataArray, dims: Dims) -> list[Hashable]:
    """The dimensions that a fit needs whole: the members, and those that hold a group's cases."""
    roles = find_roles(data, dims)
    names = filter(None, (roles.time or roles.valid, roles.member, roles.year))
    return [dim for name in names for dim in data[name].dims or (name,)]


def _keys(pieces: Sequence[Piece]) -> list[Hashable]:
    """The dimensions and scalar coordinates whose labels tell the pieces apart."""
    first = pieces[0]
    roles = (first.roles.time, first.roles.lead, first.roles.member)
    scalars = [
        name
        for name, each in first.data.coords.items()
        if each.ndim == 0 and (name in roles or labels.is_identifier(each) or "positive" in each.attrs)
    ]
    keys = []
    for name in dict.fromkeys([*scalars, *(dim for piece in pieces for dim in piece.data.dims)]):
        if all(name in piece.data.coords and piece.data.coords.variables[name].ndim <= 1 for piece in pieces):
            own = first.labels_of(name)
            are_equal = all(np.array_equal(own, piece.labels_of(name)) for piece in pieces[1:])
            if not are_equal or len({name in piece.data.dims for piece in pieces}) > 1:
                keys.append(name)
            continue
        for piece in pieces:
            lacking = name in scalars and name not in piece.data.coords
            if lacking or piece.data.sizes.get(name) != first.data.sizes.get(name):
                raise InputError(
                    f"Cannot join {first.path}, with {dict(first.data.sizes)}, and {piece.path}, with "
                    f"{dict(piece.data.sizes)}: both need labels for {name!r}."
                )
    return keys


def _union(name: Hashable, pieces: Sequence[Piece]) -> NDArray[Any]:
    """All the labels, sorted if the pieces add to one another; float32 and float64 twins count once."""
    each = [piece.labels_of(name) for piece in pieces]
    has_text = any(isinstance(own[0], str) for own in each if own.size)
    if has_text and any(own.dtype.kind in "iu" for own in each):
        each = [own.astype(str) for own in each]  # One file's stations may all look like numbers.
    for piece in pieces[1:]:
        ours, theirs = (own.data[name].attrs.get("units") for own in (pieces[0], piece))
        check_units(ours, theirs, f"{name!r} of {pieces[0].path}", f"{name!r} of {piece.path}")
    try:
        if any(own.dtype.kind == "f" for own in each):
            union = each[0]
            for own in each[1:]:
                union = np.append(union, own[labels.match(name, union, own, "files") < 0])
        else:
            union = np.asarray(pd.unique(np.concatenate(each)))
        return union if len(union) == len(each[0]) else np.sort(union)
    except TypeError:
        raise InputError(f"The files label {name!r} in different ways or calendars. Convert them.") from None


def _axis(key: Hashable, union: NDArray[Any], pieces: Sequence[Piece]) -> xr.Variable:
    """One run may come in several files. The units of its times may say when it began, so they are kept."""
    first = pieces[0].data[key]
    is_alike = len({piece.data[key].encoding.get("units") for piece in pieces}) == 1
    kept = {name: value for name, value in first.encoding.items() if name in ("units", "calendar")}
    return xr.Variable(key, union, first.attrs, kept if is_alike else None)


def _renumbered(pieces: list[Piece], member: str, keys: list[Hashable]) -> list[Piece]:
    """Count members from 0 where each run numbers its own afresh, as lagged ensembles do."""
    cases = {tuple(tuple(piece.labels_of(key)) for key in keys if key != member) for piece in pieces}
    counts = [piece.data.sizes.get(member, 0) for piece in pieces]
    if len(cases) < len(pieces) or not all(counts) or len(_union(member, pieces)) == max(counts):
        return pieces
    attrs = pieces[0].data[member].attrs
    return [
        piece.with_coords({member: (member, np.arange(count), attrs)})
        for piece, count in zip(pieces, counts, strict=True)
    ]


def _first_overlap(
    pieces: Sequence[Piece], places: list[_Places], axes: dict[Hashable, NDArray[Any]]
) -> tuple[str, list[Piece]] | None:
    """If two pieces hold values for the same labels, a sentence that says so, and the two."""
    owner = np.full([len(axis) for axis in axes.values()], -1, np.int32)
    for number, (piece, place) in enumerate(zip(pieces, places, strict=True)):
        for key in axes:
            labels.refuse_duplicates(piece.labels_of(key), f"{key!r} labels in {piece.path}")
        taken = np.asarray(owner[np.ix_(*place.values())])
        if (taken >= 0).any():
            index = np.unravel_index(np.argmax(taken), taken.shape)
            where = labels.show_place(axes, {key: place[key][k] for key, k in zip(axes, index, strict=True)})
            earlier = pieces[int(taken.max())]
            both = f"{earlier.path} and {piece.path} both hold {piece.data.name!r}"
            return f"{both} for {where or 'the same cases'}.", [earlier, piece]
        owner[np.ix_(*place.values())] = number
    return None


def _joined_as_runs(pieces: Sequence[Piece], side: str, problem: str, twins: list[Piece]) -> xr.DataArray:
    """Forecasts without issue times whose times overlap are runs, issued on the dates that those count from.

    Only the overlap shows that: any file that xarray writes counts from its own first time.
    """
    if side == "observation" or not all(single_runs.bare_times(piece.data, piece.dims) for piece in pieces):
        raise InputError(f"{problem} Leave one of them out.")
    if not (issued := _as_runs(pieces, side, twins)):
        raise InputError(
            f"{problem} If they are different runs, give each file its issue time, as the scalar "
            "coordinate 'forecast_reference_time'. If one repeats the other, leave it out."
        )
    data = join(issued, side)
    first = labels.show_label(issued[0].data[single_runs.ISSUE].values[()])
    note(
        f"{pieces[0].path} and the other files overlap, and state no issue time. Each is taken as issued on "
        f"the date in the units of its times: the first on {first}. If "
        "that is only its first valid time, give each file the scalar coordinate 'forecast_reference_time'."
    )
    return preparation.noted(data, data, issued_at_origin=True)


def _as_runs(pieces: Sequence[Piece], side: str, twins: list[Piece]) -> list[Piece]:
    """None at all, unless the dates that their times count from can be those of different runs."""
    issued = []
    leads: dict[float, set[float]] = {}
    for piece in pieces:
        if (run := single_runs.issued_at_origin(piece.data, piece.dims)) is None:
            return []
        issued.append(replace(piece, data=run))
        issue = float(times.to_numbers(run[single_runs.ISSUE])[0])
        leads.setdefault(issue, set()).update(times.lead_numbers(run[single_runs.LEAD])[0].values)
    if len(leads) < 2 or not all(leads.values()):
        return []
    have_common_leads = max(0, *map(min, leads.values())) <= min(map(max, leads.values()))
    # Forecasts with the same leads in all files are runs, whatever they hold. Covariates may be observed.
    is_plain = side == "forecast" and len(set(map(frozenset, leads.values()))) == 1
    return issued if have_common_leads and (is_plain or not _is_repeat(twins)) else []


def _is_repeat(twins: list[Piece]) -> bool:
    """Whether both files hold the same values there, as two parts of one record do. Zeros show nothing."""
    both = [as_dimension(each.data, str(single_runs.bare_times(each.data, each.dims))) for each in twins]
    first, second = (each.variable.fillna(0) for each in xr.align(*both, join="inner", copy=False))
    return bool(first.any() and (first == second).all())


def _coordinate(
    name: Hashable, pieces: Sequence[Piece], places: list[_Places], sizes: dict[Hashable, int]
) -> xr.Variable | None:
    """A coordinate over the fewest dimensions on which the pieces agree about it; None if one lacks it."""
    first = pieces[0].data[name]
    if not all(name in piece.data.coords for piece in pieces):
        return None
    each = [piece.data.coords.variables[name].to_base_variable() for piece in pieces]
    own = list(dict.fromkeys(dim for variable in each for dim in variable.dims))
    if not set(own) & set(places[0]) and all(variable.equals(each[0]) for variable in each[1:]):
        return first.variable.compute()
    others = [key for key in places[0] if key not in own]
    fixed = first.ndim > 0 and (labels.is_identifier(first) or labels.is_place(name))
    for dims in [own] if fixed else [own, *([key, *own] for key in others), [*others, *own]]:
        if prod(sizes[dim] for dim in dims) > limits.SPARSE_CELLS:
            break
        gathered = _gather(name, each, places, {dim: sizes[dim] for dim in dims})
        if isinstance(gathered, xr.Variable):
            return xr.Variable(dims, gathered.values, first.attrs)
        if fixed:
            number, ours, theirs = gathered
            raise InputError(
                f"{name!r} is {labels.show_labels(theirs)} in {pieces[number].path} where earlier files have "
                f"{labels.show_labels(ours)}. Index every file by the identifier of its sites."
            )
    return None


def _gather(
    name: Hashable, each: list[xr.Variable], places: list[_Places], sizes: dict[Hashable, int]
) -> xr.Variable | tuple[int, NDArray[Any], NDArray[Any]]:
    """The pieces' values in one array; or the first piece that conflicts, with both sides' values."""
    values = [labels.plain(variable.set_dims(list(sizes)).values) for variable in each]
    result = np.zeros(list(sizes.values()), np.result_type(*{own.dtype for own in values}))
    seen = np.zeros(result.shape, bool)
    for number, (own, place) in enumerate(zip(values, places, strict=True)):
        index = np.ix_(*(place.get(dim, np.arange(size)) for dim, size in sizes.items()))
        before = np.asarray(result[index])
        own = np.broadcast_to(own, before.shape)
        if (wrong := seen[index] & labels.disagree(name, before, own)).any():
            return number, before[wrong], own[wrong]
        result[index], seen[index] = own, True
    variable = xr.Variable(list(sizes), result)
    return variable if seen.all() else variable.where(seen)


class _JoinedArray:
    """Slices like an array. A slice is one dask task however many files it crosses, so none is rechunked."""

    def __init__(self, pieces: Sequence[Piece], places: list[_Places], sizes: dict[Hashable, int]) -> None:
        self.files = [(each.data.variable, own, each.path) for each, own in zip(pieces, places, strict=True)]
        self.sizes = sizes
        self.shape, self.ndim = tuple(sizes.values()), len(sizes)
        kinds = {piece.data.dtype for piece in pieces}
        self.numeric = all(kind.kind in "fiub" for kind in kinds)
        self.dtype = np.result_type(np.float32, *kinds) if self.numeric else np.dtype(object)

    def array(self, whole: Collection[Hashable], lead: Hashable | None) -> Any:
        """The values: in memory, or as a dask array whose blocks keep the dimensions `whole` together."""
        if prod(self.shape) * self.dtype.itemsize <= LOAD_BYTES:
            return self[(slice(None),) * self.ndim]
        import dask.array

        variable, places, _ = self.files[0]
        stored = {dim: len(place) for dim, place in places.items()}
        stored |= variable.encoding.get("preferred_chunks", {})
        chunks = block_sizes(self.sizes, [*whole, lead], _ALL_LEADS_BYTES // self.dtype.itemsize, stored)
        chunks = block_sizes(chunks, whole, BLOCK_BYTES // self.dtype.itemsize, stored)
        meta = np.empty((0,) * self.ndim, self.dtype)
        return dask.array.from_array(self, tuple(chunks.values()), name=False, fancy=False, meta=meta)

    def __getitem__(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        wanted = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        result = np.full([entries.size for entries in wanted], np.nan if self.numeric else "", self.dtype)
        for variable, places, path in self.files:
            taken, target = {}, []
            for dim, entries in zip(self.sizes, wanted, strict=True):
                own, into = entries.ravel(), np.arange(entries.size)
                if dim in places:
                    _, own, into = np.intersect1d(places[dim], entries, True, return_indices=True)
                if dim in variable.dims:
                    taken[dim] = _as_slice(own)
                target.append(into)
            if all(into.size for into in target):
                runs = tuple(map(_as_slice, target))
                index = runs if all(isinstance(run, slice) for run in runs) else np.ix_(*target)
                result[index] = self._read(variable, taken, path)
        result[result == _NEVER_WRITTEN] = np.nan
        return result.reshape([size for entries in wanted for size in entries.shape])

    def _read(self, variable: xr.Variable, taken: Mapping[Hashable, Any], path: Path) -> NDArray[Any]:
        try:
            values = np.asarray(variable.isel(taken).compute().set_dims(list(self.sizes)).values)
        except (OSError, RuntimeError) as error:
            raise InputError(f"Cannot read the values in {path}: {error}. Is it complete?") from error
        return Validity.of(variable).apply(values)


def _as_slice(positions: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    if positions.size and (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions
