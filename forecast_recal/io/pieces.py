"""One variable's pieces, from many files, made ready to be joined."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.errors import Argument, InputError, note
from forecast_recal.io.tables.forms import Form
from forecast_recal.labelled import labels
from forecast_recal.labelled.attributes import CODES, FORM, NEGATIVE
from forecast_recal.labelled.checks import check_units
from forecast_recal.labelled.labels import TARGET
from forecast_recal.labelled.roles import Dims, Roles, find_roles
from forecast_recal.labelled.time import cell_bounds, periods, schedules, times


@dataclass(frozen=True)
class Piece:
    """A variable of one file, not yet read."""

    data: xr.DataArray
    path: Path
    file_attrs: Mapping[Hashable, Any] = field(default_factory=dict)


def shared_file_attrs(pieces: Sequence[Piece]) -> dict[Hashable, Any]:
    """The global attributes that all the files have alike, and the form of the first table."""
    return {
        key: value
        for key, value in pieces[0].file_attrs.items()
        if key == FORM or all(str(value) == str(piece.file_attrs.get(key)) for piece in pieces[1:])
    }


def made_alike(pieces: Sequence[Piece], dims: Dims) -> list[Piece]:
    """The pieces with the same coordinates, and one that says the most of itself first."""
    if len(pieces) == 1:
        return list(pieces)
    _refuse_other_parameters(pieces)
    pieces = _with_signed_members(pieces)
    members = [find_roles(piece.data, dims).member for piece in pieces]
    kinds = [periods.statistic(piece.data, find_roles(piece.data, dims)) for piece in pieces]
    best = max(range(len(pieces)), key=lambda k: (kinds[k] is not None, members[k] is not None))
    first = pieces[best]
    for piece, kind in zip(pieces, kinds, strict=True):
        ours, theirs = first.data.attrs.get("units"), piece.data.attrs.get("units")
        check_units(ours, theirs, f"file {first.path}", f"file {piece.path}")
        targets = [_target(first), _target(piece)]
        if None not in targets and targets[0] != targets[1]:
            raise InputError(
                f"{first.path} has the target {targets[0]!r}, and {piece.path} {targets[1]!r}. Choose with ",
                Argument.entry("where", TARGET, targets[0]),
                ".",
            )
        if kind not in (None, kinds[best]):
            raise InputError(
                f"{first.path} has {periods.show_length(kinds[best], None)}, and {piece.path} "
                f"{periods.show_length(kind, None)}. Leave one of them out."
            )
    alike = list(pieces)
    if numbered := next(((piece, name) for piece, name in zip(pieces, members, strict=True) if name), None):
        alike = [
            piece if name else _as_control(piece, *numbered)
            for piece, name in zip(pieces, members, strict=True)
        ]
    alike.insert(0, alike.pop(best))
    alike = _with_site_labels(alike)
    return [_with_bounds_of(first, piece) for piece in _with_stated_valid(_with_one_unit(alike, dims), dims)]


def _refuse_other_parameters(pieces: Sequence[Piece]) -> None:
    """All GRIB parameters without a name are called "unknown"."""
    paths = {piece.file_attrs[CODES]: piece.path for piece in pieces if CODES in piece.file_attrs}
    if len(paths) < 2:
        return
    codes = [json.loads(each) for each in paths]
    telling = [key for key in codes[0] if any(codes[0][key] != each.get(key) for each in codes)]
    found = [{key: each.get(key) for key in telling} for each in codes]
    files = labels.show_labels(dict.fromkeys(paths.values()))
    raise InputError(
        f"Different parameters in {files} have no name: {labels.show_labels(found, 10)}. Choose with ",
        Argument.entries("where", found[0]),
        ".",
    )


def _with_signed_members(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Where GRIB's negative perturbations share numbers with other members, theirs become negative."""
    numbers: dict[bool, set[int]] = {True: set(), False: set()}
    for piece in pieces:
        if "number" in piece.data.coords:
            numbers[NEGATIVE in piece.file_attrs].update(piece.data["number"].values.flat)
    if not numbers[True] & numbers[False]:
        return pieces
    start = -1 if 0 in numbers[True] else 0
    signed = []
    for piece in pieces:
        if NEGATIVE in piece.file_attrs:
            own = piece.data["number"]
            data = piece.data.assign_coords(number=(own.dims, start - own.values, own.attrs))
            piece = replace(piece, data=data)
        signed.append(piece)
    return signed


def _target(piece: Piece) -> str | None:
    """What a hub's file forecasts."""
    target = piece.data.coords.get(TARGET)
    return None if target is None or target.ndim else str(target.item())


