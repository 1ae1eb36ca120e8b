"""A CSV file's cells, with the line of each row. The header is found here, and pyarrow splits the text."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from io import StringIO
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from forecast_recal import limits
from forecast_recal.core.numerics.threads import run
from forecast_recal.errors import Argument, InputError
from forecast_recal.io.read_options import SHOWN_CHARACTERS, ReadOptions
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.cells import Coded, are_dates
from forecast_recal.io.tables.columns import PERIOD_TITLES, RESET, TIME_ROLES, UNTITLED, UNTITLED_FORM
from forecast_recal.io.tables.hubs import OUTPUT_ID
from forecast_recal.io.tables.table import TOO_LARGE, Table, refuse_large
from forecast_recal.labelled.labels import show_labels
from forecast_recal.labelled.roles import Dims

_SEPARATORS = ",;\t|"
_COMMENT = re.compile(r"# *\w")  # A lone # may title the row numbers.
# A comment's sign stays with its first word, a date with its time, and a title with its units.
_SPACED_CELL = re.compile(r'"[^"]*"|\d{4}-\d\d-\d\d +\d\d?:\d\d\S*|(?:# *)?\S+(?: [(\[][^()\[\]]*[)\]])?')
_BLOCK_CHARACTERS = 2**20  # that one thread splits at a time
_FIRST_ROWS = 120  # that show where the titles are, and which columns hold plain numbers
_MOST_LABELS = 40  # Among those, fewer different whole numbers may as well be identifiers.
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(MARK\d+)?([eE][+-]?\d+)?"  # An identifier may start with zeros.
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_SPELLED_MISSING = sorted({"NaN", *cells.MISSING, *map(str.upper, cells.MISSING)})

# Each says whether a title shows that its row is the header. An earlier test counts before a later one.
_HeaderTests = Sequence[Callable[[str], bool]]


class _Header(NamedTuple):
    """The row of titles."""

    line: int  # from one
    cells: list[str]
    separator: str

    @property
    def width(self) -> int:
        """How many titles it has."""
        return sum(bool(cell.strip()) for cell in self.cells)


def read_csv(path: Path, side: str, options: ReadOptions) -> Table:
    """Columns of plain numbers come as floats, unless their titles show labels. Others come as categories."""
    blocks = _blocks(path, options.encoding)
    head = _lines(blocks[0])[:_FIRST_ROWS] if blocks else []
    tests = _header_tests(side, options.dims)
    is_spaced = _splits_at_spaces(head, tests)
    header = _find_header(list(map(_with_tabs, head)) if is_spaced else head, tests, path)
    blocks[0] = blocks[0].split(b"\n", header.line)[-1]
    if is_spaced:
        blocks = ["".join(map(_with_tabs, _lines(block))).encode() for block in blocks]
    table = Table(None, path, options, " " if is_spaced else header.separator)
    rows, comments = _rows(blocks, header, table)

    last_titled = max(place for place, title in enumerate(header.cells) if title.strip())
    places = range(last_titled + 1)
    titles = [header.cells[place].strip() or UNTITLED_FORM.format(place) for place in places]
    samples = {place: _sample(rows[place]) for place in places if not _holds_labels(titles[place], options)}
    stated = options.decimal or ("." if table.has_decimal_point else None)
    decimal, numeric = _columns_of_numbers(samples, stated)
    typed = run(lambda place: _typed(rows[place], decimal if place in numeric else None), places)
    frame = pd.DataFrame(dict(zip(places, typed, strict=True)), rows["line"].to_numpy(), copy=False)
    frame.columns = titles
    return replace(table, frame=frame, parsed_decimal=decimal, notes=(*head[: header.line - 1], *comments))


def _blocks(path: Path, encoding: str | None) -> list[bytes]:
    """The file as UTF-8, in blocks of lines that each end in a newline."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    blocks, size = [], 0
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as file:  # Windows may put a mark first.
            while block := file.read(_BLOCK_CHARACTERS):
                block += file.readline(limits.CSV_CHARACTERS)
                size += len(block)
                limits.refuse_above(size, limits.CSV_CHARACTERS, f"or more characters in {path}", TOO_LARGE)
                if "\0" in block:
                    raise _not_text(f"{path} has a NUL character, so it is damaged or", encoding)
                blocks.append((block if block.endswith("\n") else block + "\n").encode())
    except UnicodeError:
        raise _not_text(f"{path} is", encoding) from None
    except LookupError:
        raise InputError(f"encoding is {encoding!r}. It must be a name such as cp1252 or utf-16.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is cut short or damaged. Fetch it again.") from None
    return blocks


