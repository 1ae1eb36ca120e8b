"""Text that a spreadsheet would run as a formula. An apostrophe before it keeps it text."""

import re
from typing import Any

_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")  # after any earlier escapes
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


def escape(cell: Any) -> Any:
    is_risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_risky else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
