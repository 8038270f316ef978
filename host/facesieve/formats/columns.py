"""What readers yield and writers take: some rows of a file, as columns that are named by their role."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

import numpy as np

from facesieve.errors import InputError
from facesieve.formats.photo_files import PHOTO_ENDINGS

Columns = dict[str, Any]  # "feature" is an (n, d) array, and the others are lists
Stream = Iterator[tuple[Columns, float]]  # with the fraction of the file that has been read
Row = tuple[Sequence[Any], np.ndarray | None]  # its labels, and its faces unless the file has only labels

_CHUNK_VALUES = 1 << 21


def chunk_rows(dim: int) -> int:
    return _CHUNK_VALUES // max(dim, 64)


def gathered(roles: Sequence[str], rows: Iterable[Row]) -> Iterator[Columns]:
    """In chunks, `rows` that have a label for each of `roles`. Each face becomes a row of its own."""
    labels: list[Any] = []  # of one row after another; a list a row would keep the garbage collector busy
    features: list[np.ndarray] = []
    dim, count, most = 0, 0, chunk_rows(1)

    def take() -> Columns:
        columns: Columns = {role: labels[place :: len(roles)] for place, role in enumerate(roles)}
        return columns | ({"feature": np.concatenate(features)} if features else {})

    for cells, faces in rows:
        size, width = (1, 0) if faces is None else faces.shape
        if width != dim:
            if dim:
                raise InputError(f"the feature has {width} values, but the first has {dim}")
            dim, most = width, chunk_rows(width)
        if faces is not None:
            features.append(faces)
        if size > 1:
            _check_shared_subject(dict(zip(roles, cells, strict=True)), size)
        labels += cells if size == 1 else _for_each_face(roles, cells, size)
        count += size
        if count >= most:
            yield take()
            labels, features, count = [], [], 0
    if count:
        yield take()


def _check_shared_subject(labels: dict[str, Any], faces: int) -> None:
    """A cell may hold one person from several photos, or everyone who was found in one photo."""
    id, subject = labels.get("id"), labels.get("subject")
    if subject in (None, "") or isinstance(subject, list):
        return
    if isinstance(id, str) and id.lower().endswith(tuple(PHOTO_ENDINGS)):
        raise InputError(
            f"the photo {id!r:.60} has {faces} faces, which cannot all be {subject!r:.40}: keep only theirs"
        )
    warnings.warn(
        "all the faces in a cell take its row's subject, so none may be a bystander's", stacklevel=1
    )


def _for_each_face(roles: Sequence[str], cells: Sequence[Any], count: int) -> Iterator[Any]:
    """Faces share their row's labels, unless it lists one for each. They number its id, as in a photo."""
    for face in range(count):
        for role, cell in zip(roles, cells, strict=True):
            if role in ("id", "subject") and isinstance(cell, list) and len(cell) == count:
                yield cell[face]
            else:
                yield f"{cell}#{face + 1}" if role == "id" and cell and isinstance(cell, str) else cell


@contextmanager
def counted_from(first: int) -> Iterator[None]:
    """Around code whose errors count rows from the start of a chunk, which is row `first` of its file."""
    try:
        yield
    except InputError as error:
        raise error.at(f"counting from row {first}") if first else error from None


def only(columns: Columns, role: str) -> str | None:
    """The text in a column that must be the same in every row."""
    first, *rest = columns.get(role) or [None]
    if rest.count(first) < len(rest):
        other = next(cell for cell in rest if cell != first)
        raise InputError(f"the rows differ in the column {role}: {first!r:.120} and {other!r:.120}")
    return None if first in (None, "") else str(first)


class Settings(NamedTuple):
    """What an export records beside each row, so that `add` can make the same gallery again."""

    dim: int
    dtype: str
    rounds: int = 0  # 1 if the gallery's type was named
    scalars: int = 0
    metric: str = "cosine"
    s: float = 1.0
    c: float = 0.0
    ids: str = ""  # "int" or "str"
    subjects: str = ""
    model: str = ""

    def __str__(self) -> str:
        return urlencode(self._asdict())

    @classmethod
    def of(cls, columns: Columns) -> "Settings | None":
        if (text := only(columns, "facesieve")) is None:
            return None
        try:
            found = dict(parse_qsl(text, keep_blank_values=True))
            return cls(*(kind(found[name]) for name, kind in cls.__annotations__.items()))
        except (KeyError, ValueError):
            raise InputError(f"the column facesieve holds {text!r:.120}, which no export wrote") from None
