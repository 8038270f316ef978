"""Reading JSON and JSON Lines. A line is read just as a whole document is."""

from collections.abc import Iterable, Iterator
from operator import length_hint
from pathlib import Path
from typing import Any

import orjson

from facesieve.errors import InputError
from facesieve.formats.columns import Columns, Row, Stream, gathered
from facesieve.formats.hints import Hints
from facesieve.formats.lines import open_lines, refuse_wide
from facesieve.formats.roles import ROLES, Layout, find_layout, names_feature
from facesieve.formats.vectors import read_cell

Record = dict[str, Any]


def read_lines(path: Path, hints: Hints, labels: bool = False) -> Stream:
    number = 0

    def records() -> Iterator[Record]:
        nonlocal number
        for line in lines.read():
            number += 1
            refuse_wide(line)
            if not line.isspace():
                yield from _records(_parsed(line), hints, labels)

    with open_lines(path, hints) as lines:
        try:
            yield from ((columns, lines.done) for columns in _columns(path, records(), hints, labels))
        except InputError as error:
            raise error.at(f"line {number}") from None


def read_whole(path: Path, hints: Hints, labels: bool = False) -> Stream:
    with open_lines(path, hints) as lines:
        document = _parsed(
            "".join(lines.ahead) + lines.file.read(), " (JSON Lines need a name that ends in .jsonl)"
        )
    records = list(_records(document, hints, labels))
    unread = iter(records)
    try:
        for columns in _columns(path, unread, hints, labels):
            yield columns, 1 - length_hint(unread) / len(records)
    except InputError as error:
        raise error.at(f"row {len(records) - length_hint(unread) - 1}") from None


def _columns(path: Path, records: Iterable[Record], hints: Hints, labels: bool) -> Iterator[Columns]:
    """Records may differ in their keys. The first that has some keys shows what they mean."""
    every_role = [role for role in ROLES | hints.columns() if role != "feature"]
    layouts: dict[tuple[str, ...], Layout] = {}
    found = {"feature"}

    def row(record: Record) -> Row:
        names, cells = tuple(record), list(record.values())
        if names not in layouts:
            layouts[names] = find_layout(path, names, [cells], hints, labels)
            found.update(layouts[names].roles)
        roles, dimensions = layouts[names]
        own = [cells[roles[role]] if role in roles else None for role in every_role]
        if labels:
            return own, None
        return own, read_cell([cells[place] for place in dimensions] or cells[roles["feature"]], hints)

    for columns in gathered(every_role, map(row, records)):
        yield {role: cells for role, cells in columns.items() if role in found}


def _parsed(text: str, advice: str = "") -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg}, at character {error.pos + 1}{advice}") from None


def _records(found: Any, hints: Hints, labels: bool) -> Iterator[Record]:
    """A record for each row, from however the rows were nested."""
    if isinstance(found, list) and (labels or _holds(found, list | dict)):
        for each in found:
            yield from _records(each, hints, labels)
    elif not isinstance(found, dict):
        yield {"subject" if labels else "feature": found}
    elif _are_columns(found, hints):
        for index in next(iter(found.values())):
            yield {"": index} | {name: column[index] for name, column in found.items()}
    elif labels or names_feature(found, hints):
        yield found
    elif _holds(found.get("columns"), str | int) and _holds(
        found.get("data"), list
    ):  # pandas' orient="split"
        names = list(map(str, found["columns"]))
        yield from (dict(zip(names, cells, strict=False)) for cells in found["data"])
    elif len(lists := [key for key in found if _are_faces(found[key], hints)]) == 1:  # {"results": […]}
        shared = {key: cell for key, cell in found.items() if key not in lists}
        yield from (shared | record for record in _records(found[lists[0]], hints, labels))
    elif len(found) > 1 and all(isinstance(cell, list | dict) for cell in found.values()):  # keyed by name
        for key, cell in found.items():
            yield from ({"column1": key} | record for record in _records(cell, hints, labels))
    else:
        yield found


def _holds(found: Any, kind: Any) -> bool:
    return isinstance(found, list) and bool(found) and isinstance(found[0], kind)


def _are_faces(found: Any, hints: Hints) -> bool:
    return _holds(found, dict) and names_feature(found[0], hints)


def _are_columns(found: Record, hints: Hints) -> bool:
    """Whether this is what pandas writes by default: each named column as a dict from index to cell."""
    if len(found) < 2 or not all(isinstance(column, dict) for column in found.values()):
        return False
    first, *others = found.values()
    if any(column.keys() != first.keys() for column in others) or names_feature(first, hints):
        return False
    if all(map(str.isdigit, found)):
        raise InputError("its numbered keys may be rows or columns: save a list of rows")
    return True
