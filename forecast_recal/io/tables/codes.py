"""Rows as codes of their distinct values, so that the work on a value is done once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_USUAL_LABELS = 1024  # Without a hint, pandas makes a hash table too large for the processor's cache.


class Coded(NamedTuple):
    """A column whose rows hold `found[codes]`. Each of `found` is in some row, and no two are equal."""

    codes: NDArray[np.intp]
    found: NDArray[Any]

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Coded":
        """With the distinct values in the order in which they first come."""
        codes, found = pd.factorize(values, use_na_sentinel=False, size_hint=_USUAL_LABELS)
        return cls(codes, np.asarray(found))

    @classmethod
    def merged(cls, codes: NDArray[np.intp], values: NDArray[Any]) -> "Coded":
        """The column `values[codes]`, where some of the values may be equal."""
        own = cls.of(values)
        return cls(codes if len(own.found) == len(values) else own.codes[codes], own.found)

    def by_row(self) -> NDArray[Any]:
        return self.found[self.codes]


def combinations(columns: Sequence[NDArray[Any]]) -> Coded:
    """The distinct combinations of some columns' values. Each is given as the first row that has it."""
    starts_run = np.zeros(len(columns[0]), bool)  # Most tables are in order, so rows are like the one before.
    starts_run[0] = True
    for column in columns:
        starts_run[1:] |= column[1:] != column[:-1]
    starts = np.flatnonzero(starts_run)

    codes = Coded.of(columns[0][starts]).codes
    for column in columns[1:]:
        own = Coded.of(column[starts])
        codes = Coded.of(codes * len(own.found) + own.codes).codes
    highest = np.maximum.accumulate(codes)
    first_runs = np.searchsorted(highest, np.arange(highest[-1] + 1))
    run_lengths = np.diff(starts, append=len(starts_run))
    return Coded(np.repeat(codes, run_lengths), starts[first_runs])
