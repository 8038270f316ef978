"""Reading CSV and TSV, a block of lines at a time. The `csv` module finds every cell.

Making a string of each value would take `csv` twice as long as it takes to parse them all. So in a block
where nothing is unusual, the values are cut out of the lines first. Any other block is read row by row.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, filterfalse, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from facesieve.errors import InputError
from facesieve.formats.cells import unmarked
from facesieve.formats.columns import Columns, Row, Stream, chunk_rows, gathered
from facesieve.formats.hints import Hints
from facesieve.formats.lines import Lines, open_lines, refuse_wide
from facesieve.formats.roles import Layout, find_layout, is_header_of_features
from facesieve.formats.tables import Table, cell_reader, filled, find_table, first_rows, rejoined
from facesieve.formats.vectors import is_number, number, plain_rows, read_cell

_NO_SUBJECT = {"NULL", "NA", "N/A", "#N/A", "<NA>", "NaN"}  # as databases, R, Excel and pandas write it
_SAVETXT_NUMBER = re.compile(r"-?[0-9]\.[0-9]{18}e\+(0[0-9]|1[0-4])")
# What a spreadsheet calls a row that it computed from the others. Sum is also a name.
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|average|[合总總小][计計]|平均值?|(?P<name>sum))\W*", re.I)


def read(path: Path, hints: Hints, labels: bool = False) -> Stream:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))  # a gallery's tags have no limit
    with open_lines(path, hints) as lines:
        table = find_table(path, lines, hints, labels)
        layout = find_layout(path, table.names, first_rows(lines, table), hints, labels)
        for columns in _Body(table, layout, hints).read(lines):
            for role in columns.keys() - {"feature"}:
                columns[role] = _cleaned(columns[role], role, exported="facesieve" in columns)
            yield columns, lines.done


def only_labels(path: Path, hints: Hints) -> bool:
    """Whether the file has a header for labels, and no features."""
    with open_lines(path, hints) as lines, suppress(InputError):
        table = find_table(path, lines, hints, labels=True)
        is_results = {"query", "distance"} <= set(table.names)  # as after `identify staff a.npy > a.csv`
        return bool(table.header) and not is_results and not is_header_of_features(table.names, hints)
    return False


class _Body:
    """The rows of a table."""

    def __init__(self, table: Table, layout: Layout, hints: Hints) -> None:
        self.table, self.hints = table, hints
        self.dimensions = layout.dimensions
        self.feature = layout.roles.get("feature")
        self.labels = {role: place for role, place in layout.roles.items() if role != "feature"}
        self.values = self.dimensions if self.feature is None else [self.feature]  # their places
        self.may_have_totals = bool(self.dimensions) and "facesieve" not in self.labels
        self.total = np.zeros(len(self.dimensions))  # of the rows so far

    def read(self, lines: Lines) -> Iterator[Columns]:
        lines_above = self.table.start
        rest = lines.read(lines_above)
        while block := list(islice(rest, chunk_rows(4 * len(self.dimensions) or 1024))):
            refuse_wide(max(block, key=len))
            reader = cell_reader(chain(block, rest), self.table.delimiter, strict=True)  # a quote may run on
            try:
                plain = self._plain(block)
                yield from [plain] if plain else gathered(list(self.labels), self._rows(reader, len(block)))
            except (InputError, csv.Error) as error:
                cause = error if isinstance(error, InputError) else InputError(error)
                raise cause.at(f"line {lines_above + reader.line_num}") from None
            lines_above += max(len(block), reader.line_num)

    def _rows(self, reader: Any, lines: int) -> Iterator[Row]:
        while reader.line_num < lines:
            cells = next(reader)
            if not filled(cells):
                continue
            if filled([cells[0].lstrip("\ufeff# "), *cells[1:]]) == self.table.names:
                continue  # the header again, where files were joined
            cells = self._fitted(cells)
            faces = self._faces(cells) if self.values else None
            yield [cells[place] for place in self.labels.values()], faces

    def _faces(self, cells: list[Any]) -> np.ndarray:
        if self.feature is not None:
            return read_cell(cells[self.feature], self.hints)
        title = self.may_have_totals and _TOTAL.fullmatch(next(filter(None, cells)))
        if not title or title["name"]:
            faces = read_cell([cells[place] for place in self.dimensions], self.hints)
            if not title or np.linalg.norm(faces - self.total) >= 0.05 * np.linalg.norm(self.total):
                self.total += faces[0]
                return faces
        raise InputError(f"{title[0]!r} looks like a spreadsheet's totals: delete the row, or rename it")

    def _fitted(self, cells: list[str]) -> list[Any]:
        """A cell for each column. The values of a feature in the last column may run on past it."""
        width, fitted = len(self.table.names), cells
        if len(cells) > width and self.feature is not None:
            if self.feature == width - 1 and is_number(cells[self.feature]):
                return [*cells[: self.feature], filled(cells[self.feature :])]
            fitted = rejoined(cells, self.table.delimiter)
        if len(fitted) < width or filled(fitted[width:]):
            raise InputError(f"there are {len(cells)} cells, but the table has {width} columns")
        return fitted

    def _plain(self, block: list[str]) -> Columns | None:
        """What `_rows` would make of `block`, if each line is a whole row of plain numbers."""
        table = self.table
        columns: Columns = {}
        block = list(filterfalse(str.isspace, block))
        if table.header and any(map(str.startswith, block, repeat((table.header, "\ufeff")))):
            return None
        if self.values:
            if not (cut := self._cut(block)):
                return None
            block, columns["feature"] = cut
        try:
            rows = list(cell_reader(block, table.delimiter, strict=True))
        except csv.Error:
            return None
        gone = len(self.values[1:])  # the cells that each row lost by the cut
        widths = set(map(len, rows))
        if len(rows) < len(block) or widths != {len(table.names) - gone} or not all(map(any, rows)):
            return None
        if self.may_have_totals:
            if any(map(_TOTAL.fullmatch, chain.from_iterable(rows))):
                return None
            self.total += columns["feature"].sum(axis=0)
        cells = list(zip(*rows, strict=True))
        for role, place in self.labels.items():
            columns[role] = cells[place - gone if gone and place > self.values[0] else place]
        return columns

    def _cut(self, block: list[str]) -> tuple[list[str], np.ndarray] | None:
        """The lines with one cell in place of their values, and those values."""
        first, last, delimiter = self.values[0], self.values[-1], self.table.delimiter
        if self.values != list(range(first, last + 1)):
            return None
        gap = re.escape(delimiter)
        cell = f' *(?! )(?:(?:"[^"]*")+|[^"{gap}]*)'  # wholly in quotes, or with none
        before = f"(?:{cell}{gap}){{{first}}}"
        run = "(?P<run>.*[0-9])" if self.dimensions else r'(?P<quote>"?)\[(?P<run>.*)\](?P=quote)'
        after = f"(?:{gap}[^{gap}]*){{{len(self.table.names) - last - 1}}} ?\r?\n?"
        pattern = re.compile(f"(?P<before>{before}){run}(?P<after>{after})", re.DOTALL)
        matches = list(filter(None, map(pattern.fullmatch, block)))
        if not matches or len(matches) < len(block):
            return None
        dim = len(self.dimensions) or matches[0]["run"].count(",") + 1
        runs = (match["run"] for match in matches)
        if self.dimensions and delimiter != ",":
            runs = (run.replace(",", ".").replace(delimiter, ",") for run in runs)
        if (values := plain_rows(runs, dim)) is None:
            return None
        return [f"{match['before']}0{match['after']}" for match in matches], values


def _cleaned(cells: list[str], role: str, exported: bool) -> list[Any]:
    """Exports keep their text exactly. In other files, spaces around a cell are an accident."""
    if exported:
        return list(map(unmarked, cells))
    missing = {"\\N", *_NO_SUBJECT} if role == "subject" else {"\\N"}
    cells = ["" if cell in missing else cell for cell in map(str.strip, cells)]
    if _SAVETXT_NUMBER.fullmatch(cells[0]) and all(is_number(x) and number(x).is_integer() for x in cells):
        return [str(int(number(cell))) for cell in cells]
    return cells
