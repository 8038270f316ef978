"""Text in CSV cells, written so that a spreadsheet shows it and does not run it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

# An apostrophe marks a cell as text. One that is already there is marked too, so that reading can undo it.
_FORMULA = re.compile(r"[\t\r\n]|\s*['=+\-@＝＋－＠]")
# Spreadsheets split at semicolons in many locales, so those are quoted as well.
_SPECIAL = re.compile(r'[",;\t\r\n]|^\s|\s$')
# Whatever may need either, among cells that are joined by NULs.
_UNUSUAL = re.compile(r"""[\0",;\t\r\n](?:(?<!\0)|[\s'=+\-@＝＋－＠]|(?<=\s\0))""")


def csv_line(cells: Iterable[Any], delimiter: str = ",") -> str:
    return delimiter.join(map(_cell, cells))


def csv_column(cells: Sequence[Any]) -> Sequence[str]:
    """Each cell as `csv_line` has it, many times sooner."""
    if cells and isinstance(cells[0], str | None) and cells.count(cells[0]) == len(cells):
        return [_cell(cells[0])] * len(cells)
    kinds = set(map(type, cells))
    if not kinds <= {str, type(None)}:
        return list(map(str if kinds <= {int, float} else _cell, cells))
    different = set(cells)
    if kinds == {str} and not _UNUSUAL.search("\0".join(["", *different, ""])):
        return cells
    return list(map({cell: _cell(cell) for cell in different}.__getitem__, cells))


def _cell(cell: Any) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else str(cell)
    cell = "'" + cell if _FORMULA.match(cell) else cell
    return '"' + cell.replace('"', '""') + '"' if _SPECIAL.search(cell) else cell


def unmarked(cell: str) -> str:
    """A cell that `csv_line` wrote, as it was before."""
    return cell.removeprefix("'")
