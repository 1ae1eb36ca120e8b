"""The array that a table's rows span."""

import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.cases import labels
from forecast_recal.errors import InputError
from forecast_recal.io import cells, columns
from forecast_recal.io.columns import Column
from forecast_recal.io.table_files import Table

_ROW_NUMBERS = ("id", "row_id", "record_id")
_LARGEST_PLACE = 2**31  # Larger ones are numbered anew, so that the next product cannot overflow.
_LEAST_SPLIT = 1.5  # A column tells series apart if it multiplies the places by this,
_FULL_SPLIT = 0.75  # and one of numbers if also by this share of its different values.


class Grid:
    """The dimensions that a table's rows span, and each row's place along them."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.codes: dict[str, NDArray[np.intp]] = {}
        self.coords: dict[Hashable, xr.Variable] = {}

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {dim: self.coords[dim].size for dim in self.codes}

    def add(self, dim: str, values: NDArray[Any], attrs: Mapping[str, str] | None = None) -> None:
        self.codes[dim], found = pd.factorize(values, sort=True)
        self.coords[dim] = xr.Variable(dim, np.asarray(found), attrs)

    def repeated(self) -> NDArray[np.bool_]:
        """The rows whose place an earlier row has."""
        return np.asarray(pd.Index(self._place_numbers()).duplicated())

    def places(self, *more: NDArray[Any]) -> int:
        """How many places the rows take, if `more` columns were dimensions too."""
        numbers = self._place_numbers(*(pd.factorize(values)[0] for values in more))
        ordered = np.sort(numbers, kind="stable")  # This kind is quick on rows that are in order.
        return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))

    def _place_numbers(self, *more: NDArray[np.intp]) -> NDArray[np.int64]:
        """One number for each row, which it shares with those in the same place."""
        numbers = np.zeros(len(self.table.frame), np.int64)
        for codes in (*self.codes.values(), *more):
            if numbers.max() >= _LARGEST_PLACE:
                numbers = pd.factorize(numbers)[0]
            numbers *= codes.max() + 1
            numbers += codes
        return numbers

    def refuse_twins(self, title: str, values: NDArray[Any]) -> None:
        """Raise for labels such as "North" and "north." that never meet: they are one series, split."""
        if values.dtype != object:
            return
        codes, found = pd.factorize(values)
        simple = [columns.simplify(unicodedata.normalize("NFKC", label)) or label for label in found]
        kinds = pd.factorize(np.array(simple, object))[0]
        if kinds.max() + 1 < len(found) and self.places(kinds[codes]) == self.places(codes):
            twins = np.flatnonzero(kinds == np.bincount(kinds).argmax())
            rare, *_, usual = twins[np.argsort(np.bincount(codes)[twins], kind="stable")]
            problem = (
                f"is spelled {found[usual]!r} in other rows. Use one spelling, or clearly different names."
            )
            self.table.refuse(title, codes == rare, problem)

    def describe(self, name: str, values: NDArray[Any], dims: list[str]) -> bool:
        """Add a coordinate along `dims`, if they determine its values."""
        index = tuple(self.codes[dim] for dim in dims)
        dense = np.zeros([self.sizes[dim] for dim in dims], values.dtype)
        if values.dtype.kind in "mM":
            dense[...] = np.array("NaT", values.dtype)
        dense[index] = values if dims else values[0]
        if determined := not _differ(dense[index], values).any():
            self.coords[name] = xr.Variable(dims, dense)
        return determined

    def spread(self, values: NDArray[Any], repeats: bool) -> xr.DataArray:
        """The rows' values as an array. With `repeats`, rows may share a place if they agree."""
        shape = (*self.sizes.values(), *values.shape[1:])
        limits.refuse_above(prod(shape), limits.TABLE_CELLS, "cells", "Split the table.")
        dense = np.full(shape, "" if values.dtype == object else np.nan, values.dtype)
        index = tuple(self.codes.values())
        dense[index] = values
        if self.places() == len(values):
            return self._labelled(dense)
        wrong = _differ(dense[index], values) if repeats else self.repeated()
        if wrong.any():
            row = int(np.argmax(wrong))
            same = np.flatnonzero(np.all([codes == codes[row] for codes in index], axis=0))
            first, second = sorted({row, int(same[-1 if repeats else 0])})
            place = (f"{d}={labels.show_label(self.coords[d].values[c[row]])}" for d, c in self.codes.items())
            lines = self.table.frame.index
            raise InputError(
                f"{self.table.path}, lines {lines[first]} and {lines[second]}: duplicate rows for "
                f"{', '.join(place)}. Remove one, or name the column that tells them apart series_id, member "
                "or lead. Local times need their UTC offset where the clocks go back."
            )
        return self._labelled(dense)

    def _labelled(self, dense: NDArray[Any]) -> xr.DataArray:
        return xr.DataArray(dense, self.coords, [*self.codes, "_columns"][: dense.ndim])


def _differ(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((ours != theirs) & ~(pd.isna(ours) & pd.isna(theirs)))


def add_series(grid: Grid, candidates: Sequence[Column], measured: Sequence[Column]) -> None:
    """Make dimensions of the columns that tell series apart, and coordinates of those that describe them.

    A column whose title does not say so must show it, by splitting the rows into series that run side by
    side. Otherwise a remark or a flag could hide duplicate rows. `measured` columns are the last resort.
    """
    series: list[str] = []
    rows, places = len(grid.table.frame), grid.places()
    for each in [*sorted(candidates, key=lambda each: not columns.is_series(each)), *measured]:
        named = columns.is_series(each) and each.name != "year"
        if each in measured and places == rows:
            break
        if (values := _series_labels(grid.table, each, needed=named and places < rows)) is None:
            continue
        count = len(pd.unique(values))
        is_constant = count == 1 and not named
        if is_constant and labels.is_place(each.name):  # that of a single station
            grid.describe(each.name, values, series[:1])
        if is_constant or any(grid.describe(each.name, values, [dim]) for dim in series):
            continue
        if named:
            wanted = count < rows or each.name not in _ROW_NUMBERS or max(grid.sizes.values(), default=1) == 1
        else:
            least = max(_LEAST_SPLIT, _FULL_SPLIT * count) if each in measured else _LEAST_SPLIT
            wanted = places < rows and grid.places(values) >= least * places
        if wanted:
            grid.refuse_twins(each.title, values)
            grid.add(each.name, values)
            series.append(each.name)
            places = grid.places()


def _series_labels(table: Table, each: Column, *, needed: bool) -> NDArray[Any] | None:
    """A column's labels; None if some are empty and the rows can do without them."""
    column = table.frame[each.title]
    if not needed and cells.is_empty(column).any():
        return None
    if labels.is_place(each.name) and cells.is_numeric(column):
        return cells.numbers(table, [each.title], None if table.separator == ";" else ".")[each.title]
    return cells.labels(table, each.title)
