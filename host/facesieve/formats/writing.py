"""From a gallery, or any stream of chunks, to a file."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain

from facesieve.errors import InputError
from facesieve.formats.chunks import to_columns
from facesieve.formats.columns import Columns, Settings
from facesieve.formats.files import as_path, blamed, failure, new_files, write_back
from facesieve.formats.kinds import KINDS, kind_of, side_file
from facesieve.formats.writers import write_csv
from facesieve.gallery import Chunk, Gallery


def export(
    gallery: Gallery,
    path: str | os.PathLike[str],
    overwrite: bool = False,
    progress: Callable[[float], object] = lambda done: None,
) -> int:
    """Write all of one state of `gallery` to `path`, and return how many rows that is."""
    with closing(gallery.chunks()) as chunks:  # type: ignore[type-var]
        if (first := next(chunks, None)) is None:
            raise InputError("the gallery is empty, so there is nothing to export")
        info = gallery.info()  # of the same state, since the open stream holds writers off
        settings = Settings(
            *(info.dim, str(info.dtype), int(info.rounds), info.scalars, info.metric, info.s, info.c),
            *(info.id_type or "", info.subject_type or "", info.model or ""),
        )
        return write(path, chain([first], chunks), overwrite, settings, lambda n: progress(n / info.rows))


def write(
    path: str | os.PathLike[str],
    chunks: Iterable[Chunk],
    overwrite: bool = False,
    settings: Settings | None = None,
    progress: Callable[[int], object] = lambda rows: None,
) -> int:
    """Write `chunks` of (n, d) `Features` in the format that `path` names, and count their rows."""
    path, rows = as_path(path), 0
    with blamed(path):
        kind = kind_of(path, [ending for ending, kind in KINDS.items() if kind.write])
    paths = [path] if kind.holds == "labels" else [path, side_file(path)]
    in_file = ("feature", "scale", "offset") if kind.holds == "scalars" else ("feature",)

    def stream() -> Iterator[Columns]:
        nonlocal settings, rows
        for chunk in (chunk for chunk in chunks if len(chunk.features)):
            new = chunk.features
            settings = settings or Settings(
                new.dim, new.dtype.name, scalars=new.scalars, model=new.model or ""
            )
            columns = to_columns(chunk, settings)
            for side in sides:
                write_csv(side, [{name: cells for name, cells in columns.items() if name not in in_file}])
                write_back(side)
            yield columns
            write_back(file)
            rows += len(new)
            progress(rows)
        if not rows:
            raise InputError("there are no features to write")

    try:
        with new_files(paths, overwrite) as (file, *sides):
            kind.write(file, stream())  # type: ignore[misc]
    except OSError as error:
        raise failure(path, error) from None
    return rows
