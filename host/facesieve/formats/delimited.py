"""Reading CSV and TSV. The `csv` module finds every cell; `_split` spares it a plain run of values."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facesieve.errors import InputError
from facesieve.formats.cells import unmarked
from facesieve.formats.columns import Row, Stream, gathered
from facesieve.formats.hints import Hints
from facesieve.formats.lines import Lines, open_lines
from facesieve.formats.roles import Layout, find_layout, is_header_of_features, named_roles, no_features
from facesieve.formats.vectors import dimension_in, is_number, number, plain_numbers, read_cell
from facesieve.standard.features import MAX_DIM

_DELIMITERS = "\t;,| "  # a decimal comma makes any row look comma-separated, so the semicolon goes first
_MOST_TITLES = 50  # lines above the table
_MANY_CELLS = 16  # fewer, between spaces, are a title's words; and fewer such as 0,1,2 may be values
_NO_SUBJECT = {"NULL", "NA", "N/A", "#N/A", "<NA>", "NaN"}  # as databases, R, Excel and pandas write it
_SAVETXT_NUMBER = re.compile(r"-?[0-9]\.[0-9]{18}e\+(0[0-9]|1[0-4])")
# What a spreadsheet calls a row that it computed from the others. Sum is also a name.
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|average|[合总總小][计計]|平均值?|(?P<name>sum))\W*", re.I)


class Table(NamedTuple):
    delimiter: str
    names: list[str]
    start: int  # lines before the first row
    header: str | None = None  # its line, which comes again where files were joined


def read(path: Path, hints: Hints, labels: bool = False) -> Stream:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))  # a gallery's tags have no limit
    with open_lines(path, hints) as lines:
        if not labels:
            _join_lone_values(path, lines)
        table = _find_table(path, lines, hints, labels)
        layout = find_layout(path, table.names, _sample(lines, table), hints, labels)
        roles = [role for role in layout.roles if role != "feature"]
        with lines.blamed():
            for columns in gathered(roles, _rows(lines.read(table.start), table, layout, hints)):
                for role in roles:
                    columns[role] = _cleaned(columns[role], role, exported="facesieve" in columns)
                yield columns, lines.done


def only_labels(path: Path, hints: Hints) -> bool:
    """Whether the file has a header for labels, and no features."""
    with open_lines(path, hints) as lines, suppress(InputError):
        table = _find_table(path, lines, hints, labels=True)
        is_results = {"query", "distance"} <= set(table.names)  # as after `identify staff a.npy > a.csv`
        return bool(table.header) and not is_results and not is_header_of_features(table.names, hints)
    return False


def _rows(lines: Iterator[str], table: Table, layout: Layout, hints: Hints) -> Iterator[Row]:
    roles, dimensions = layout
    feature = roles.get("feature")
    width = len(table.names)
    # Labels after the values count from the end, since a row may come with one cell for all its values.
    end = max(dimensions, default=width)
    places = [place - width if place > end else place for role, place in roles.items() if role != "feature"]
    short_width = width - len(dimensions[1:])
    may_have_totals = bool(dimensions) and "facesieve" not in roles
    total = np.zeros((1, len(dimensions)))
    for cells, faces in _split(lines, table, layout):
        if faces is None and not any(map(str.strip, cells)):
            continue
        if len(cells) != (expected := width if faces is None else short_width):
            cells = _fitted(cells, expected, table.delimiter, feature)
        title = may_have_totals and _TOTAL.fullmatch(next(filter(None, cells), ""))
        if faces is None and (dimensions or feature is not None) and (not title or title["name"]):
            faces = read_cell([cells[place] for place in dimensions] or cells[roles["feature"]], hints)
        if title and (not title["name"] or np.linalg.norm(faces - total) < 0.05 * np.linalg.norm(total)):
            raise InputError(f"{title[0]!r} looks like a spreadsheet's totals: delete the row, or rename it")
        if may_have_totals:
            total += faces
        yield [cells[place] for place in places], faces


def _split(lines: Iterator[str], table: Table, layout: Layout) -> Iterator[tuple[list[Any], Any]]:
    """Each row's cells, and None. Or, where its values are plain numbers, one cell stands for those.

    Making a string of each value would take `csv` twice as long as it takes to parse them all.
    """
    pattern = _plain_row(table, layout)
    dim = len(layout.dimensions)
    marks, endings = ("", "\ufeff"), ("\n", "\r\n", "\r", "")
    headers = [mark + table.header + ending for mark in marks for ending in endings if table.header]
    starts_row, faces = True, None

    def shortened() -> Iterator[str]:
        nonlocal starts_row, faces
        for line in lines:
            if starts_row and line in headers:
                continue
            if starts_row and pattern and (match := pattern.fullmatch(line)):
                before, run, after = match.group("before", "run", "after")
                if dim and table.delimiter != ",":
                    run = run.replace(",", ".").replace(table.delimiter, ",")
                if (faces := plain_numbers(run, dim)) is not None:
                    line = f"{before}0{after}"
            starts_row = False  # `csv` asks for more while a quote is open
            yield line

    for cells in _reader(shortened(), table.delimiter, strict=True):
        yield cells, faces
        starts_row, faces = True, None


def _plain_row(table: Table, layout: Layout) -> re.Pattern[str] | None:
    """What finds the values in a line, if they have columns side by side, or are a list in one cell."""
    places = layout.dimensions or [place for role, place in layout.roles.items() if role == "feature"]
    if not places or places != list(range(places[0], places[-1] + 1)):
        return None
    gap = re.escape(table.delimiter)
    before = f'(?: *(?! )(?:(?:"[^"]*")+|[^"{gap}]*){gap}){{{places[0]}}}'
    run = "(?P<run>.*[0-9])" if layout.dimensions else r'(?P<quote>"?)\[(?P<run>.*)\](?P=quote)'
    after = f"(?:{gap}[^{gap}]*){{{len(table.names) - places[-1] - 1}}}"
    return re.compile(f"(?P<before>{before}){run}(?P<after>{after} ?\r?\n?)", re.DOTALL)


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _filled(cells: list[str]) -> list[str]:
    """Without the empty cells that spreadsheets leave on the right."""
    return next((cells[:end] for end in range(len(cells), 0, -1) if cells[end - 1].strip()), [])


def _rejoined(cells: list[str], delimiter: str) -> list[str]:
    """With each list in brackets as one cell, though it had no quotes around it."""
    groups: list[list[str]] = []
    depth = 0
    for cell in cells:
        if not depth:
            groups.append([])
        groups[-1].append(cell)
        depth += cell.count("[") - cell.count("]")
    return cells if depth else [delimiter.join(group) for group in groups]


def _fitted(cells: list[str], width: int, delimiter: str, feature: int | None) -> list[Any]:
    """A cell for each column. The values of a feature in the last column may run on past it."""
    if len(cells) > width and feature == width - 1 and is_number(cells[feature]):
        return [*cells[:feature], _filled(cells[feature:])]
    joined = cells if feature is None else _rejoined(cells, delimiter)
    if len(joined) < width or _filled(joined[width:]):
        more = "too many" if len(cells) > width else "too few"
        raise InputError(f"there are {more} cells, by {abs(len(cells) - width)}")
    return joined[:width]


def _cleaned(cells: list[str], role: str, exported: bool) -> list[Any]:
    """Exports keep their text exactly. In other files, spaces around a cell are an accident."""
    if exported:
        return list(map(unmarked, cells))
    missing = {"\\N", *_NO_SUBJECT} if role == "subject" else {"\\N"}
    cells = ["" if cell in missing else cell for cell in map(str.strip, cells)]
    if _SAVETXT_NUMBER.fullmatch(cells[0]) and all(is_number(x) and number(x).is_integer() for x in cells):
        return [str(int(number(cell))) for cell in cells]
    return cells


def _join_lone_values(path: Path, lines: Lines) -> None:
    """`np.savetxt` writes a single feature with a value on each line. Those become one line."""
    values = []
    for line in islice(lines.peek(), MAX_DIM + 1):
        if "," in line or not (is_number(line) or line.isspace()):
            return
        values += line.split()
    if len(values) > 1:
        warnings.warn(f"{path}: its {len(values)} lines are read as one feature", stacklevel=2)
        lines.ahead = [",".join(values)]


def _find_table(path: Path, lines: Lines, hints: Hints, labels: bool) -> Table:
    """Pass over any titles to the header, or to the first row if there is no header."""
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
    cells = next(_reader(chain([line], rest), delimiter), [])
    cells = _filled(_rejoined(cells, delimiter))
    if len(cells) > 2 * MAX_DIM:
        raise InputError(f"line {start + 1} has far more cells than the {MAX_DIM} that a feature may have")
    return cells


def _sample(lines: Lines, table: Table) -> Iterator[list[str]]:
    """The first rows, each made to fit. `_rows` will complain of those that do not."""
    width = len(table.names)
    for cells in _reader(lines.peek(table.start), table.delimiter):
        if _filled(cells) and cells[:width] != table.names:
            cells = _rejoined(cells, table.delimiter) if len(cells) > width else cells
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
