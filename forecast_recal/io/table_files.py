"""The cells of a CSV or Parquet file or a DataFrame, under their header."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from forecast_recal import limits
from forecast_recal.cases.labels import show_labels
from forecast_recal.errors import InputError
from forecast_recal.io.sources import require

_SEPARATORS = ",;\t|"
_COMMENT = re.compile(r"# *\w")  # A lone # may title the row numbers.
# A comment's sign stays with its first word, a date with its time, and a title with its units.
_SPACED_CELL = re.compile(r'"[^"]*"|\d{4}-\d\d-\d\d +\d\d?:\d\d\S*|(?:# *)?\S+(?: [(\[][^()\[\]]*[)\]])?')
_TITLE_ROWS = 100
_END = "\uffff"  # Not a character, so not in any text.
_TOO_LARGE = "Split the table, or convert it to NetCDF or Zarr."

Marks = Sequence[Callable[[str], bool]]


@dataclass(frozen=True)
class Table:
    """A file's cells. The frame's index holds the line numbers, for messages."""

    frame: Any
    path: Path
    separator: str | None = None  # None for typed columns

    @property
    def has_decimal_point(self) -> bool:
        """Whether the separator shows it: spreadsheets that write a decimal comma use neither."""
        return self.separator in (",", " ")

    def refuse(self, title: str, wrong: Any, problem: str) -> NoReturn:
        """Raise for the first cell of a column that `wrong` marks."""
        line, cell = next(iter(self.frame[title][wrong].items()))
        place = f"{'line' if self.separator else 'row'} {line}, column {title!r}"
        raise InputError(f"{self.path}, {place}: {str(cell)[:60]!r} {problem}")


def read_parquet(path: Path) -> Table:
    """A Parquet file's columns, with a named index among them."""
    pyarrow = require("pyarrow", "Reading Parquet")
    from pyarrow import parquet

    try:
        shape = parquet.read_metadata(path)
        cells = shape.num_rows * shape.num_columns
        frame = pd.read_parquet(path) if cells <= limits.TABLE_CELLS else None
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    limits.refuse_above(cells, limits.TABLE_CELLS, f"cells in {path}", _TOO_LARGE)
    assert frame is not None
    return from_frame(frame, path)


def from_frame(given: Any, path: Path = Path("the DataFrame")) -> Table:
    """The columns of a DataFrame or Series, with its index among them if that has a name or holds times."""
    frame = pd.DataFrame(given)
    limits.refuse_above(frame.size, limits.TABLE_CELLS, f"cells in {path}", _TOO_LARGE)
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.rename_axis("time")
    is_kept = any(frame.index.names) and not set(frame.index.names) <= set(frame.columns)
    frame = frame.reset_index(drop=not is_kept).rename(columns=str)
    for title, kind in frame.dtypes.items():
        if isinstance(kind, pd.PeriodDtype):
            frame[title] = frame[title].dt.to_timestamp()
    frame.attrs = given.attrs
    return Table(frame.set_axis(range(1, len(frame) + 1)), path)


def read_csv(path: Path, marks_header: Marks, encoding: str | None) -> Table:
    """A text table. Its header is the first row with a title that one of `marks_header` knows."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
            text = file.read(limits.CSV_CHARACTERS + 1)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it again as 'CSV UTF-8', or name its "
            "encoding, such as cp1252 or utf-16, with encoding= or --encoding."
        ) from None
    except LookupError:
        raise InputError(f"encoding is {encoding!r}. It must be a name such as cp1252 or utf-16.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is cut short or damaged. Fetch it again.") from None
    limits.refuse_above(len(text), limits.CSV_CHARACTERS, f"or more characters in {path}", _TOO_LARGE)
    lines = StringIO(text)
    head = list(islice(lines, _TITLE_ROWS))
    is_spaced = _is_spaced(head, marks_header)
    separator, start, header = _find_header(
        list(map(_with_tabs, head)) if is_spaced else head, marks_header, path
    )
    lines.seek(0)
    # A quote that is never closed would swallow the rows after it. It takes this last line too.
    rest = islice(lines, start + 1, None)
    body = chain(map(_with_tabs, rest) if is_spaced else rest, [_END])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    rows, line = {}, start + 1
    try:
        for row in reader:
            if row == [_END]:
                break
            if row and row[-1].endswith(_END):
                raise csv.Error("the cell never ends")
            line = start + 1 + reader.line_num
            if (
                not "".join(row).strip()
                or row == header
                or (row[0][:1] == "#" and (is_spaced or len(row) < len(header)))
            ):
                continue
            if "".join(header[len(row) :] + row[len(header) :]).strip():
                raise InputError(
                    f"{path}, line {line} has {len(row)} cells and the header {len(header)}: "
                    f"{separator.join(row)[:60]!r}. Mend or remove it; quote cells that hold {separator!r}."
                )
            rows[line] = row if len(row) == len(header) else (row + [""] * len(header))[: len(header)]
    except csv.Error as error:
        raise InputError(f"{path}, line {line + 1}: {error}. Is a quote open?") from None
    titles = [title.strip() for title in header]
    frame = pd.DataFrame(list(rows.values()), list(rows), titles, dtype=object)
    return Table(frame.loc[:, [bool(title) for title in titles]], path, " " if is_spaced else separator)


def _with_tabs(line: str) -> str:
    """A line whose cells are separated by spaces, with tabs instead."""
    return "\t".join(_spaced_cells(line)) + "\n"


def _spaced_cells(line: str) -> list[str]:
    bare = re.sub(r"(?<=\S) +# .*", "", line)  # a comment after the cells
    return _SPACED_CELL.findall(re.sub(r"(?i)^(#? *)date +time\b", r"\1datetime", bare))


def _is_spaced(lines: list[str], marks: Marks) -> bool:
    """Whether the rows have no other separator, and spaces split them into as many cells as a header."""
    is_row = [bool(line.strip()) and not line.lstrip().startswith("#") for line in lines]
    rows = list(compress(lines, is_row))
    if not rows or re.search("[,;|]", rows[-1].partition(" # ")[0]) or all("\t" in row for row in rows[-2:]):
        return False
    width = len(_spaced_cells(rows[-1]))
    titles = (_spaced_cells(line) for line in lines)
    return width > 1 and any(
        len(own) == width and any(any(map(mark, own)) for mark in marks) for own in titles
    )


def _find_header(lines: list[str], marks: Marks, path: Path) -> tuple[str, int, list[str]]:
    splits = [
        (
            separator,
            number,
            next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []),
        )
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    ]

    def width(split: tuple[str, int, list[str]]) -> int:
        return sum(bool(cell.strip()) for cell in split[2])

    least = min(max(map(width, splits), default=0), 2)  # A list of holidays has one column.
    for mark in marks:  # The widest row, since a title such as "Date,2024-01-31" can look like a header.
        if found := [split for split in splits if width(split) >= least and any(map(mark, split[2]))]:
            found = [split for split in found if not _COMMENT.match(lines[split[1]])] or found
            return max(found, key=width)
    if not any(map(width, splits)):
        raise InputError(f"{path} is empty.")
    raise InputError(
        f"{path} has no header with a time column, such as issue_time, valid_time or date, among "
        f'{show_labels(max(splits, key=width)[2], 8)}. Name it with dims={{"time": "NAME"}}. '
        "Columns are separated by commas, semicolons, tabs or spaces."
    )
