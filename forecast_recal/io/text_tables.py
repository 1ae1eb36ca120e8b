"""A CSV file's cells. pandas parses them, after the checks that it would not make."""

import csv
import gzip
import re
import string
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError
from forecast_recal.io import cells, headers
from forecast_recal.io.headers import Header, Marks
from forecast_recal.io.spelling import Spelling
from forecast_recal.io.table_files import TOO_LARGE, Table

_UTF_8 = "utf-8-sig"  # with or without the mark that Windows puts first
_BLOCK_CHARACTERS = 2**20
_SAMPLED_ROWS = 120  # that show which columns hold plain numbers
_MOST_LABELS = 40  # Among those, fewer different whole numbers may as well be identifiers.
_END = "\uffff"  # Not a character, so not in any text.
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(MARK\d+)?([eE][+-]?\d+)?"  # An identifier may start with zeros.
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_SPELLED_MISSING = sorted({"NaN", *cells.MISSING, *map(str.upper, cells.MISSING)})


def read_csv(path: Path, marks: Marks, is_label: Callable[[str], bool], spelling: Spelling) -> Table:
    """A text table, whose header has a title that one of the `marks` knows.

    Columns of plain numbers come as floats, unless their title `is_label`. All others come as categories.
    """
    text = _Text(path, spelling.encoding)
    text.check()
    text = replace(text, is_spaced=headers.is_spaced(text.head(), marks))
    header = headers.find_header(text.head(), marks, path)
    body = _Body.of(text, header)
    table = Table(None, path, " " if text.is_spaced else header.separator)

    sample = body.parse(most_rows=_SAMPLED_ROWS)
    samples = {place: set(own.tolist()) for place, own in sample.items() if not is_label(header.cells[place])}
    stated = spelling.decimal or ("." if table.has_decimal_point else None)
    decimal, numeric = _columns_of_numbers(samples, stated)
    try:
        columns = body.parse(numeric, decimal)
    except InputError:
        raise
    except ValueError:  # A later cell is no plain number. If its column is used, `cells.numbers` judges it.
        columns = body.parse()
    frame = pd.DataFrame({place: _typed(own) for place, own in columns.items()}, body.lines, copy=False)
    frame.columns = [header.cells[place].strip() for place in columns]
    return replace(table, frame=frame, decimal=decimal)


