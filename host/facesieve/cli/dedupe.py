"""The command that lists near-duplicate pairs."""

from __future__ import annotations

import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import command, option

from facesieve.cli import options
from facesieve.cli.output import note, progress, stream
from facesieve.cli.photos import Photos, reads_photos
from facesieve.cli.queries import limits_of
from facesieve.errors import InputError

if TYPE_CHECKING:
    from facesieve.formats import Hints

_SIGNATURE = b"facesieve dedupe 1\n"


@command()
@options.local
@options.threshold
@option("--across-subjects", is_flag=True, help="Leave out pairs of one subject.")
@options.where
@option("--checkpoint", type=options.PATH, help="A file to save progress in, and to resume from.")
@options.metric
@options.output_format
@options.engine
@options.xclbin
@options.reads_files
@reads_photos("face")
def dedupe(
    gallery: Path,
    max_distance: float | None,
    min_similarity: float | None,
    across_subjects: bool,
    where: Sequence[str],
    checkpoint: Path | None,
    metric: str | None,
    form: str,
    engine: str,
    xclbin: Path | None,
    hints: Hints,
    photos: Photos,
) -> None:
    """List the pairs of rows that lie within a threshold.

    With --checkpoint, the same command goes on where it was stopped, and prints the earlier pairs again.
    """
    from facesieve.cli import inputs

    options.need_threshold(max_distance, min_similarity)

    job: dict[str, Any]

    def steps(cursor: str | None) -> Iterator[tuple[str, list[Any]]]:
        with progress("Comparing", beside_results=True) as show:
            for batch in found.duplicate_batches(**job, resume=cursor):
                yield batch.cursor, batch.pairs
                show(batch.done / max(batch.total, 1))

    with inputs.searchable(gallery, hints, engine, xclbin, photos, metric=metric) as found:
        job = limits_of(found, max_distance, min_similarity, where)
        job["across_subjects"] = across_subjects
        found.duplicate_batches(**job)  # refuses a bad job before it is saved
        found_pairs = _saved(checkpoint, found, job, steps) if checkpoint else steps(None)
        stream(("a", "b", "distance"), (list(zip(*pairs, strict=True)) for _, pairs in found_pairs), form)
    if checkpoint:
        sys.stdout.flush()
        checkpoint.unlink()


def _saved(
    path: Path, gallery: Any, job: dict[str, Any], steps: Callable[..., Iterator[Any]]
) -> Iterator[Any]:
    """The steps in the checkpoint, then the rest. It is a line for the job, and a line for each step."""
    from facesieve.formats.files import blamed

    with blamed(path):
        file = open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    with file:
        file.seek(0)
        if file.read(len(_SIGNATURE)) not in (b"", _SIGNATURE):
            raise InputError(f"{path} exists, and is not a checkpoint")
        saved = _lines(file)
        began = next(saved, None)
        rows = began["rows"] if began else len(gallery)
        job = job | {"rows": rows, "content": _fingerprint(gallery, rows)}
        if began is None:
            file.truncate(0)
            file.write(_SIGNATURE + json.dumps(job).encode() + b"\n")
        elif began != job:
            raise InputError(f"the options or the gallery's rows have changed: delete {path} to start again")
        else:
            note(f"Resuming from {path}.")
        cursor = None
        for cursor, pairs in saved:
            yield cursor, pairs
        for step in steps(cursor):
            file.write(json.dumps(step).encode() + b"\n")
            file.flush()
            yield step


def _lines(file: Any) -> Iterator[Any]:
    """The JSON on each whole line. Whatever a crash left after those is cut off."""
    end = file.tell()
    for line in file:
        try:
            found = json.loads(line[: line.index(b"\n")])
        except ValueError:
            break
        end += len(line)
        yield found
    file.truncate(end)


def _fingerprint(gallery: Any, rows: int) -> list[Any]:
    """Of the first `rows` rows, so that adding more keeps a checkpoint good, and nothing else does."""
    values = labels = 0
    for features, ids, subjects, tags in gallery.chunks():
        values = zlib.crc32(features[:rows].to_bytes(), values)
        text = "".join(map(ascii, zip(ids[:rows].tolist(), subjects, tags, strict=False)))
        labels = zlib.crc32(text.encode(), labels)
        if (rows := rows - len(ids)) <= 0:
            break
    return [values, labels, gallery.metric, gallery.s, gallery.c]
