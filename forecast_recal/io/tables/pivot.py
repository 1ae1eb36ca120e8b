"""The array that a table's rows span."""

import unicodedata
from collections.abc import Hashable, Mapping
from math import prod
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import InputError
from forecast_recal.io.tables import columns
from forecast_recal.io.tables.cells import Coded
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled import labels

_MOST_PLACES_PER_ROW = 8  # Beyond that, only the places that are taken get a number.


class Pivot:
    """The dimensions that a table's rows span, and each row's place along them."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.codes: dict[str, NDArray[np.intp]] = {}
        self.coords: dict[Hashable, xr.Variable] = {}
        self._places = np.zeros(len(table.frame), np.intp)  # Rows in the same place have the same number.
        self._bound = 1  # All those numbers are less.

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {dim: self.coords[dim].size for dim in self.codes}

    def add(self, dim: str, column: Coded, attrs: Mapping[Any, str] | None = None) -> None:
        """Add a dimension, with the column's values in ascending order."""
        ranks, ascending = pd.factorize(column.found, sort=True)
        self.codes[dim] = ranks[column.codes]
        self.coords[dim] = xr.Variable(dim, np.asarray(ascending), attrs)
        self._places, self._bound = self._split_by(column)

    def adopt(self, other: "Pivot", rows: NDArray[np.intp]) -> None:
        """Take the dimensions and coordinates of another pivot, in which `rows` stand for these rows."""
        for dim, codes in other.codes.items():
            self.codes[dim] = codes[rows]
            self._places, self._bound = self._split_by(Coded(self.codes[dim], other.coords[dim].values))
        self.coords |= other.coords

    def places(self, more: Coded | None = None) -> int:
        """How many places the rows take, if one `more` column were a dimension too."""
        numbers, bound = (self._places, self._bound) if more is None else self._split_by(more)
        is_taken = np.zeros(bound, bool)
        is_taken[numbers] = True
        return int(np.count_nonzero(is_taken))

    def _split_by(self, column: Coded) -> tuple[NDArray[np.intp], int]:
        """The numbers of the places and their bound, with one more dimension."""
        numbers = self._places * len(column.found) + column.codes
        bound = self._bound * len(column.found)
        if bound <= _MOST_PLACES_PER_ROW * len(numbers):
            return numbers, bound
        numbers, taken = Coded.of(numbers)
        return numbers, len(taken)

    def refuse_twins(self, title: str, column: Coded) -> None:
        """Raise for labels such as "North" and "north." that never meet: they are one series, split."""
        codes, found = column
        if found.dtype != object:
            return
        simple = [columns.simplify(unicodedata.normalize("NFKC", str(label))) or label for label in found]
        kinds, spellings = Coded.of(np.array(simple, object))
        if len(spellings) == len(found) or self.places(Coded(kinds[codes], spellings)) < self.places(column):
            return
        twins = np.flatnonzero(kinds == np.bincount(kinds).argmax())
        by_frequency = twins[np.argsort(np.bincount(codes)[twins], kind="stable")]
        rare, usual = by_frequency[0], by_frequency[-1]
        problem = f"is spelled {found[usual]!r} in other rows. Use one spelling, or clearly different names."
        self.table.refuse_any(title, codes == rare, problem)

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
        if self.places() < len(values):
            wrong = _differ(dense[index], values) if repeats else pd.Index(self._places).duplicated()
            if wrong.any():
                self._refuse_duplicate(int(np.argmax(wrong)), against_last=repeats)
        return xr.DataArray(dense, self.coords, [*self.codes, "_columns"][: dense.ndim])

    def _refuse_duplicate(self, row: int, *, against_last: bool) -> NoReturn:
        """Name a row, and the first or the last in its place."""
        same_place = np.flatnonzero(self._places == self._places[row])
        other = same_place[-1] if against_last else same_place[0]
        place = labels.show_place(self.coords, {dim: codes[row] for dim, codes in self.codes.items()})
        raise InputError(
            f"{self.table.show_rows(*sorted([row, int(other)]))}: duplicate rows for "
            f"{place}. If columns of series tell them apart, end their titles in _id, as in "
            "series_id. Title a column of members member, and one of leads lead. Otherwise remove one row. "
            "Local times need their UTC offset where the clocks go back."
        )


def _differ(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((ours != theirs) & ~(pd.isna(ours) & pd.isna(theirs)))
