"""CSV and TSV."""

import csv
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from facesieve.errors import InputError
from facesieve.formats.cells import csv_column, csv_line, unmarked
from facesieve.formats.columns import Columns, Hints, Layout, Stream, chunk_rows, find_layout, no_features
from facesieve.formats.files import blamed
from facesieve.formats.lines import Lines
from facesieve.formats.numbers import Values, number, number_list, number_rows, quick_json
from facesieve.standard.features import STANDARD_DIMS

_DELIMITERS = "\t;,| "  # a decimal comma makes any row look comma-separated, so the semicolon goes first
_MARK = "\ufeff"  # Excel reads UTF-8 only after this
_SAMPLE_LINES = 50
_NUMBERED_HEADER = 16  # a shorter line such as 0,1,2 is taken for data
# What a spreadsheet calls a row that it computed from the others.
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average|[合总總小][计計]|平均值?)\W*", re.IGNORECASE)
_LIST = re.compile(r"\[\s*(np\.\w+\()?-?[0-9]+[., ]")


class Table(NamedTuple):
    delimiter: str
    names: list[str]
    layout: Layout
    start: int  # lines before the first row


def read(path: Path, hints: Hints, labels: bool = False) -> Stream:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))  # a gallery's tags have no limit
    with Lines(path, hints.encoding) as lines:
        sample = list(islice(lines.file, _SAMPLE_LINES))
        if not any(line.strip() for line in sample):
            raise InputError("the file is empty")
        table = _find_table(sample, hints, labels)
        table.layout.confirm(table.names, labels)
        lines.resume(sample, table.start)
        with lines.blamed(csv.Error):
            for columns in _gathered(lines, table):
                yield columns, lines.done


def only_labels(path: Path, hints: Hints) -> bool:
    """Whether the file has a header for labels, and no features."""
    with blamed(path), Lines(path, hints.encoding) as lines:
        sample = list(islice(lines.file, _SAMPLE_LINES))
    with suppress(InputError):
        names = _find_table(sample, hints, labels=True).names
        is_results = {"query", "distance"} <= set(names)  # as after `identify staff a.npy > a.csv`
        return not (is_results or find_layout(names, hints).has_features)
    return False


def _gathered(lines: Iterable[str], table: Table) -> Iterator[Columns]:
    roles, dimensions = table.layout
    # Those after the values count from the end, since a row may come without its values' cells.
    end = dimensions[-1] if dimensions else len(table.names)
    labels = {role: n - len(table.names) if n > end else n for role, n in roles.items() if role != "feature"}
    # Exports keep their text exactly. In other files, spaces around a cell are an accident.
    exported = "facesieve" in roles
    clean = unmarked if exported else str.strip
    values = Values(len(dimensions)) if dimensions else None
    kept: list[str] = []  # the labels of one row after another; a list a row would keep the collector busy
    places, count, has_features = list(labels.values()), 0, table.layout.has_features

    def take() -> Columns:
        columns: Columns = {role: list(map(clean, kept[n :: len(labels)])) for n, role in enumerate(labels)}
        kept.clear()
        if "subject" in columns and not exported:  # or Zoë, copied from a Mac, would be a second person
            columns["subject"] = [unicodedata.normalize("NFC", cell) for cell in columns["subject"]]
        return columns | ({"feature": values.take()} if values else {})

    most = chunk_rows(1)
    for cells, numbers in _rows(iter(lines), table):
        if dimensions and not exported and _TOTAL.fullmatch(title := next(filter(None, cells), "")):
            raise InputError(
                f"{title!r} looks like a spreadsheet's totals: delete the row, or rename it if it is a face"
            )
        if has_features:
            if numbers is None:
                numbers = [cells[n] for n in dimensions] or number_list(cells[roles["feature"]])
            values = values or Values(len(numbers))
            values.add(numbers)
        for place in places:
            kept.append(cells[place])
        count += 1
        if values.full if values else count == most:
            count = 0
            yield take()
    if count:
        yield take()


def _rows(lines: Iterator[str], table: Table) -> Iterator[tuple[list[str], Any]]:
    """Each row's cells. A plain row's values come parsed instead, which saves making a string of each."""
    delimiter, names, (roles, dimensions), _ = table
    first, last = (dimensions[0], dimensions[-1]) if dimensions else (0, 0)
    together, header = dimensions == list(range(first, last + 1)), delimiter.join(names)
    named, listed = _filled(names), roles.get("feature")
    handed: list[str] = []  # a line for `reader`, which takes more by itself while a quote is open
    reader = _reader(iter(lambda: handed.pop() if handed else next(lines), None), delimiter, strict=True)
    for line in lines:
        text, quoted = line.rstrip("\r\n"), '"' in line
        if together and not quoted and text != header:
            *before, body = text.split(delimiter, first)
            body, *after = body.rsplit(delimiter, len(names) - last - 1)
            if delimiter != ",":
                body = body.replace(",", ".").replace(delimiter, ",")
            cells, numbers = before + after, quick_json(f"[{body}]")
            if isinstance(numbers, np.ndarray) and len(dimensions) == len(numbers) == len(names) - len(cells):
                yield cells, numbers
                continue
        if not quoted and delimiter != " " and " " not in text:
            cells = text.split(delimiter)
        elif listed is None or not (cells := _around_list(text, delimiter, listed)):
            handed.append(line)
            cells = next(reader)
        if len(cells) == len(names) and (lead := cells[0].lstrip(_MARK)).strip() and lead != names[0]:
            yield cells, None
        elif any(map(str.strip, cells)) and [cells[0].lstrip(_MARK), *cells[1:]] != names:  # joined files
            if len(cells) < named or _filled(cells) > len(names):
                raise InputError(f"there are {len(cells)} cells, but the table has {len(names)} columns")
            yield [*cells, *[""] * (len(names) - len(cells))][: len(names)], None


