"""For each format but Parquet, how a stream of columns is written to a file."""

import os
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import orjson
from numpy.lib import format as npy

from facesieve.errors import InputError
from facesieve.formats.arrays import fvecs_record
from facesieve.formats.cells import csv_column, csv_line
from facesieve.formats.columns import Columns
from facesieve.standard import Features

# The one float32 whose shortest decimal, read as float64 and then narrowed, gives its neighbour.
_ROUNDS_TWICE = np.uint32(0x15AE43FD).view(np.float32)


def write_npy(file: IO[bytes], stream: Iterable[Columns]) -> None:
    count = 0
    for columns in stream:
        values = np.ascontiguousarray(columns["feature"])
        count += len(values)
        header = npy.header_data_from_array_1_0(values) | {"shape": (count, values.shape[1])}
        file.seek(0)  # numpy pads the header so that the first axis can grow in place
        npy.write_array_header_1_0(file, header)
        file.seek(0, os.SEEK_END)
        file.write(values.data)


def write_npz(file: IO[bytes], stream: Iterable[Columns]) -> None:
    held: dict[str, list[Any]] = defaultdict(list)  # a zip file takes one array at a time, so labels wait

    def features() -> Iterator[Columns]:
        for columns in stream:
            yield {"feature": columns.pop("feature")}
            held["facesieve"] = columns.pop("facesieve")[:1]
            for name in ("subject", "tags"):
                columns[name] = ["" if cell is None else str(cell) for cell in columns[name]]
            for name, cells in columns.items():
                held[name] += cells

    with zipfile.ZipFile(file, "w") as archive, TemporaryFile(dir=Path(file.name).parent) as spool:
        write_npy(spool, features())  # a zip file cannot go back to its header
        spool.seek(0)
        with archive.open("feature.npy", "w", force_zip64=True) as member:
            shutil.copyfileobj(spool, member, 1 << 20)
        for name, cells in held.items():
            if isinstance(cells[0], str) and not _suits_numpy(cells):
                archive.writestr(f"{name}.json", orjson.dumps(cells))
                continue
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.array(cells, np.float32 if name in ("scale", "offset") else None))


def _suits_numpy(texts: list[str]) -> bool:
    """numpy pads every text to the length of the longest, with NULs that it drops again."""
    lengths = list(map(len, texts))
    mean = sum(lengths) / len(lengths)
    return max(lengths) <= 64 + 4 * mean and not any(text.endswith("\0") for text in texts)


def write_fvecs(file: IO[bytes], stream: Iterable[Columns]) -> None:
    for columns in stream:
        values = columns["feature"]
        if values.dtype == np.float64:
            raise InputError("a .fvecs file holds float32, which would round these float64 features")
        records = np.empty(len(values), fvecs_record(values.shape[1]))
        records["dim"], records["values"] = values.shape[1], values
        file.write(records.view(np.uint8).data)


def write_raw(file: IO[bytes], stream: Iterable[Columns]) -> None:
    for columns in stream:
        file.write(Features(columns["feature"], columns.get("scale"), columns.get("offset")).to_bytes())


def write_jsonl(file: IO[bytes], stream: Iterable[Columns]) -> None:
    for columns in stream:
        columns["feature"] = map(orjson.Fragment, _number_lists(columns["feature"]))
        columns["tags"] = (tags and orjson.Fragment(tags) for tags in columns["tags"])
        for row in zip(*columns.values(), strict=True):
            record = {name: cell for name, cell in zip(columns, row, strict=True) if cell is not None}
            file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))


def write_csv(file: IO[bytes], stream: Iterable[Columns], delimiter: str = ",") -> None:
    for columns in stream:
        values = columns.pop("feature", None)
        if not file.tell():
            dimensions = [] if values is None else [f"f{place}" for place in range(values.shape[1])]
            header = csv_line([*columns, *dimensions], delimiter)
            file.write(f"{header}\n".encode("utf-8-sig"))  # Excel reads UTF-8 only after its mark
        cells: list[Iterable[str]] = list(map(csv_column, columns.values()))
        if values is not None:
            cells.append(row[1:-1].decode().replace(",", delimiter) for row in _number_lists(values))
        file.write("\n".join([*map(delimiter.join, zip(*cells, strict=True)), ""]).encode())


def _number_lists(values: np.ndarray) -> Iterator[bytes]:
    """Each row as a JSON list of the shortest decimals that read back to the same bits."""
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    elif values.dtype == np.float32 and (np.abs(values) == _ROUNDS_TWICE).any():
        values = values.astype(np.float64)
    return (orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY) for row in np.ascontiguousarray(values))
