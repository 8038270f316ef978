"""Arrays as they lie in memory: .npy, .npz, .fvecs and the standard's raw records. Never a pickle."""

import errno
import math
import os
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from types import SimpleNamespace
from typing import IO

import numpy as np
from numpy.lib import format as npy

from facesieve.errors import InputError
from facesieve.formats.columns import Columns, Hints, Stream, chunk_rows, find_layout, listed
from facesieve.standard import Features, padded_dim
from facesieve.standard.features import record_dtype

_DAMAGE = (
    ValueError,
    TypeError,
    EOFError,
    SyntaxError,
    TokenError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def _of_header(file: IO[bytes], size: int) -> bytes:
    """numpy reads all that a header claims to be, up to 4 GiB, before it checks that length."""
    if size >= 1 << 16:
        raise ValueError(f"its header claims {size} bytes")
    return file.read(size)


class _Array:
    """An array in the .npy format, read some rows at a time."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        if (version := npy.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"its version, {version}, is unknown")
        # Version 3 differs from 2 only in the names of fields, which features do not have.
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        self.shape, self.by_column, self.dtype = read_header(SimpleNamespace(read=partial(_of_header, file)))
        self.file, self.start = file, file.tell()
        if self.dtype.hasobject:
            raise InputError("it holds pickled objects, which are unsafe to load: save numbers or strings")
        if min(self.shape, default=0) < 0 or size - self.start != math.prod(self.shape) * self.dtype.itemsize:
            raise InputError(f"{size - self.start} bytes of data do not make {self.shape} {self.dtype}")

    def rows(self, count: int, *row_shape: int) -> np.ndarray:
        rows = np.empty((count, *row_shape), self.dtype)
        if self.file.readinto(rows.reshape(-1).view(np.uint8)) < rows.nbytes:  # type: ignore[attr-defined]
            raise EOFError("an array is cut short")
        return rows

    def whole(self) -> np.ndarray:
        return self.rows(*self.shape[::-1]).T if self.by_column else self.rows(*self.shape or (1,))

    def feature_shape(self) -> tuple[int, int]:
        if not self.shape or self.shape[1:-1] not in ((), (1,)):  # stacked model outputs are (n, 1, d)
            raise InputError(f"features must have shape (d,) or (n, d), not {self.shape}")
        padded_dim(self.shape[-1])
        return math.prod(self.shape[:-1]), self.shape[-1]


@contextmanager
def _damage(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, OSError) as error:
        # EINVAL is a seek to a damaged offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(f"this is not a sound {kind} file: {error}") from None


def _spans(count: int, dim: int) -> Iterator[tuple[slice, float]]:
    """The rows of each chunk, and the fraction done after it. No rows still make one empty chunk."""
    for start in range(0, count or 1, chunk_rows(dim)):
        stop = min(start + chunk_rows(dim), count)
        yield slice(start, stop), stop / (count or 1)


def read_npy(path: Path, hints: Hints, labels: bool = False) -> Stream:
    with _damage(".npy"), path.open("rb") as file:
        array = _Array(file, path.stat().st_size)
        if labels:
            yield {"subject": _labels(array, "the array").tolist()}, 1.0
            return
        count, dim = array.feature_shape()
        if count:
            order = "F" if array.by_column else "C"
            values = np.asarray(np.memmap(file, array.dtype, "r", array.start, (count, dim), order))  # type: ignore[call-overload]
        for rows, done in _spans(count, dim):
            yield {"feature": values[rows] if count else array.rows(0, dim)}, done


def read_npz(path: Path, hints: Hints) -> Stream:
    with _damage(".npz"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        names = [member.filename.removesuffix(".npy") for member in members]
        layout = find_layout(names, hints, labels=True)
        roles = layout.roles

        def opened(place: int) -> _Array:
            try:
                return _Array(archive.open(members[place]), members[place].file_size)
            except InputError as error:
                raise InputError(f"array {names[place]!r}: {error}") from None

        others = [place for place in range(len(names)) if place not in roles.values()]
        named = [place for place in others if "feature" in find_layout([names[place]], hints).roles]
        if not named and hints.feature_column is None:
            named = [place for place in others if len(others) == 1 or len(opened(place).shape) > 1]
        if len(named) != 1:
            raise InputError(f"name the features with --feature-column: the arrays are {listed(names)}")
        columns = {role: _labels(opened(place), f"array {names[place]!r}") for role, place in roles.items()}
        roles["feature"] = named[0]
        layout.confirm(names)
        array = opened(named[0])
        count, dim = array.feature_shape()
        for role, column in columns.items():
            if len(column) == 1 and role not in ("id", "subject"):
                columns[role] = np.broadcast_to(column, count)
            elif len(column) != count:
                raise InputError(f"array {names[roles[role]]!r} has {len(column)} rows, for {count} features")
        whole = array.whole().reshape(count, dim) if array.by_column else None
        for rows, done in _spans(count, dim):
            values = array.rows(rows.stop - rows.start, dim) if whole is None else whole[rows]
            yield (
                {role: column[rows].tolist() for role, column in columns.items()} | {"feature": values},
                done,
            )


def _labels(array: _Array, what: str) -> np.ndarray:
    if math.prod(array.shape[1:]) != 1:
        raise InputError(f"{what} must hold one value for each feature, not shape {array.shape}")
    column = array.whole().reshape(-1)
    return np.char.decode(column, "utf-8") if column.dtype.kind == "S" else column


def _mapped(path: Path, record: np.dtype, what: str) -> np.ndarray:
    size = path.stat().st_size
    if size % record.itemsize:
        raise InputError(f"{size} bytes are not whole records of {record.itemsize}: {what}")
    return np.asarray(np.memmap(path, record, "r")) if size else np.empty(0, record)


def _fvecs_record(dim: int) -> np.dtype:
    return np.dtype([("dim", "<i4"), ("values", "<f4", (dim,))])


def read_fvecs(path: Path, hints: Hints) -> Stream:
    with path.open("rb") as file:
        dim = int.from_bytes(file.read(4), "little", signed=True)
    padded_dim(dim)
    records = _mapped(path, _fvecs_record(dim), f"a dimension and {dim} float32 values")
    for rows, done in _spans(len(records), dim):
        if (odd := records["dim"][rows] != dim).any():
            raise InputError(
                f"row {rows.start + odd.argmax()} does not have the first row's dimension, {dim}"
            )
        yield {"feature": records["values"][rows]}, done


def read_raw(path: Path, hints: Hints) -> Stream:
    if hints.raw is None:
        raise InputError(
            "raw records do not describe themselves: give DIM,TYPE,SCALARS, as in --raw 512,int8,1"
        )
    dim, dtype, scalars = hints.raw
    what = f"{padded_dim(dim)} {dtype} values and {scalars} float32 scalars"
    records = _mapped(path, record_dtype(dim, dtype, scalars), what)
    for rows, done in _spans(len(records), dim):
        try:
            features = Features.from_bytes(records[rows].view(np.uint8), dim, dtype, scalars)
        except InputError as error:
            raise InputError(f"counting from row {rows.start}, {error}" if rows.start else error) from None
        found = {"feature": features.values, "scale": features.scale, "offset": features.offset}
        yield {role: column for role, column in found.items() if column is not None}, done


def write_npy(file: IO[bytes], stream: Iterable[Columns]) -> None:
    count = 0
    for columns in stream:
        values = np.ascontiguousarray(columns["feature"])
        count += len(values)
        file.seek(0)  # numpy pads the header so that the first axis can grow in place
        npy.write_array_header_1_0(
            file, npy.header_data_from_array_1_0(values) | {"shape": (count, values.shape[1])}
        )
        file.seek(0, os.SEEK_END)
        file.write(values.data)


def write_npz(file: IO[bytes], stream: Iterable[Columns]) -> None:
    held = defaultdict(list)  # a zip file takes one array at a time, so the small ones wait

    def features() -> Iterator[Columns]:
        for columns in stream:
            yield {"feature": columns.pop("feature")}
            held["facesieve"] = [np.array(columns.pop("facesieve")[:1])]
            for name in ("subject", "tags"):
                columns[name] = ["" if cell is None else str(cell) for cell in columns[name]]
            for name, cells in columns.items():
                held[name].append(np.array(cells, np.float32 if name in ("scale", "offset") else None))
                if held[name][-1].tolist() != cells:
                    raise InputError(f"numpy drops a NUL from the end of one {name}: export another format")

    with zipfile.ZipFile(file, "w") as archive, TemporaryFile(dir=Path(file.name).parent) as spool:
        write_npy(spool, features())  # a zip file cannot go back to its header
        spool.seek(0)
        with archive.open("feature.npy", "w", force_zip64=True) as member:
            shutil.copyfileobj(spool, member, 1 << 20)
        for name, parts in held.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.concatenate(parts), allow_pickle=False)


def write_fvecs(file: IO[bytes], stream: Iterable[Columns]) -> None:
    for columns in stream:
        values = columns["feature"]
        if values.dtype == np.float64:
            raise InputError("a .fvecs file holds float32, which would round these float64 features")
        records = np.empty(len(values), _fvecs_record(values.shape[1]))
        records["dim"], records["values"] = values.shape[1], values
        file.write(records.view(np.uint8).data)


def write_raw(file: IO[bytes], stream: Iterable[Columns]) -> None:
    for columns in stream:
        file.write(Features(columns["feature"], columns.get("scale"), columns.get("offset")).to_bytes())
