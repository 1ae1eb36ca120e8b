"""Which lines of a text table are rows, and whether each has the header's number of cells."""

import csv
import string
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from forecast_recal.core.numerics.threads import run
from forecast_recal.errors import InputError
from forecast_recal.io.tables.text.files import Text
from forecast_recal.io.tables.text.headers import Header

_END = "\uffff"  # Not a character, so not in any text.
_NEWLINE, _QUOTE, _SPACE = b'\n" '
# The bytes that an empty row or a comment may begin with, if its first cell has any.
_FILLER_STARTS = [each.encode()[0] for each in ("#", "\xa0", *string.whitespace)]
_IS_FILLER_START = np.isin(np.arange(256), _FILLER_STARTS)
_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class Rows:
    """The rows under the header."""

    lines: NDArray[np.intp]  # on which each ends
    skipped: list[int]  # the places, from zero, of those that are empty, a comment, or the header again
    sizes: list[int]  # by column, a number of UTF-8 bytes that no cell exceeds
    is_padded: bool  # whether a cell begins with a space
    comments: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Block:
    """What the bytes of some lines show."""

    is_plain: NDArray[np.bool_]  # by line: it is surely one row, with a cell for each title
    sizes: NDArray[np.intp]  # by column, the bytes of the longest cell in those
    is_padded: bool


def find_rows(text: Text, header: Header) -> Rows:
    """Refuses a row with too few or too many cells, which pandas would fill up or cut in silence."""
    blocks = run(lambda block: _survey(block, header), list(text.blocks(after=header.line)))
    if not blocks:
        return Rows(np.empty(0, np.intp), [], [], is_padded=False)
    is_plain = np.concatenate([block.is_plain for block in blocks])
    sizes = np.max([block.sizes for block in blocks], axis=0).tolist()

    first_line = header.line + 1
    ends_row = np.ones(len(is_plain), bool)
    skipped, comments = [], []
    continued = 0  # the lines so far that end inside a quoted cell
    for first, last, row in _rows_at(np.flatnonzero(~is_plain) + first_line, text, header):
        ends_row[first - first_line : last - first_line] = False
        if _is_filler(row, header.cells, is_spaced=text.is_spaced):
            skipped.append(first - first_line - continued)
            ends_row[last - first_line] = False
            if row and row[0].startswith("#"):
                comments.append(" ".join(row))
        else:
            _check_width(row, header, f"{text.path}, line {last}")
            _widen(sizes, row, breaks=last - first)
        continued += last - first
    is_padded = any(block.is_padded for block in blocks)
    return Rows(np.flatnonzero(ends_row) + first_line, skipped, sizes, is_padded, tuple(comments))


def _survey(block: str, header: Header) -> _Block:
    """Cut whole lines at each separator. That is right for the lines that it calls plain."""
    octets = np.frombuffer(block.encode(), np.uint8)
    ends = np.flatnonzero((octets == ord(header.separator)) | (octets == _NEWLINE))
    starts = np.concatenate([[0], ends[:-1] + 1])
    sizes = ends - starts
    last_cells = np.flatnonzero(octets.take(ends) == _NEWLINE)
    counts = np.diff(last_cells, prepend=-1)
    first_cells = last_cells - counts + 1

    is_plain = counts == len(header.cells)
    is_plain &= ~_may_be_filler(octets, starts.take(first_cells), sizes.take(first_cells), header)
    if '"' in block:
        strays = _stray_quotes(octets, starts, ends)
        is_plain[np.searchsorted(ends[last_cells], strays)] = False
    if not is_plain.all():
        sizes = sizes[np.repeat(is_plain, counts)]
    by_column = np.ascontiguousarray(sizes.reshape(-1, len(header.cells)).T)
    is_padded = " " in block and bool((octets.take(starts) == _SPACE).any())
    return _Block(is_plain, by_column.max(axis=1, initial=0), is_padded)


def _may_be_filler(
    octets: NDArray[np.uint8], starts: NDArray[np.intp], sizes: NDArray[np.intp], header: Header
) -> NDArray[np.bool_]:
    """By line, going by where its first cell starts and how long it is."""
    initials = octets.take(starts)
    is_quoted = initials == _QUOTE
    if is_quoted.any():
        initials = octets.take(starts + is_quoted)
        sizes = sizes - 2 * is_quoted
    title = header.cells[0].encode()
    may_be_title = (sizes == len(title)) & (initials == (title or b" ")[0])
    return np.asarray((sizes <= 0) | may_be_title | _IS_FILLER_START.take(initials))


def _stray_quotes(
    octets: NDArray[np.uint8], starts: NDArray[np.intp], ends: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Where the quotes are, but for the pairs that are a cell's first and last byte."""
    is_quote = octets == _QUOTE
    is_wrapped = is_quote[starts] & is_quote[ends - 1] & (ends - starts > 1)
    is_quote[starts[is_wrapped]] = False
    is_quote[ends[is_wrapped] - 1] = False
    return np.flatnonzero(is_quote)


def _rows_at(numbers: NDArray[np.intp], text: Text, header: Header) -> Iterator[tuple[int, int, list[str]]]:
    """The first line, the last line and the cells of each row that begins on one of these lines."""
    last = 0
    with text.open() as lines:
        for first in numbers.tolist():
            if first <= last:  # It is inside a quoted cell.
                continue
            onward = islice(lines, first - last - 1, None)
            row, taken = _next_row(onward, header.separator, f"{text.path}, line {first}")
            last = first + taken - 1
            yield first, last, row


def _next_row(lines: Iterator[str], separator: str, place: str) -> tuple[list[str], int]:
    """Its cells, and how many lines it takes."""
    reader = csv.reader(chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    try:
        row = next(reader)
    except csv.Error as error:
        raise InputError(f"{place}: {error}. Is a quote open?") from None
    if row and row[-1].endswith(_END):
        raise InputError(f"{place}: a cell never ends. Is a quote open?")
    return row, reader.line_num


def _is_filler(row: list[str], titles: list[str], *, is_spaced: bool) -> bool:
    if not "".join(row).strip() or row == titles:
        return True
    return row[0].startswith("#") and (is_spaced or len(row) < len(titles))


def _check_width(row: list[str], header: Header, place: str) -> None:
    titles, separator = header.cells, header.separator
    unmatched = titles[len(row) :] + row[len(titles) :]
    if "".join(unmatched).strip():
        shown = separator.join(row)[:_SHOWN_CHARACTERS]
        raise InputError(
            f"{place} has {len(row)} cells and the header {len(titles)}: "
            f"{shown!r}. Mend or remove it; quote cells that hold {separator!r}."
        )


def _widen(sizes: list[int], row: list[str], breaks: int) -> None:
    """Make room for a row's cells. Each of its line `breaks` is one byte here, and may be two in the file."""
    sizes += [0] * (len(row) - len(sizes))
    for place, cell in enumerate(row):
        sizes[place] = max(sizes[place], len(cell.encode()) + breaks)
