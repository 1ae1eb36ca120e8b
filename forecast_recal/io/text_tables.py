"""A CSV file's cells. pandas parses them, after the checks that it would not make."""

import csv
import gzip
import re
import zlib
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError
from forecast_recal.io import cells, headers
from forecast_recal.io.headers import Header, Marks
from forecast_recal.io.spelling import Spelling
from forecast_recal.io.table_files import TOO_LARGE, Table

_BLOCK_CHARACTERS = 2**20
_SAMPLED_ROWS = 200  # that show which columns hold plain numbers
_MOST_LABELS = 100  # Among those, fewer different whole numbers may as well be identifiers.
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
    samples = {place: set(sample[place]) for place in sample if not is_label(header.cells[place])}
    stated = spelling.decimal or ("." if table.has_decimal_point else None)
    decimal, numeric = _columns_of_numbers(samples, stated)
    try:
        frame = body.parse(numeric, decimal)
    except ValueError:  # A later cell is no plain number. If its column is used, `cells.numbers` judges it.
        frame = body.parse()
    frame.columns = [header.cells[place].strip() for place in frame]
    return replace(table, frame=frame, decimal=decimal)


@dataclass(frozen=True)
class _Text:
    """A file that is read several times, and never held whole."""

    path: Path
    encoding: str | None
    is_spaced: bool = False

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        with opener(self.path, "rt", encoding=self.encoding or "utf-8-sig") as file:
            yield StringIO("".join(map(headers.with_tabs, file))) if self.is_spaced else file

    def head(self) -> list[str]:
        with self.open() as file:
            return list(islice(file, headers.MOST_TITLE_ROWS))

    def check(self) -> None:
        """Raise unless all of it is text, within the limit."""
        path, size = self.path, 0
        try:
            with self.open() as file:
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
    lines: Any  # on which each of the others ends

    @classmethod
    def of(cls, text: _Text, header: Header) -> "_Body":
        """Refuses a row with too few or too many cells, which pandas would fill up or cut in silence."""
        titles = header.cells
        skipped: list[int] = []
        lines = array("l")
        width, first_title = len(titles), titles[0]
        with text.open() as file:
            # A quote that is never closed would swallow the rows after it. It takes this last line too.
            rest = chain(islice(file, header.line, None), [_END + header.separator * width])
            reader = csv.reader(rest, delimiter=header.separator, skipinitialspace=True)
            try:
                for row in reader:
                    is_plain = len(row) == width and "$" < row[0] != first_title  # Blanks and # sort before.
                    if not is_plain:
                        if row[:1] == [_END]:
                            break
                        if row and _END in row[-1]:
                            raise csv.Error("the cell never ends")
                        if _is_filler(row, titles, is_spaced=text.is_spaced):
                            skipped.append(len(lines))
                        else:
                            _check_width(row, header, f"{text.path}, line {header.line + reader.line_num}")
                    lines.append(reader.line_num)
                else:
                    lines.pop()
                    raise csv.Error("the cell never ends")
            except csv.Error as error:
                line = header.line + max(lines, default=0) + 1
                raise InputError(f"{text.path}, line {line}: {error}. Is a quote open?") from None
        return cls(text, header, skipped, header.line + np.delete(np.array(lines, int), skipped))

    def parse(self, numeric: Any = (), decimal: str = ".", most_rows: int | None = None) -> Any:
        """The columns that have a title, by their place. Those in `numeric` are read as floats."""
        places = [place for place, title in enumerate(self.header.cells) if title.strip()]
        if not len(self.lines):
            return pd.DataFrame(columns=places)
        with self.text.open() as file:
            for _ in range(self.header.line):
                file.readline()
            frame = pd.read_csv(
                file,
                sep=self.header.separator,
                header=None,
                usecols=places,
                skiprows=self.skipped,
                skip_blank_lines=False,
                skipinitialspace=True,
                nrows=most_rows,
                dtype={place: float if place in numeric else object for place in places},
                decimal=decimal,
                keep_default_na=False,
                na_values=dict.fromkeys(numeric, _SPELLED_MISSING),
            )
        for place in set(places).difference(numeric):  # As "category", pandas would read 007 as 7.
            codes, found = pd.factorize(frame[place].to_numpy())
            frame[place] = pd.Categorical.from_codes(codes, pd.Index(found, dtype=object), validate=False)
        frame.index = self.lines[:most_rows]
        return frame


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
