"""One variable's pieces, from many files, made ready to be joined."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import InputError, note
from forecast_recal.io.read_options import ask_for_choice
from forecast_recal.io.tables.forms import LEAD, Form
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
    dims: Dims
    file_attrs: Mapping[Hashable, Any]

    @cached_property
    def roles(self) -> Roles:
        return find_roles(self.data, self.dims)

    def with_coords(self, coords: Mapping[Any, Any]) -> "Piece":
        return replace(self, data=self.data.assign_coords(coords))

    def labels_of(self, name: Hashable) -> NDArray[Any]:
        """Those of a dimension, or the one of a scalar coordinate."""
        return np.atleast_1d(labels.unpadded(self.data.coords.variables[name].values))


def shared_file_attrs(pieces: Sequence[Piece]) -> dict[Hashable, Any]:
    """The global attributes that all the files have alike, and the form of the first table."""
    return {
        key: value
        for key, value in pieces[0].file_attrs.items()
        if key == FORM or all(str(value) == str(piece.file_attrs.get(key)) for piece in pieces[1:])
    }


def made_alike(pieces: Sequence[Piece]) -> list[Piece]:
    """The pieces with the same coordinates, and one that says the most of itself first."""
    if len(pieces) == 1:
        return list(pieces)
    _refuse_other_parameters(pieces)
    kinds = [periods.statistic(piece.data, piece.roles) for piece in pieces]
    best = max(range(len(pieces)), key=lambda k: (kinds[k] is not None, pieces[k].roles.member is not None))
    first = pieces[best]
    for piece, kind in zip(pieces, kinds, strict=True):
        _refuse_other_quantity(first, piece)
        if kind not in (None, kinds[best]):
            raise InputError(
                f"{first.path} has {periods.show_length(kinds[best], None)}, and {piece.path} "
                f"{periods.show_length(kind, None)}. Leave one of them out."
            )
    alike = _with_signed_members(list(pieces))
    if numbered := next((piece for piece in alike if piece.roles.member), None):
        alike = [piece if piece.roles.member else _as_control(piece, numbered) for piece in alike]
    alike.insert(0, alike.pop(best))
    alike = _with_stated_valid(_with_one_unit(_with_site_labels(alike)))
    return [_with_bounds_of(first, piece) for piece in alike]


def _refuse_other_quantity(first: Piece, piece: Piece) -> None:
    """Raise for other units, or for another target of a hub."""
    ours, theirs = first.data.attrs.get("units"), piece.data.attrs.get("units")
    check_units(ours, theirs, f"file {first.path}", f"file {piece.path}")
    targets = [each.data[TARGET] for each in (first, piece) if TARGET in each.data.coords]
    if len(found := list(dict.fromkeys(str(each.item()) for each in targets if not each.ndim))) > 1:
        problem = f"{first.path} has the target {found[0]!r}, and {piece.path} {found[1]!r}."
        raise ask_for_choice(problem, {TARGET: found[0]})


def _refuse_other_parameters(pieces: Sequence[Piece]) -> None:
    """All GRIB parameters without a name are called "unknown"."""
    paths = {piece.file_attrs[CODES]: piece.path for piece in pieces if CODES in piece.file_attrs}
    if len(paths) < 2:
        return
    codes = [json.loads(each) for each in paths]
    telling = [key for key in codes[0] if any(codes[0][key] != each.get(key) for each in codes)]
    found = [{key: each.get(key) for key in telling} for each in codes]
    files = labels.show_labels(dict.fromkeys(paths.values()))
    problem = f"Different parameters in {files} have no name: {labels.show_labels(found, 10)}."
    raise ask_for_choice(problem, found[0])


def _with_signed_members(pieces: list[Piece]) -> list[Piece]:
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
            piece = piece.with_coords({"number": (own.dims, start - own.values, own.attrs)})
        signed.append(piece)
    return signed


def _with_one_unit(pieces: list[Piece]) -> list[Piece]:
    """One run's table does not show if its lead is a month, 30 days or business days. Several together do."""
    units = [piece.roles.lead and times.lead_numbers(piece.data[piece.roles.lead])[1] for piece in pieces]
    found = [unit for unit in ("months", times.BUSINESS_DAYS, "seconds") if unit in units]
    if found and "months" not in found and (counted := _in_business_days(pieces)):
        return counted
    if len(found) < 2:
        return pieces
    for wanted in found:
        converted = []
        for piece, unit in zip(pieces, units, strict=True):
            data = piece.data if unit == wanted else times.with_leads_in(piece.data, piece.roles, wanted)
            if data is not None:
                converted.append(replace(piece, data=data))
        if len(converted) == len(pieces):
            return converted
    first, second = (pieces[units.index(unit)].path for unit in found[:2])
    raise InputError(f"The leads of {first} are {found[0]}, and those of {second} are not. Read them apart.")


