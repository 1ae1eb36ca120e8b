"""A table's cells under their titles, and its columns as numbers or labels.

What could be read two ways is refused, with the line and the title of the cell.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError, Phrase
from forecast_recal.io.read_options import SHOWN_CHARACTERS, ReadOptions
from forecast_recal.io.tables import cells
from forecast_recal.io.tables.cells import Coded
from forecast_recal.io.tables.columns import Column, column

TOO_LARGE = "Split the table, or convert it to NetCDF or Zarr."

_LABEL_KINDS = (
    (re.compile(r"0|-?[1-9]\d{0,17}"), int),
    (re.compile(r"-?(0|[1-9]\d{0,5})(\.\d+)?"), float),
    (re.compile(r"(0|-?[1-9]\d{0,17})(\.0)?"), lambda cell: int(cell.removesuffix(".0"))),  # once a float
)


@dataclass(frozen=True)
class Table:
    """A file's cells, and how to read them.

    The frame's index holds the line numbers, for messages. If it has several files, their names too.
    """

    frame: Any
    path: Path
    options: ReadOptions
    separator: str | None = None  # None unless it was a text file
    parsed_decimal: str | None = None  # the mark with which some of that file's columns became floats
    notes: tuple[str, ...] = ()  # that file's title rows and comments
    partitions: tuple[str, ...] = ()  # the titles of the columns that come from the names of its folders

    @cached_property
    def columns(self) -> list[Column]:
        return [column(title, self.options.dims) for title in self.frame]

    @property
    def titles(self) -> dict[str, str]:
        """Each column's title, by its name."""
        return {each.name: each.title for each in self.columns}

    def having(self, *roles: str) -> list[Column]:
        """The columns with any of the roles."""
        return [each for each in self.columns if each.role in roles]

    def with_options(self, **changes: Any) -> "Table":
        return replace(self, options=replace(self.options, **changes))

    @property
    def has_decimal_point(self) -> bool:
        """Whether the separator shows it: spreadsheets that write a decimal comma use neither."""
        return self.separator in (",", " ")

    def combinations(self, titles: Iterable[str]) -> Coded:
        """Those of the text in some columns, as `cells.combinations` gives them."""
        return cells.combinations([cells.distinct_text(self.frame[each]) for each in titles], len(self.frame))

    def labels(self, title: str) -> Coded:
        """Identifiers: numbers if each is written as a plain number, so that 007 stays text."""
        column = self.frame[title]
        codes, found = cells.distinct_text(column)
        problem = "is empty, but every row needs a label here. Fill it in."
        self.refuse_any(title, found == "", problem, codes=codes)
        if not cells.is_text(column):
            values = column.to_numpy()
            return Coded.of(cells.as_integers_if_whole(values) if self.separator else values)
        for pattern, kind in _LABEL_KINDS:
            if self.separator and all(map(pattern.fullmatch, found)):
                converted = np.array([kind(cell) for cell in found])
                if len(set(converted)) == len(found):
                    return Coded(codes, converted)
        return Coded(codes, found)

    def numbers_in(self, title: str) -> NDArray[np.float64]:
        return self.numbers([title])[title]

    def numbers(self, titles: Sequence[str]) -> dict[str, NDArray[np.float64]]:
        """Columns as float64. They share one decimal mark: the option's, or the only one that fits all."""
        written = [title for title in titles if cells.is_text(self.frame[title])]
        found = {title: self._typed_numbers(title) for title in titles if title not in written}
        decimal = self.options.decimal
        if written and decimal is None and any(map(cells.has_fractions, found.values())):
            decimal = self.parsed_decimal
        return found | self._written_numbers(written, [decimal] if decimal else cells.DECIMAL_MARKS)

    def _typed_numbers(self, title: str) -> NDArray[np.float64]:
        values: NDArray[np.float64] = self.frame[title].to_numpy(float, na_value=np.nan)
        if self.separator:
            self.refuse_any(title, np.isinf(values), "is not a finite number. Leave a missing value empty.")
        return values

    def _written_numbers(self, titles: Sequence[str], marks: Sequence[str]) -> dict[str, NDArray[np.float64]]:
        """Columns of text, read with the one of the decimal `marks` that they all allow."""
        texts = {title: cells.distinct_text(self.frame[title], cells.as_number) for title in titles}
        readings = {}
        for title, (codes, found) in texts.items():
            readings[title] = {mark: cells.parsed(found, mark) for mark in marks}
            is_wrong = {mark: np.isnan(readings[title][mark]) & (found != "") for mark in marks}
            best = min(marks, key=lambda mark: is_wrong[mark].sum())
            problem = f"is not a finite number with the decimal mark {best!r}. Leave a missing value empty."
            self.refuse_any(title, is_wrong[best], problem, codes=codes)
            marks = [mark for mark in marks if not is_wrong[mark].any()]
        if len(marks) > 1:
            doubtful = set("," if self.has_decimal_point else cells.DECIMAL_MARKS)
            problem = "has a decimal or a thousands mark. Give the decimal one with "
            for title, (codes, found) in texts.items():
                is_unclear = [not doubtful.isdisjoint(cell) for cell in found]
                self.refuse_any(title, is_unclear, problem, Argument.named("decimal"), ".", codes=codes)
        return {title: readings[title][marks[0]][codes] for title, (codes, _) in texts.items()}

    def refuse_any(self, title: str, wrong: Any, *problem: Phrase, codes: Any = slice(None)) -> None:
        """Raise for the first cell of a column that `wrong` marks, if there is one.

        It marks the rows, or else the distinct cells, to which the rows' `codes` point.
        """
        if not np.any(wrong):
            return
        row, cell = next(iter(self.frame[title][np.asarray(wrong, bool)[codes]].items()))
        path, line = row if isinstance(row, tuple) else (self.path, row)
        place = f"{'line' if self.separator else 'row'} {line}, column {title!r}"
        raise InputError(f"{path}, {place}: {str(cell)[:SHOWN_CHARACTERS]!r} ", *problem)

    def show_rows(self, first: int, second: int) -> str:
        """Where the rows at two positions are."""
        ours, theirs = self.frame.index[[first, second]]
        if isinstance(ours, tuple):
            return f"{ours[0]}, line {ours[1]}, and {theirs[0]}, line {theirs[1]}"
        return f"{self.path}, lines {ours} and {theirs}"


def refuse_large(cell_count: int, path: Path) -> None:
    limits.refuse_above(cell_count, limits.TABLE_CELLS, f"cells in {path}", TOO_LARGE)