def _not_text(finding: str, encoding: str | None) -> InputError:
    return InputError(
        f"{finding} not {encoding or 'UTF-8'} text. Save it again as 'CSV UTF-8', or name its encoding, "
        "such as cp1252 or utf-16, with ",
        Argument.named("encoding"),
        ".",
    )


def _lines(block: bytes) -> list[str]:
    return StringIO(block.decode()).readlines()


def _header_tests(side: str, dims: Dims) -> _HeaderTests:
    """The header is the row that names a time, or else a covariate's series."""
    return [
        lambda title: columns.column(title, dims).role in TIME_ROLES,
        lambda title: columns.simplify(title) == PERIOD_TITLES[1],
        lambda title: side == "covariates" and columns.is_series(columns.column(title, dims)),
    ]


def _find_header(lines: list[str], tests: _HeaderTests, path: Path) -> _Header:
    """The row with a title that passes one of the `tests`, or else the one above an index of dates."""
    rows = []
    for number, line in enumerate(lines, start=1):
        for separator in _SEPARATORS:
            reader = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
            rows.append(_Header(number, next(reader, []), separator))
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


def _above_untitled_dates(rows: list[_Header]) -> _Header | None:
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


def _splits_at_spaces(lines: list[str], tests: _HeaderTests) -> bool:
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


def _with_tabs(line: str) -> str:
    """A line whose cells are separated by spaces, with tabs instead."""
    return "\t".join(_spaced_cells(line)) + "\n"


def _spaced_cells(line: str) -> list[str]:
    bare = re.sub(r"(?<=\S) +# .*", "", line)  # a comment after the cells
    return _SPACED_CELL.findall(re.sub(r"(?i)^(#? *)date +time\b", r"\1datetime", bare))


def _rows(blocks: list[bytes], header: _Header, table: Table) -> tuple[Any, list[str]]:
    """The rows under the header, as columns of text and the column "line"; and the comments among them."""
    if any(b'"' in block for block in blocks):  # A quoted cell may go on in the next block.
        blocks = [_without_space_before_quotes(b"".join(blocks), header.separator)]
    counts = [np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")) for block in blocks]
    refuse_large(int(sum(counts)) * len(header.cells), table.path)
    lines_above = np.cumsum([header.line, *counts])
    parts = run(lambda k: _block_rows(blocks[k], lines_above[k], header, table), range(len(blocks)))
    return pa.concat_tables(rows for rows, _ in parts), [each for _, comments in parts for each in comments]


def _without_space_before_quotes(block: bytes, separator: str) -> bytes:
    """pyarrow takes a quote for text, unless it is the first character of its cell."""
    if b' "' not in block:
        return block
    quoted_cell = rf'(?<![^\n{separator}]) *("[^"]*(?:""[^"]*)*")'
    return re.sub(quoted_cell.encode(), rb"\1", block)


def _block_rows(block: bytes, lines_above: int, header: _Header, table: Table) -> tuple[Any, list[str]]:
    """A row that is uneven, takes several lines or may hold no data is looked at by itself."""
    rows, is_even, heights = _split(block, header)
    ends = np.cumsum(heights)
    rows = rows.append_column("line", pa.array(lines_above + ends[is_even]))
    # An empty cell, a space and # all sort before $.
    may_be_empty = pc.or_(pc.less(rows[0], "$"), pc.starts_with(rows[0], "\xa0"))
    may_be_header = pc.equal(rows[0], header.cells[0])
    is_plain = is_even & (heights == 1)
    is_plain[is_even] &= ~pc.or_(may_be_empty, may_be_header).to_numpy()
    if is_plain.all():
        return rows, []

    lines, kept, comments = _lines(block), [], []
    for start, end in zip((ends - heights)[~is_plain], ends[~is_plain], strict=True):
        place = f"{table.path}, line {lines_above + start + 1}"
        row = _cells(lines[start:end], header.separator, place, is_strict=end - start > 1)
        if end - start > 1 and _look_like_rows(lines[start:end], header):
            raise InputError(
                f"{place}: a quote takes in the rows up to line {lines_above + end}. Is it open? If they are "
                "the text of one cell, put that on one line."
            )
        if row and row[0].startswith("#") and (table.separator == " " or len(row) < len(header.cells)):
            comments.append(" ".join(row))
        elif "".join(row).strip() and row != header.cells:
            values = [*_as_wide_as_header(row, header, place), lines_above + end]
            kept.append(dict(zip(rows.column_names, values, strict=True)))
    both = [rows.filter(is_plain[is_even]), pa.Table.from_pylist(kept, rows.schema)]
    return pa.concat_tables(both).sort_by("line"), comments


def _split(block: bytes, header: _Header) -> tuple[Any, NDArray[np.bool_], NDArray[np.int64]]:
    """The even rows, which have a cell for each title. Of every row, whether it is even, and its lines."""
    uneven_heights = {}

    def set_aside(row: Any) -> str:
        uneven_heights[row.number - 1] = row.text.count("\n") + 1
        return "skip"

    names = [str(place) for place in range(len(header.cells))]
    block = block or b"\n"  # pyarrow refuses an empty file.
    rows = arrow_csv.read_csv(
        pa.BufferReader(block),
        # On several threads, pyarrow would not number the rows.
        arrow_csv.ReadOptions(use_threads=False, block_size=len(block), column_names=names),
        arrow_csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    is_even = np.ones(len(rows) + len(uneven_heights), bool)
    is_even[list(uneven_heights)] = False
    heights = np.ones(len(is_even), np.int64)
    heights[~is_even] = list(uneven_heights.values())
    if b'"' in block:
        heights[is_even] += sum(pc.count_substring(column, "\n").to_numpy() for column in rows.columns)
    return rows, is_even, heights


def _cells(lines: list[str], separator: str, place: str, *, is_strict: bool) -> list[str]:
    """Those of one row. pyarrow lets an open quote take in all that follows, up to any other quote."""
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=is_strict), [])
    except csv.Error as error:
        raise InputError(f"{place}: {error}. Is a quote open?") from None


