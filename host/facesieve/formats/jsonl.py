"""JSON Lines, and a JSON list of the same records."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from facesieve.errors import InputError
from facesieve.formats.columns import Columns, Hints, Stream, chunk_rows, find_layout
from facesieve.formats.lines import Lines
from facesieve.formats.numbers import Values, number_list, number_rows, quick_json


def read(path: Path, hints: Hints, labels: bool = False) -> Stream:
    with Lines(path, hints.encoding, newline=None) as lines, lines.blamed():
        for columns in _gathered((_record(line) for line in lines if not line.isspace()), hints, labels):
            yield columns, lines.done


def read_whole(path: Path, hints: Hints, labels: bool = False) -> Stream:
    with Lines(path, hints.encoding) as lines:
        records = _parse(lines.file.read(), " (JSON Lines need a name that ends in .jsonl)")
        if not isinstance(records, list) or not (records and isinstance(records[0], list | dict)):
            records = [records]

        def counted() -> Iterator[Any]:
            for lines.number, record in enumerate(records):
                yield record

        with lines.blamed(unit="row"):
            for columns in _gathered(counted(), hints, labels):
                yield columns, (lines.number + 1) / len(records)


def _record(line: str) -> Any:
    found = quick_json(line)
    return _parse(line) if found is None else found


def _parse(text: str, advice: str = "") -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg}, at character {error.pos + 1}{advice}") from None


def _gathered(records: Iterable[Any], hints: Hints, labels: bool) -> Iterator[Columns]:
    values: Values | None = None
    kept: list[dict[str, Any]] = []

    @lru_cache(64)
    def keys(names: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
        layout = find_layout(names, hints, labels)
        layout.confirm(names, labels)
        return {role: names[n] for role, n in layout.roles.items()}, [names[n] for n in layout.dimensions]

    def take() -> Columns:
        columns: Columns = {role: [row.get(role) for row in kept] for role in set().union(*kept)}
        kept.clear()
        return columns | ({"feature": values.take()} if values else {})

    for record in records:
        roles, dimensions = keys(tuple(record)) if isinstance(record, dict) else ({}, [])
        row = {role: record[key] for role, key in roles.items()}
        if not labels:
            numbers = [record[key] for key in dimensions] or number_list(row.pop("feature", record))
            values = values or Values(len(numbers))
            values.add(numbers)
        if any(isinstance(cell, np.ndarray) for cell in row.values()):
            raise InputError("only the feature can be a list of numbers")
        kept.append(row)
        if values.full if values else len(kept) == chunk_rows(1):
            yield take()
    if kept:
        yield take()


def write(file: IO[bytes], stream: Iterable[Columns]) -> None:
    for columns in stream:
        columns["feature"] = map(orjson.Fragment, number_rows(columns["feature"]))
        columns["tags"] = (tags and orjson.Fragment(tags) for tags in columns["tags"])
        for row in zip(*columns.values(), strict=True):
            record = {name: cell for name, cell in zip(columns, row, strict=True) if cell is not None}
            file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
