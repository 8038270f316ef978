"""From a gallery, or any stream of chunks, to a file."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from itertools import chain

from facesieve.errors import InputError
from facesieve.formats import delimited
from facesieve.formats.chunks import to_columns
from facesieve.formats.columns import Columns, Settings
from facesieve.formats.files import as_path, blamed, failure, new_files, write_back
from facesieve.formats.kinds import KINDS, kind_of, side_file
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
        stream = chain([first], chunks)
        return write(path, stream, overwrite, settings, lambda rows: progress(rows / info.rows), ahead=True)


def write(
    path: str | os.PathLike[str],
    chunks: Iterable[Chunk],
    overwrite: bool = False,
    settings: Settings | None = None,
    progress: Callable[[int], object] = lambda rows: None,
    ahead: bool = False,
) -> int:
    """Write `chunks` of (n, d) `Features` in the format that `path` names, and count their rows.

    With `ahead`, another thread takes each chunk while the one before is being written.
    """
    path, rows = as_path(path), 0
    with blamed(path):
        kind = kind_of(path, [ending for ending, kind in KINDS.items() if kind.write])
    paths = [path] if kind.holds == "labels" else [path, side_file(path)]

    def prepared() -> Iterator[Columns]:
        nonlocal settings
        for n, chunk in enumerate(chunk for chunk in chunks if len(chunk.features)):
            settings = settings or _settings(chunk)
            found = to_columns(chunk, settings)
            for side in sides:
                held = ("feature", "scale", "offset") if kind.holds == "scalars" else ("feature",)
                labels = {name: column for name, column in found.items() if name not in held}
                delimited.write_rows(side, labels, header=n == 0)
                write_back(side)
            yield found

    def counted(stream: Iterator[Columns]) -> Iterator[Columns]:
        nonlocal rows
        for found in stream:
            rows += len(found["feature"])
            yield found
            write_back(file)
            progress(rows)
        if not rows:
            raise InputError("there are no features to write")

    try:
        with new_files(paths, overwrite) as (file, *sides), ThreadPoolExecutor(1) as helper:
            kind.write(file, counted(_ahead(helper, prepared()) if ahead else prepared()))  # type: ignore[misc]
    except OSError as error:
        raise failure(path, error) from None
    return rows


def _ahead(helper: Executor, stream: Iterator[Columns]) -> Iterator[Columns]:
    columns = next(stream, None)
    while columns is not None:
        try:
            coming = helper.submit(next, stream, None)
        except RuntimeError:  # a pool takes no more work once the main thread has ended
            yield from chain([columns], stream)
            return
        yield columns
        columns = coming.result()


def _settings(first: Chunk) -> Settings:
    features = first.features
    return Settings(features.dim, features.dtype.name, scalars=features.scalars, model=features.model or "")