def _in_business_days(pieces: list[Piece]) -> list[Piece] | None:
    """Tables of one run each, if their dates show together that they count business days."""
    issue, valid = [], []
    for piece in pieces:
        form = piece.file_attrs.get(FORM)
        if form is None or piece.roles.lead is None or Form.from_text(form).title_of(LEAD):
            return None
        line = times.timeline(piece.data, piece.roles)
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
        replace(piece, data=times.with_business_leads(piece.data, piece.roles, leads))
        for piece, leads in zip(pieces, by_piece, strict=True)
    ]


def _with_site_labels(pieces: list[Piece]) -> list[Piece]:
    """Where files differ in the sites along a dimension without labels, their identifiers label it."""
    for dim in pieces[0].data.dims:
        name = labels.shared_identifier(dim, *(piece.data for piece in pieces))
        if name is None or any(dim in piece.data.coords for piece in pieces):
            continue
        ids = [labels.unpadded(piece.data[name]) for piece in pieces]
        if not all(np.array_equal(ids[0], own) for own in ids):
            pieces = [piece.with_coords({dim: own}) for piece, own in zip(pieces, ids, strict=True)]
    return pieces


def _with_stated_valid(pieces: list[Piece]) -> list[Piece]:
    """If one piece's valid times are stated, as across a clock change, those of all are."""
    stated = [piece.roles.valid for piece in pieces if times.has_stated_valid(piece.data, piece.roles)]
    if not stated:
        return pieces
    result = []
    for piece in pieces:
        line = times.timeline(piece.data, piece.roles)
        assert line.valid is not None
        valid = (line.valid.dims, times.to_dates(line.valid.values, line.calendar))
        lead = piece.data[piece.roles.lead].assign_attrs(times.STATED_VALID).variable
        result.append(piece.with_coords({stated[0]: valid, piece.roles.lead: lead}))
    return result


def _as_control(piece: Piece, numbered: Piece) -> Piece:
    """A run without a member number, beside others that have one."""
    member, attrs = numbered.roles.member, piece.data.attrs
    if "GRIB_derivedForecast" in attrs or attrs.get("GRIB_dataType") in ("em", "es"):
        problem = f"{piece.path} holds a mean or spread of the members in {numbered.path}."
        raise InputError(f"{problem} Leave it out.")
    if member not in numbered.data.coords or numbered.data[member].dtype.kind not in "iuf":
        return piece
    if "GRIB_paramId" not in attrs:
        note(f"{piece.path} has no {member!r}, unlike {numbered.path}. It is taken as the control, member 0.")
    return piece.with_coords({member: ((), 0, numbered.data[member].attrs)})


def _with_bounds_of(first: Piece, piece: Piece) -> Piece:
    """Where only some files have bounds for their times, as all but lead 0 may, the others' are unknown."""
    for name in first.data.coords:
        names = cell_bounds.vertices(first.data, name)
        if names and name in piece.data.coords and not cell_bounds.vertices(piece.data, name):
            own = piece.data[name].variable.to_base_variable()
            piece = piece.with_coords(dict.fromkeys(names, xr.Variable(own.dims, own.where(False).values)))
            piece = piece.with_coords({name: (own.dims, own.values, first.data[name].attrs)})
    return piece
