"""Where a text table's header is, and what separates its cells."""

import csv
import re
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables.dates import are_dates
from forecast_recal.io.tables.indexes import RESET, UNTITLED
from forecast_recal.labelled.labels import show_labels

MOST_TITLE_ROWS = 100

_SEPARATORS = ",;\t|"
_LONGEST_TITLE = 100_000  # characters. The csv module refuses a much longer cell.
_COMMENT = re.compile(r"# *\w")  # A lone # may title the row numbers.
# A comment's sign stays with its first word, a date with its time, and a title with its units.
_SPACED_CELL = re.compile(r'"[^"]*"|\d{4}-\d\d-\d\d +\d\d?:\d\d\S*|(?:# *)?\S+(?: [(\[][^()\[\]]*[)\]])?')

# Each says whether a title shows that its row is the header. An earlier test counts before a later one.
HeaderTests = Sequence[Callable[[str], bool]]


class Header(NamedTuple):
    """The row of titles."""

    line: int  # from one
    cells: list[str]
    separator: str

    @property
    def width(self) -> int:
        """How many titles it has."""
        return sum(bool(cell.strip()) for cell in self.cells)


def find_header(lines: list[str], tests: HeaderTests, path: Path) -> Header:
    """The row with a title that passes one of the `tests`, or else the one above an index of dates."""
    rows = []
    for number, line in enumerate(lines, start=1):
        for separator in _SEPARATORS:
            reader = csv.reader([line[:_LONGEST_TITLE]], delimiter=separator, skipinitialspace=True)
            rows.append(Header(number, next(reader, []), separator))
    if not any(row.width for row in rows):
        raise InputError(f"{path} is empty.")
    widest = max(rows, key=lambda row: row.width)
    least = min(widest.width, 2)  # A list of holidays has one column.
    # Comments last, and wide rows first, since a title such as "Date,2024-01-31" can look like a header.
    likeliest = sorted(rows, key=lambda row: (bool(_COMMENT.match(lines[row.line - 1])), -row.width))
    for test in tests:
        for row in likeliest:
            if row.width >= least and any(map(test, row.cells)):
                return row
    if above := _above_untitled_dates(rows):
        return above
    raise InputError(
        f"{path} has no header with a time column, such as issue_time, valid_time or date, among "
        f"{show_labels(widest.cells, 8)}. Title it so, or name it with ",
        Argument.entry("dims", "time", "NAME"),
        ". Columns are separated by commas, semicolons, tabs or spaces.",
    )


def _above_untitled_dates(rows: list[Header]) -> Header | None:
    """`rows` holds each line once for each separator."""
    for row, below in zip(rows, rows[len(_SEPARATORS) :], strict=False):
        if not row.width or len(row.cells) < 2 or len(row.cells) != len(below.cells):
            continue
        if any(are_dates([cell]) for cell in row.cells):  # The data has begun.
            return None
        for title, cell in zip(row.cells, below.cells, strict=True):
            if (UNTITLED.fullmatch(title) or RESET.fullmatch(title)) and are_dates([cell]):
                return row
    return None


def with_tabs(line: str) -> str:
    """A line whose cells are separated by spaces, with tabs instead."""
    return "\t".join(_spaced_cells(line)) + "\n"


def _spaced_cells(line: str) -> list[str]:
    bare = re.sub(r"(?<=\S) +# .*", "", line)  # a comment after the cells
    return _SPACED_CELL.findall(re.sub(r"(?i)^(#? *)date +time\b", r"\1datetime", bare))


def is_spaced(lines: list[str], tests: HeaderTests) -> bool:
    """Whether the rows have no other separator, and spaces split them into as many cells as a header."""
    is_row = [bool(line.strip()) and not line.lstrip().startswith("#") for line in lines]
    rows = list(compress(lines, is_row))
    if not rows or re.search("[,;|]", rows[-1].partition(" # ")[0]) or all("\t" in row for row in rows[-2:]):
        return False
    width = len(_spaced_cells(rows[-1]))
    titles = (_spaced_cells(line) for line in lines)
    return width > 1 and any(
        len(own) == width and any(any(map(test, own)) for test in tests) for own in titles
    )