def _with_one_unit(pieces: list[Piece], dims: Dims) -> list[Piece]:
    """One run's table does not show whether its lead is a month or 30 days. Several together do.

    Nor does it show whether it counts business days.
    """
    roles = [find_roles(piece.data, dims) for piece in pieces]
    units = [
        times.lead_numbers(piece.data[own.lead])[1] if own.lead else None
        for piece, own in zip(pieces, roles, strict=True)
    ]
    found = [unit for unit in ("months", times.BUSINESS_DAYS, "seconds") if unit in units]
    if found and "months" not in found and (counted := _in_business_days(pieces, roles)):
        return counted
    if len(found) < 2:
        return pieces
    for wanted in found:
        converted = [
            piece.data if unit == wanted else times.with_leads_in(piece.data, own, wanted)
            for piece, own, unit in zip(pieces, roles, units, strict=True)
        ]
        if all(data is not None for data in converted):
            return [
                replace(piece, data=data)
                for piece, data in zip(pieces, converted, strict=True)
                if data is not None
            ]
    first, second = (pieces[units.index(unit)].path for unit in found[:2])
    raise InputError(f"The leads of {first} are {found[0]}, and those of {second} are not. Read them apart.")


def _in_business_days(pieces: list[Piece], roles: list[Roles]) -> list[Piece] | None:
    """Tables of one run each, if their dates show together that they count business days."""
    issue, valid = [], []
    for piece, own in zip(pieces, roles, strict=True):
        if (
            FORM not in piece.file_attrs
            or own.lead is None
            or Form.from_text(piece.file_attrs[FORM]).states_leads
        ):
            return None
        line = times.timeline(piece.data, own)
        if line.issue.size != 1 or line.valid is None or line.calendar is None:
            return None
        valid.append(times.to_dates(line.valid.values.ravel(), line.calendar))
        issue.append(times.to_dates(line.issue.values.repeat(line.valid.size), line.calendar))
    counts = schedules.business_leads(np.concatenate(issue), np.concatenate(valid), are_steps=False)
    if counts is None:
        return None
    by_piece = np.split(counts, np.cumsum([len(each) for each in valid])[:-1])
    if any(len(set(own)) < len(own) for own in by_piece):  # Several times of one day.
        return None
    return [
        replace(piece, data=times.with_business_leads(piece.data, own, leads))
        for piece, own, leads in zip(pieces, roles, by_piece, strict=True)
    ]


def _with_site_labels(pieces: list[Piece]) -> list[Piece]:
    """Where files differ in the sites along a dimension without labels, their identifiers label it."""
    for dim in pieces[0].data.dims:
        name = labels.shared_identifier(dim, *(piece.data for piece in pieces))
        if name is None or any(dim in piece.data.coords for piece in pieces):
            continue
        ids = [labels.unpadded(piece.data[name]) for piece in pieces]
        if not all(np.array_equal(ids[0], own) for own in ids):
            pieces = [
                replace(piece, data=piece.data.assign_coords({dim: own}))
                for piece, own in zip(pieces, ids, strict=True)
            ]
    return pieces


def _with_stated_valid(pieces: list[Piece], dims: Dims) -> list[Piece]:
    """If one piece's valid times are stated, as across a clock change, those of all are."""
    roles = [find_roles(piece.data, dims) for piece in pieces]
    stated = [
        own.valid for piece, own in zip(pieces, roles, strict=True) if times.has_stated_valid(piece.data, own)
    ]
    if not stated:
        return pieces
    result = []
    for piece, own in zip(pieces, roles, strict=True):
        line = times.timeline(piece.data, own)
        assert line.valid is not None
        valid = (line.valid.dims, times.to_dates(line.valid.values, line.calendar))
        lead = piece.data[own.lead].assign_attrs(times.STATED_VALID).variable
        result.append(replace(piece, data=piece.data.assign_coords({stated[0]: valid, own.lead: lead})))
    return result


def _as_control(piece: Piece, numbered: Piece, member: str) -> Piece:
    """A run without a member number, beside others that have one."""
    if "GRIB_derivedForecast" in piece.data.attrs or piece.data.attrs.get("GRIB_dataType") in ("em", "es"):
        raise InputError(
            f"{piece.path} holds a mean or spread of the members in {numbered.path}. Leave it out."
        )
    if member not in numbered.data.coords or numbered.data[member].dtype.kind not in "iuf":
        return piece
    if "GRIB_paramId" not in piece.data.attrs:
        note(
            f"{piece.path} has no {member!r}, unlike {numbered.path}. It is taken as the control, member 0.",
        )
    return replace(piece, data=piece.data.assign_coords({member: ((), 0, numbered.data[member].attrs)}))


def _with_bounds_of(first: Piece, piece: Piece) -> Piece:
    """Where only some files have bounds for their times, as all but lead 0 may, the others' are unknown."""
    data = piece.data
    for name in first.data.coords:
        names = cell_bounds.vertices(first.data, name)
        if names and name in data.coords and not cell_bounds.vertices(data, name):
            own = data[name].variable.to_base_variable()
            unknown = xr.Variable(own.dims, own.where(False).values)
            data = data.assign_coords(dict.fromkeys(names, unknown))
            data = data.assign_coords({name: (own.dims, own.values, first.data[name].attrs)})
    return replace(piece, data=data)
