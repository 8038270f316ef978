"""The formats, by the ending of a file's name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from facesieve.errors import InputError
from facesieve.formats import arrays, delimited, parquet, records, writers
from facesieve.formats.columns import Stream


class Kind(NamedTuple):
    read: Callable[..., Stream]
    write: Callable[..., None] | None
    holds: Literal["values", "scalars", "labels"]  # each includes those before; a side file takes the rest


KINDS = {
    ".npy": Kind(arrays.read_npy, writers.write_npy, "values"),
    ".npz": Kind(arrays.read_npz, writers.write_npz, "labels"),
    ".csv": Kind(delimited.read, writers.write_csv, "labels"),
    ".tsv": Kind(delimited.read, partial(writers.write_csv, delimiter="\t"), "labels"),
    ".txt": Kind(delimited.read, None, "labels"),
    ".jsonl": Kind(records.read_lines, writers.write_jsonl, "labels"),
    ".ndjson": Kind(records.read_lines, writers.write_jsonl, "labels"),
    ".json": Kind(records.read_whole, None, "labels"),
    ".parquet": Kind(parquet.read, parquet.write, "labels"),
    ".fvecs": Kind(arrays.read_fvecs, writers.write_fvecs, "values"),
    ".raw": Kind(arrays.read_raw, writers.write_raw, "scalars"),
    ".bin": Kind(arrays.read_raw, writers.write_raw, "scalars"),
}


def kind_of(path: Path, endings: list[str] | None = None) -> Kind:
    if path.suffix.lower() not in (endings or KINDS):
        raise InputError(f"the name must end in one of {' '.join(endings or KINDS)}")
    return KINDS[path.suffix.lower()]


def side_file(path: Path) -> Path:
    """Where the labels of an array file are kept: faces.npy.csv for faces.npy."""
    return path.with_name(path.name + ".csv")
