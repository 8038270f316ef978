"""Reading arrays as they lie in memory: .npy, .npz, .fvecs and the standard's raw records. Never a pickle."""

import errno
import math
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import orjson
from numpy.lib import format as npy

from facesieve.errors import InputError
from facesieve.formats.columns import Stream, chunk_rows, counted_from, gathered
from facesieve.formats.hints import Hints
from facesieve.formats.roles import find_layout, named_roles, no_features
from facesieve.formats.vectors import matrix_shape, read_cell
from facesieve.standard import Features, padded_dim
from facesieve.standard.features import record_dtype

_BAD_HEADER = (ValueError, TypeError, SyntaxError, TokenError)
_BAD_ARCHIVE = (EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, OSError)


class _Array:
    """An array in the .npy format, read some rows at a time."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        if (version := npy.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"its version, {version}, is unknown")
        self.file = file
        # Version 3 differs from 2 only in the names of fields, which features do not have.
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        self.shape, self.by_column, self.dtype = read_header(self)
        self.start = file.tell()
        if self.dtype.hasobject:
            raise InputError("it holds pickled objects, which are unsafe to load: save numbers or strings")
        if self.dtype == "V2":
            raise InputError("numpy cannot read bfloat16, which this seems to be: save it as float32")
        if min(self.shape, default=0) < 0 or size - self.start != math.prod(self.shape) * self.dtype.itemsize:
            raise InputError(f"{size - self.start} bytes of data do not make {self.shape} {self.dtype}")

    def read(self, size: int = 0) -> bytes:
        """For numpy, which reads all that a header claims to be, up to 4 GiB, before it checks that."""
        if size >= 1 << 16:
            raise ValueError(f"its header claims {size} bytes")
        return self.file.read(size)

    def rows(self, count: int, *row_shape: int) -> np.ndarray:
        rows = np.empty((count, *row_shape), self.dtype)
        if self.file.readinto(rows.reshape(-1).view(np.uint8)) < rows.nbytes:  # type: ignore[attr-defined]
            raise EOFError("an array is cut short")
        return rows

    def whole(self) -> np.ndarray:
        return self.rows(*self.shape[::-1]).T if self.by_column else self.rows(*self.shape or (1,))

    def labels(self) -> list[Any]:
        if math.prod(self.shape[1:]) != 1:
            raise InputError(f"labels must be one value for each feature, not shape {self.shape}")
        column = self.whole().reshape(-1)
        return (np.char.decode(column, "utf-8") if column.dtype.kind == "S" else column).tolist()


@contextmanager
def _damage(kind: str) -> Iterator[None]:
    try:
        yield
    except (*_BAD_HEADER, *_BAD_ARCHIVE) as error:
        # EINVAL is a seek to a damaged offset.
        if isinstance(error, InputError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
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
            subjects = array.labels()
            yield from (({"subject": subjects[rows]}, done) for rows, done in _spans(len(subjects), 1))
            return
        count, dim = matrix_shape(array.shape)
        values = np.asarray(np.load(path, mmap_mode="r")).reshape(count, dim)
        for rows, done in _spans(count, dim):
            yield {"feature": values[rows]}, done


def read_npz(path: Path, hints: Hints) -> Stream:
    with _damage(".npz"), zipfile.ZipFile(path) as archive:
        members = [each for each in archive.infolist() if each.filename.endswith((".npy", ".json"))]
        names = [member.filename.rpartition(".")[0] for member in members]

        def opened(member: zipfile.ZipInfo) -> _Array:
            return _Array(archive.open(member), member.file_size)

        def first_row() -> Iterator[list[Any]]:
            """Enough of it to tell features from labels."""
            shapes = [opened(member).shape[1:] for member in members]
            yield [np.broadcast_to(0.0, shape) if shape else None for shape in shapes]

        if not named_roles(names, hints) and _are_all_faces([opened(member) for member in members]):
            people = [[name if len(names) > 1 else None] for name in names]
            if len(names) > 1:
                warnings.warn(f"{path}: the subject is each array's name ({names[0]!r:.30})", stacklevel=2)
            faces = (read_cell(opened(member).whole(), hints) for member in members)
            yield from ((each, 1.0) for each in gathered(["subject"], zip(people, faces, strict=True)))
            return
        roles = find_layout(path, names, first_row(), hints).roles
        if "feature" not in roles:
            raise no_features(names, hints)
        array = opened(members[roles.pop("feature")])
        count, dim = matrix_shape(array.shape)
        columns = {}
        for role, place in roles.items():
            member = members[place]
            is_json = member.filename.endswith(".json")  # as an export holds labels of very unequal length
            cells = list(orjson.loads(archive.read(member))) if is_json else opened(member).labels()
            columns[role] = cells * count if len(cells) == 1 and role not in ("id", "subject") else cells
            if len(columns[role]) != count:
                raise InputError(f"array {names[place]!r} has {len(cells)} rows, for {count} features")
        whole = array.whole().reshape(count, dim) if array.by_column else None
        for rows, done in _spans(count, dim):
            values = array.rows(rows.stop - rows.start, dim) if whole is None else whole[rows]
            yield {role: cells[rows] for role, cells in columns.items()} | {"feature": values}, done


def _are_all_faces(arrays: list[_Array]) -> bool:
    """Whether there is an array for each person, or just one short vector."""
    dims = {array.shape[-1:] for array in arrays}
    is_matrix = len(arrays) == 1 and len(arrays[0].shape) > 1  # which can be streamed
    return len(dims) == 1 and len({array.dtype.kind for array in arrays}) == 1 and not is_matrix


def _mapped(path: Path, record: np.dtype, what: str) -> np.ndarray:
    size = path.stat().st_size
    if size % record.itemsize:
        raise InputError(f"{size} bytes are not whole records of {record.itemsize}: {what}")
    return np.asarray(np.memmap(path, record, "r")) if size else np.empty(0, record)


def fvecs_record(dim: int) -> np.dtype:
    return np.dtype([("dim", "<i4"), ("values", "<f4", (dim,))])


def read_fvecs(path: Path, hints: Hints) -> Stream:
    with path.open("rb") as file:
        dim = int.from_bytes(file.read(4), "little", signed=True)
    padded_dim(dim)
    records = _mapped(path, fvecs_record(dim), f"a dimension and {dim} float32 values")
    for rows, done in _spans(len(records), dim):
        if (odd := records["dim"][rows] != dim).any():
            raise InputError(f"row {rows.start + odd.argmax()} does not have the first's dimension, {dim}")
        yield {"feature": records["values"][rows]}, done


def read_raw(path: Path, hints: Hints) -> Stream:
    if hints.raw is None:
        advice = "set {raw} to their dimension, type and number of scalars, such as 512,int8,1"
        raise hints.error("raw records do not describe themselves", advice)
    dim, dtype, scalars = hints.raw
    what = f"{padded_dim(dim)} {dtype} values and {scalars} float32 scalars"
    records = _mapped(path, record_dtype(dim, dtype, scalars), what)
    for rows, done in _spans(len(records), dim):
        with counted_from(rows.start):
            features = Features.from_bytes(records[rows].view(np.uint8), dim, dtype, scalars)
        yield {"feature": features}, done