def _look_like_rows(lines: list[str], header: _Header) -> bool:
    """Whether each line would be a whole row by itself, and all or none begin with a digit."""
    are_whole = all(line.count(header.separator) == len(header.cells) - 1 for line in lines)
    return are_whole and len({line[0].isdigit() for line in lines}) == 1


def _as_wide_as_header(row: list[str], header: _Header, place: str) -> list[str]:
    """Only empty cells may be beyond the last title, and only empty titles beyond the last cell."""
    titles, separator = header.cells, header.separator
    if "".join(titles[len(row) :] + row[len(titles) :]).strip():
        shown = separator.join(row)[:SHOWN_CHARACTERS]
        raise InputError(
            f"{place} has {len(row)} cells and the header {len(titles)}: "
            f"{shown!r}. Mend or remove it; quote cells that hold {separator!r}."
        )
    return row[: len(titles)] + titles[len(row) :]


def _holds_labels(title: str, options: ReadOptions) -> bool:
    each = columns.column(title, options.dims)
    keys = (*map(columns.simplify, options.where or ()), *PERIOD_TITLES, OUTPUT_ID)
    return each.name in keys or each.role is not None or columns.is_series(each)


def _sample(column: Any) -> set[str]:
    return {cell.strip() for cell in column[:_FIRST_ROWS].to_pylist()}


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


def _typed(column: Any, decimal: str | None) -> Any:
    """Floats, if all cells are plain numbers with a `decimal` mark. `Table.numbers` judges any others."""
    if decimal is not None:
        with suppress(pa.ArrowInvalid):
            return _floats(column, decimal)
    coded = column.dictionary_encode().combine_chunks()
    unpadded = pc.ascii_ltrim(coded.dictionary, " ").to_numpy(zero_copy_only=False)
    codes, found = Coded.merged(coded.indices.to_numpy(), unpadded)
    return pd.Categorical.from_codes(codes, pd.Index(found, dtype=object), validate=False)


def _floats(column: Any, decimal: str) -> Any:
    with suppress(pa.ArrowInvalid):  # Most columns need no tidying, which takes as long as this.
        if decimal == ".":
            return column.cast(pa.float64()).to_numpy()
    column = pc.ascii_trim_whitespace(column)
    column = pc.if_else(pc.is_in(column, pa.array(_SPELLED_MISSING)), "nan", column)
    if decimal == ",":
        column = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
    return column.cast(pa.float64()).to_numpy()
