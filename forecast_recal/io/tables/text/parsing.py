"""A CSV file's cells. pandas parses them, after the checks that it would not make."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.core.numerics.threads import run
from forecast_recal.errors import InputError
from forecast_recal.io.options import ReadOptions
from forecast_recal.io.tables import cells
from forecast_recal.io.tables.codes import Coded, combinations
from forecast_recal.io.tables.table import Table
from forecast_recal.io.tables.text import headers
from forecast_recal.io.tables.text.files import Text
from forecast_recal.io.tables.text.headers import Header, HeaderTests
from forecast_recal.io.tables.text.rows import Rows, find_rows

_SAMPLED_ROWS = 120  # that show which columns hold plain numbers
_MOST_LABELS = 40  # Among those, fewer different whole numbers may as well be identifiers.
# The room for a cell that is read as bytes, which compare as whole numbers of up to 8 bytes. Each row takes
# that of the column's longest cell, so the last is just enough for a time with its offset.
_BYTE_SIZES = (1, 2, 4, 8, 16, 24, 32)
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(MARK\d+)?([eE][+-]?\d+)?"  # An identifier may start with zeros.
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_SPELLED_MISSING = sorted({"NaN", *cells.MISSING, *map(str.upper, cells.MISSING)})


def read_csv(path: Path, tests: HeaderTests, is_label: Callable[[str], bool], options: ReadOptions) -> Table:
    """A text table, whose header has a title that passes one of the `tests`.

    Columns of plain numbers come as floats, unless their title `is_label`. All others come as categories.
    """
    text = Text(path, options.encoding)
    text.check()
    text = replace(text, is_spaced=headers.is_spaced(text.head(), tests))
    header = headers.find_header(text.head(), tests, path)
    rows = find_rows(text, header)
    parse = partial(_parse, text, header, rows)
    table = Table(None, path, options, " " if text.is_spaced else header.separator)

    sample = parse(most_rows=_SAMPLED_ROWS)
    candidates = [place for place in sample if not is_label(header.cells[place])]
    samples = {place: set(_strings(sample[place])) for place in candidates}
    stated = options.decimal or ("." if table.has_decimal_point else None)
    decimal, numeric = _columns_of_numbers(samples, stated)
    try:
        columns = parse(numeric, decimal)
    except InputError:
        raise
    except ValueError:  # A later cell is no plain number. If its column is used, `cells.numbers` judges it.
        columns = parse()
    typed = dict(zip(columns, run(_typed, list(columns.values())), strict=True))
    frame = pd.DataFrame(typed, rows.lines, copy=False)
    frame.columns = [header.cells[place].strip() for place in columns]
    above = replace(text, is_spaced=False).head()[: header.line - 1]
    return replace(table, frame=frame, parsed_decimal=decimal, notes=(*above, *rows.comments))


def _parse(
    text: Text,
    header: Header,
    rows: Rows,
    numeric: Sequence[int] = (),
    decimal: str = ".",
    most_rows: int | None = None,
) -> dict[int, NDArray[Any]]:
    """The columns that have a title, by their place. Those in `numeric` are read as floats."""
    above = header.line
    titled = [place for place, title in enumerate(header.cells) if title.strip()]
    if not len(rows.lines):
        return dict.fromkeys(titled, np.empty(0))
    skipped = [*range(above), *np.add(rows.skipped, above)]
    kinds = dict(enumerate(map(_text_type, rows.sizes))) | dict.fromkeys(numeric, "float64")
    frame = pd.read_csv(
        **text.for_pandas(),
        sep=header.separator,
        header=None,
        names=list(kinds),
        skiprows=skipped if rows.skipped else above,  # Given a count, pandas reads on several threads.
        skip_blank_lines=False,
        skipinitialspace=rows.is_padded,  # It slows pandas by a third.
        nrows=most_rows,
        dtype=kinds,
        decimal=decimal,
        keep_default_na=False,
        na_values=dict.fromkeys(numeric, _SPELLED_MISSING),
    )
    if len(frame) != len(rows.lines[:most_rows]):
        raise InputError(f"{text.path} has an open quote above its header. Remove those lines.")
    return {place: frame[place].to_numpy() for place in titled}


def _text_type(size: int) -> str:
    """For cells of up to `size` bytes. Bytes need no object for each; as categories, 007 would become 7."""
    if size > _BYTE_SIZES[-1] or not _pandas_keeps_bytes():
        return "object"
    return f"S{min(room for room in _BYTE_SIZES if room >= size)}"


@cache
def _pandas_keeps_bytes() -> bool:
    """pandas 2 makes an object of each such cell, while it shares equal strings."""
    return bool(pd.read_csv(StringIO("title\ncell"), dtype="S8")["title"].dtype.kind == "S")


def _typed(column: NDArray[Any]) -> Any:
    """Cells that are strings or bytes, as categories."""
    if column.dtype.kind == "f":
        return column
    if column.dtype.kind == "S":
        word = np.dtype(f"u{min(column.itemsize, np.uint64().itemsize)}")
        words = np.ascontiguousarray(column).view(word).reshape(len(column), -1)
        codes, rows = combinations(list(words.T))
        found = column[rows]
    else:
        codes, found = Coded.of(column)
    return pd.Categorical.from_codes(codes, pd.Index(_strings(found), dtype=object), validate=False)


def _strings(column: NDArray[Any]) -> list[str]:
    found: list[Any] = column.tolist()
    return [cell.decode() for cell in found] if column.dtype.kind == "S" else found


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
