"""Text in CSV cells, written so that a spreadsheet shows it and does not run it."""

import re
from collections.abc import Iterable
from typing import Any

# An apostrophe marks a cell as text. One that is already there is marked too, so that reading can undo it.
_FORMULA = re.compile(r"[\t\r\n]|\s*['=+\-@＝＋－＠]")
# Spreadsheets split at semicolons in many locales, so those are quoted as well.
_SPECIAL = re.compile(r'[",;\t\r\n]|^\s|\s$')


def csv_line(cells: Iterable[Any], delimiter: str = ",") -> str:
    return delimiter.join(map(_cell, cells))


def _cell(cell: Any) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    cell = "'" + cell if _FORMULA.match(cell) else cell
    return '"' + cell.replace('"', '""') + '"' if _SPECIAL.search(cell) else cell


def unmarked(cell: str) -> str:
    """A cell that `csv_line` wrote, as it was before."""
    return cell.removeprefix("'")