@dataclass(frozen=True)
class _Text:
    """A file that is read several times, and never held whole."""

    path: Path
    encoding: str | None
    is_spaced: bool = False

    @property
    def _is_compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @contextmanager
    def open(self) -> Iterator[Iterator[str]]:
        """Its lines."""
        with self._file() as file:
            yield map(headers.with_tabs, file) if self.is_spaced else file

    def _file(self) -> IO[str]:
        opener: Any = gzip.open if self._is_compressed else open
        return cast(IO[str], opener(self.path, "rt", encoding=self.encoding or _UTF_8))

    def for_pandas(self) -> dict[str, Any]:
        """The arguments that name it to `pandas.read_csv`."""
        if self.is_spaced:
            with self.open() as lines:
                return {"filepath_or_buffer": StringIO("".join(lines))}
        compression = "gzip" if self._is_compressed else None
        return {
            "filepath_or_buffer": self.path,
            "compression": compression,
            "encoding": self.encoding or _UTF_8,
        }

    def head(self) -> list[str]:
        with self.open() as file:
            return list(islice(file, headers.MOST_TITLE_ROWS))

    def check(self) -> None:
        """Raise unless all of it is text, within the limit."""
        path, size = self.path, 0
        try:
            with self._file() as file:
                while block := file.read(_BLOCK_CHARACTERS):
                    size += len(block)
                    limits.refuse_above(
                        size, limits.CSV_CHARACTERS, f"or more characters in {path}", TOO_LARGE
                    )
                    if "\0" in block:  # pandas would end a cell there.
                        raise UnicodeError
        except UnicodeError:
            raise InputError(
                f"{path} is not {self.encoding or 'UTF-8'} text. Save it again as 'CSV UTF-8', or name its "
                "encoding, such as cp1252 or utf-16, with ",
                Argument.named("encoding"),
                ".",
            ) from None
        except LookupError:
            raise InputError(
                f"encoding is {self.encoding!r}. It must be a name such as cp1252 or utf-16."
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(f"{path} is cut short or damaged. Fetch it again.") from None


@dataclass(frozen=True)
class _Body:
    """The rows under the header."""

    text: _Text
    header: Header
    skipped: list[int]  # the rows that are empty, a comment, or the header again
    lines: NDArray[np.intp]  # on which each of the others ends
    widest: int  # the most cells in a row

    @classmethod
    def of(cls, text: _Text, header: Header) -> "_Body":
        """Refuses a row with too few or too many cells, which pandas would fill up or cut in silence."""
        separator, titles = header.separator, header.cells
        separators, widest = len(titles) - 1, len(titles)
        suspect = {"#", separator, titles[0][:1], *string.whitespace, "\xa0"}  # what a filler may begin with
        skipped: list[int] = []
        continued: list[int] = []  # the lines that end inside a quoted cell
        number = header.line
        with text.open() as file:
            lines = enumerate(islice(file, header.line, None), start=header.line + 1)
            for number, line in lines:
                is_whole = line.count(separator) == separators and '"' not in line
                if is_whole and line[0] not in suspect:
                    continue
                row, last = _row(line, lines, header, f"{text.path}, line {number}")
                if _is_filler(row, titles, is_spaced=text.is_spaced):
                    skipped.append(number - len(continued) - header.line - 1)
                else:
                    _check_width(row, header, f"{text.path}, line {number + last}")
                    widest = max(widest, len(row))
                continued += range(number, number + last)
        final = max([number, *(line + 1 for line in continued[-1:])])
        ends = np.delete(np.arange(final + 1), continued)[header.line + 1 :]
        return cls(text, header, skipped, np.delete(ends, skipped), widest)

    def parse(
        self, numeric: Sequence[int] = (), decimal: str = ".", most_rows: int | None = None
    ) -> dict[int, Any]:
        """The columns that have a title, by their place. Those in `numeric` are read as floats."""
        titled = [place for place, title in enumerate(self.header.cells) if title.strip()]
        if not len(self.lines):
            return dict.fromkeys(titled, np.empty(0))
        above = self.header.line
        skipped = [*range(above), *np.add(self.skipped, above)]
        kinds = dict.fromkeys(range(self.widest), str) | dict.fromkeys(numeric, float)
        frame = pd.read_csv(
            **self.text.for_pandas(),
            sep=self.header.separator,
            header=None,
            names=range(self.widest),
            skiprows=skipped if self.skipped else above,  # Given a count, pandas reads on several threads.
            skip_blank_lines=False,
            skipinitialspace=True,
            nrows=most_rows,
            dtype=kinds,
            decimal=decimal,
            keep_default_na=False,
            na_values=dict.fromkeys(numeric, _SPELLED_MISSING),
        )
        if len(frame) != len(self.lines[:most_rows]):
            raise InputError(f"{self.text.path} has an open quote above its header. Remove those lines.")
        return {place: frame[place].array for place in titled}


def _typed(column: Any) -> Any:
    """Text as categories. Asked for those, pandas would read 007 as 7."""
    if column.dtype.kind == "f":
        return column
    codes, found = pd.factorize(column)
    return pd.Categorical.from_codes(codes, pd.Index(found, dtype=object), validate=False)


def _row(line: str, rest: Iterator[tuple[int, str]], header: Header, place: str) -> tuple[list[str], int]:
    """The cells of the row that begins with a line, and how many of the `rest` its quoted cells take."""
    following = chain([line], (text for _, text in rest), [_END])
    reader = csv.reader(following, delimiter=header.separator, skipinitialspace=True)
    try:
        row = next(reader)
    except csv.Error as error:
        raise InputError(f"{place}: {error}. Is a quote open?") from None
    if row and row[-1].endswith(_END):
        raise InputError(f"{place}: a cell never ends. Is a quote open?")
    return row, reader.line_num - 1


def _is_filler(row: list[str], titles: list[str], *, is_spaced: bool) -> bool:
    if not "".join(row).strip() or row == titles:
        return True
    return row[0].startswith("#") and (is_spaced or len(row) < len(titles))


def _check_width(row: list[str], header: Header, place: str) -> None:
    titles, separator = header.cells, header.separator
    if "".join(titles[len(row) :] + row[len(titles) :]).strip():
        raise InputError(
            f"{place} has {len(row)} cells and the header {len(titles)}: "
            f"{separator.join(row)[:60]!r}. Mend or remove it; quote cells that hold {separator!r}."
        )


def _columns_of_numbers(samples: dict[int, set[str]], stated: str | None) -> tuple[str, list[int]]:
    """The decimal mark, and the columns whose sampled cells can be nothing but numbers that have it."""
    for mark in stated or ".,":
        found = [place for place, own in samples.items() if _are_numbers(own, mark, is_stated=bool(stated))]
        if found:
            return mark, found
    return ".", []


def _are_numbers(sample: set[str], mark: str, *, is_stated: bool) -> bool:
    given = sample.difference(_SPELLED_MISSING)
    plain = re.compile(_PLAIN_NUMBER.replace("MARK", re.escape(mark)))
    if not all(map(plain.fullmatch, given)):
        return False
    if is_stated:
        return len(given) > _MOST_LABELS or mark in "".join(given)
    return any(mark in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in given)
