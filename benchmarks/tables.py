"""Printing the Markdown tables of docs/results.md, and putting them on that page."""

import re
import sys

from scoring import geometric_mean


def show(heading, rows, page, *, first="Data set", with_mean=False):
    """Print `rows`, which are {name: {column: cell}}. A cell is text, or a ratio."""
    columns = list(next(iter(rows.values())))
    if with_mean:
        means = {column: _mean([row[column] for row in rows.values()]) for column in columns}
        rows = rows | {"**Geometric mean**": means}
    lines = [_line([first, *columns]), "|---" * (len(columns) + 1) + "|\n"]
    lines += [_line([name, *row.values()]) for name, row in rows.items()]
    table = "".join(lines)
    print(f"## {heading}\n\n{table}")
    if page is not None:
        _replace(page, heading, table)


def _mean(cells):
    return "" if isinstance(cells[0], str) else geometric_mean(cells)


def _line(cells):
    texts = [cell if isinstance(cell, str) else f"{cell:.3f}" for cell in cells]
    return f"| {' | '.join(texts)} |\n"


def _replace(page, heading, table):
    text = page.read_text("utf-8")
    prose = r"(?:[^|#\n].*\n|\n)*"
    found = re.search(rf"^## {re.escape(heading)}\n{prose}((?:\|.*\n)+)", text, re.MULTILINE)
    if found is None:
        sys.exit(f"{page} has no table under the heading {heading!r}.")
    page.write_text(text[: found.start(1)] + table + text[found.end(1) :], "utf-8")
