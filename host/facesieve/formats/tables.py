"""Where the table in a text file begins, what divides its cells, and what its columns are called."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from facesieve.errors import InputError
from facesieve.formats.hints import Hints
from facesieve.formats.lines import Lines
from facesieve.formats.roles import is_header_of_features, named_roles, no_features
from facesieve.formats.vectors import dimension_in, is_number
from facesieve.standard.features import MAX_DIM

_DELIMITERS = "\t;,| "  # a decimal comma makes any row look comma-separated, so the semicolon goes first
_MOST_TITLES = 50  # lines above the table
_MANY_CELLS = 16  # fewer, between spaces, are a title's words; and fewer such as 0,1,2 may be values


class Table(NamedTuple):
    delimiter: str
    names: list[str]
    start: int  # lines before the first row
    header: str | None = None  # its line, which comes again where files were joined


def cell_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def filled(cells: list[str]) -> list[str]:
    """Without the empty cells that spreadsheets leave on the right."""
    return next((cells[:end] for end in range(len(cells), 0, -1) if cells[end - 1].strip()), [])


def rejoined(cells: list[str], delimiter: str) -> list[str]:
    """With each list in brackets as one cell, though it had no quotes around it."""
    groups: list[list[str]] = []
    depth = 0
    for cell in cells:
        if not depth:
            groups.append([])
        groups[-1].append(cell)
        depth += cell.count("[") - cell.count("]")
    return cells if depth else [delimiter.join(group) for group in groups]


def _join_lone_values(path: Path, lines: Lines) -> None:
    """`np.savetxt` writes a single feature with a value on each line. Those become one line."""
    values = []
    for line in islice(lines.peek(), MAX_DIM + 1):
        if "," in line or not (is_number(line) or line.isspace()):
            return
        values += line.split()
    if len(values) > MAX_DIM:
        raise InputError(f"it has a value on each line, and more than the {MAX_DIM} of one feature")
    if len(values) > 1:
        warnings.warn(f"{path}: its {len(values)} lines are read as one feature", stacklevel=2)
        lines.ahead = [",".join(values)]


def find_table(path: Path, lines: Lines, hints: Hints, labels: bool) -> Table:
    """Pass over any titles to the header, or to the first row if there is no header."""
    if not labels:
        _join_lone_values(path, lines)
    titles: list[tuple[int, str]] = []
    for start, line in enumerate(islice(lines.peek(), _MOST_TITLES)):
        if not line.strip(_DELIMITERS + '"\r\n'):
            continue
        for delimiter in _delimiters(line):
            cells = _cells_at(lines, start, delimiter)
            if not labels and not line.startswith("#") and _is_data(cells, hints):
                return _table_from_row(path, lines, delimiter, start, titles)
            is_title = delimiter == " " and (len(cells) <= _MANY_CELLS or re.search("[\t;,|]", line))
            if not is_title and _is_header(cells, hints, labels):
                return Table(delimiter, cells, start + 1, line.rstrip("\r\n"))
        titles.append((start, line))
    if not titles:
        raise InputError("the file is empty")
    start, line = titles[0]
    delimiter = next((each for each in _DELIMITERS[:-1] if each in line), ",")
    if not labels:
        raise no_features(_cells_at(lines, start, delimiter), hints)
    return _table_from_row(path, lines, delimiter, start, [])


def _delimiters(line: str) -> list[str]:
    found = [each for each in _DELIMITERS if each in line.strip(" ")]
    if found == [",", " "] and len(re.findall(r",[0-9]+ +-?[0-9]+,", line)) > 1:
        return [" "]  # the commas are decimal
    return found if "," in found else [*found, ","]


def _table_from_row(path: Path, lines: Lines, delimiter: str, start: int, titles: list[Any]) -> Table:
    """The table that has a row at `start`. A title just as wide is its header, though of unknown names."""
    cells = _cells_at(lines, start, delimiter)
    if titles:
        above, line = titles[-1]
        if len(names := _cells_at(lines, above, delimiter)) == len(cells):
            return Table(delimiter, names, start, line.rstrip("\r\n"))
        warnings.warn(f"{path}: no header is found, so reading starts at line {start + 1}", stacklevel=2)
    if len(cells) > 2 and cells == [str(place) for place in range(len(cells))]:
        raise InputError(f"line {start + 1} may be a header or a feature: use a header such as f0,f1,…")
    return Table(delimiter, [f"column{place + 1}" for place in range(len(cells))], start)


def _cells_at(lines: Lines, start: int, delimiter: str) -> list[str]:
    line = lines.ahead[start].removeprefix("# ")  # as numpy marks a header
    rest = islice(lines.peek(start + 1), MAX_DIM)  # a quoted cell may run on
    cells: list[str] = next(cell_reader(chain([line], rest), delimiter), [])
    cells = filled(rejoined(cells, delimiter))
    if len(cells) > 2 * MAX_DIM:
        raise InputError(f"line {start + 1} has far more cells than the {MAX_DIM} that a feature may have")
    return cells


def first_rows(lines: Lines, table: Table) -> Iterator[list[str]]:
    """The first rows, each made to fit. Reading them will complain of those that do not."""
    width = len(table.names)
    for cells in cell_reader(lines.peek(table.start), table.delimiter):
        if filled(cells) and cells[:width] != table.names:
            cells = rejoined(cells, table.delimiter) if len(cells) > width else cells
            yield (cells + [""] * width)[:width]


def _is_header(cells: list[str], hints: Hints, labels: bool) -> bool:
    if labels:
        return bool(named_roles(cells, hints).keys() - {"model"})
    return is_header_of_features(cells, hints)


def _is_data(cells: list[str], hints: Hints) -> bool:
    numbers = [cell.strip() for cell in cells if is_number(cell)]
    if len(numbers) < max(2, len(cells) / 2):
        return any(re.match(r"\[\s*[-\d\]]", cell) or dimension_in(cell, hints) for cell in cells)
    counts = any(numbers == [str(first + n) for n in range(len(numbers))] for first in (0, 1))
    return not counts or (len(numbers) < _MANY_CELLS and is_number(cells[0]))  # pandas' header counts