def _around_list(text: str, delimiter: str, place: int) -> list[str]:
    """A line's cells, if only the one at `place` is quoted, or else none. `csv` is slow over a long cell."""
    before, _, rest = text.partition('"')
    body, closed, after = rest.partition('"')
    if not closed or '"' in after:
        return []
    cells = _split(before + '""""' + after, delimiter)  # in its place, a cell that holds one quote
    return [*cells[:place], body, *cells[place + 1 :]] if cells[place : place + 1] == ['"'] else []


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _split(line: str, delimiter: str) -> list[str]:
    return next(_reader([line], delimiter), [])


def _filled(cells: list[str]) -> int:
    """How many cells there are, without the empty ones that spreadsheets leave on the right."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _find_table(sample: list[str], hints: Hints, labels: bool) -> Table:
    """Pass over any titles to the header, or to the first row if there is no header."""
    widest: list[str] = []
    for start, line in enumerate(sample):
        if _LIST.search(line):
            break
        for delimiter in (each for each in _DELIMITERS if each in line or each == ","):
            cells = _split(line.removeprefix("# "), delimiter)  # as numpy.savetxt marks a header
            if not labels and _is_data(cells) and not line.startswith("#"):
                if any(text.strip(_DELIMITERS + "\r\n") for text in sample[:start]):
                    warnings.warn(f"no header is found, so reading starts at line {start + 1}", stacklevel=2)
                return _headerless([_split(text, delimiter) for text in sample[start:]], delimiter, start)
            if delimiter != " " or (len(cells) > _NUMBERED_HEADER and not re.search("[\t;,|]", line)):
                layout, widest = find_layout(cells, hints, labels), max(widest, cells, key=len)
                if layout.roles.keys() - {"model"} if labels else layout.has_features:
                    free = hints.id_column is None and 0 not in layout.roles.values()
                    if free and _has_named_rows(cells, sample[start + 1 :], delimiter):
                        layout.roles.setdefault("id", 0)
                    return Table(delimiter, cells, layout, start + 1)
    raise InputError("no header names an id or a subject column") if labels else no_features(widest)


def _has_named_rows(header: list[str], lines: list[str], delimiter: str) -> bool:
    """Whether the first column is an index of names, which pandas and R write with no heading."""
    first = next(filter(None, (_split(line, delimiter) for line in lines)), [""])[0].strip()
    return not header[0] and bool(first) and not _is_number(first)


def _is_number(cell: str) -> bool:
    try:
        number(cell)
    except InputError:
        return False
    return True


def _is_data(cells: list[str]) -> bool:
    numbers = [cell.strip() for cell in cells if _is_number(cell)]
    if len(numbers) < max(2, _filled(cells) / 2):
        return False
    counts = any(numbers == [str(n + first) for n in range(len(numbers))] for first in (0, 1))
    return not counts or (len(numbers) < _NUMBERED_HEADER and _is_number(cells[0]))  # pandas' header counts


def _headerless(rows: list[list[str]], delimiter: str, start: int) -> Table:
    """Up to two cells of text come first: the id and the subject. The rest are values."""
    width = _filled(rows[0])
    texts = min(2, next(n for n, cell in enumerate(rows[0]) if _is_number(cell)))
    rows = [row[:width] for row in rows if len(row) >= width and any(row)]

    def whole(place: int) -> bool:
        return all(row[place].strip().lstrip("-").isdigit() for row in rows)

    all_whole = all(map(whole, range(texts, width)))
    if width > 2 and rows[0] == [str(n) for n in range(width)] and not all_whole:
        raise InputError(f"line {start + 1} may be a header or a feature: use a header such as f0,f1,…")
    for place in (texts, width - 1):
        if whole(place) and (width - texts - 1 in STANDARD_DIMS or (len(rows) > 1 and not all_whole)):
            raise InputError(
                f"column {place + 1} holds whole numbers, such as {rows[0][place]}, which may be labels or "
                "values: add a header such as id,f0,f1,…"
            )
    names = ["id", "subject"][:texts] + [f"f{n}" for n in range(width - texts)]
    return Table(delimiter, names, find_layout(names, Hints()), start)


def write(file: IO[bytes], stream: Iterable[Columns], delimiter: str = ",") -> None:
    for n, columns in enumerate(stream):
        write_rows(file, columns, n == 0, delimiter)


def write_rows(file: IO[bytes], columns: Columns, header: bool, delimiter: str = ",") -> None:
    values, gap = columns.pop("feature", None), delimiter.encode()
    if header:
        dimensions = [] if values is None else [f"f{place}" for place in range(values.shape[1])]
        file.write(f"{_MARK}{csv_line([*columns, *dimensions], delimiter)}\n".encode())
    lines = map(delimiter.join, zip(*map(csv_column, columns.values()), strict=True))
    if values is None:
        file.write("\n".join([*lines, ""]).encode())
        return
    for line, row in zip(lines, number_rows(values), strict=True):
        numbers = row[1:-1] if gap == b"," else row[1:-1].replace(b",", gap)
        file.write(b"%b%b%b\n" % (line.encode(), gap, numbers))
