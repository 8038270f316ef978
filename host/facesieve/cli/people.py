"""The commands that manage people: subjects, rename and cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING

from click import argument, command, option

from facesieve.cli import options, remote
from facesieve.cli.output import counted, emit, note, progress, stream
from facesieve.cli.photos import Photos, reads_photos
from facesieve.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from facesieve.formats import Hints
    from facesieve.gallery import Gallery
    from facesieve.gallery.labels import Name

_PAGE = 10_000  # subjects
_SHEET_CLUSTERS = 50
_SHEET_FACES = 10


@command()
@options.searched
@options.output_format
@options.reads_files
@reads_photos("face")
def subjects(gallery: Path | remote.Url, form: str, hints: Hints, photos: Photos) -> None:
    """List a gallery's subjects, and how many rows each has."""
    from facesieve.cli import inputs

    listed: list[tuple[Name, int]] = []
    with inputs.searchable(gallery, hints, "cpu", None, photos) as found:
        while page := found.subjects(after=listed[-1][0] if listed else None, limit=_PAGE):
            listed += page
    emit(("subject", "rows"), sorted(listed), form)


@command()
@options.folder
@argument("names", nargs=-1, required=True, metavar="SUBJECTS...", help="One or more subjects.")
@option("--to", required=True, help="Their new name. If it is in use, they are merged into it.")
def rename(gallery: Path, names: Sequence[str], to: str) -> None:
    """Rename a subject, or merge several into one."""
    from facesieve.cli import inputs
    from facesieve.formats.chunks import retyped

    with inputs.open_folder(gallery, readonly=False) as found:
        *old, new = retyped([*names, to], found.info().subject_type)
        note(f"Gave {counted(found.rename(old, new), 'row')} to {to}.")


@command()
@options.local
@options.threshold
@options.where
@option("--apply", is_flag=True, help="Give each row that has no subject a new one for its cluster.")
@option("--sheet", type=options.PATH, help="Draw the 50 largest clusters in a .png or .jpg.")
@options.force
@options.metric
@options.output_format
@options.engine
@options.xclbin
@options.reads_files
@reads_photos("face")
def cluster(
    gallery: Path,
    max_distance: float | None,
    min_similarity: float | None,
    where: Sequence[str],
    apply: bool,
    sheet: Path | None,
    force: bool,
    metric: str | None,
    form: str,
    engine: str,
    xclbin: Path | None,
    hints: Hints,
    photos: Photos,
) -> None:
    """Group rows into people.

    It prints each row's cluster, and cluster 0 is the largest. Every face of a photo counts.
    """
    import numpy as np

    from facesieve.cli import inputs
    from facesieve.formats.files import new_files

    options.need_threshold(max_distance, min_similarity)
    photos.face = photos.face or "all"
    with ExitStack() as stack:
        if sheet:
            kind = options.sheet_kind(sheet)
            (file,) = stack.enter_context(new_files([sheet], force))
        if apply:
            writable = stack.enter_context(inputs.open_folder(gallery, readonly=False))
        found = stack.enter_context(inputs.searchable(gallery, hints, engine, xclbin, photos, metric=metric))
        wanted = options.where_in(found, where)
        ids = found.find(where=wanted)
        with progress("Comparing") as show:
            numbers = found.cluster(
                max_distance,
                min_similarity=min_similarity,
                where=wanted,
                progress=lambda done, total: show(done / max(total, 1)),
            )
        if not np.array_equal(ids, found.find(where=wanted)):
            raise InputError(f"{gallery} was changed while it was being clustered: try again")

        sizes = np.bincount(numbers)
        note(f"Found {counted(len(sizes), 'cluster')}, {(sizes == 1).sum():,} of them with only one row.")
        if sheet:
            _draw(found, ids, numbers, file, kind)
        columns = {"id": ids.tolist(), "cluster": numbers.tolist()}
        if apply:
            columns["subject"] = _apply(writable, columns["id"], columns["cluster"])
    stream(list(columns), [list(columns.values())], form)


def _apply(gallery: Gallery, ids: list[Name], numbers: list[int]) -> list[Name]:
    """Name the rows that have no subject after their clusters, and return every row's subject."""
    pages = (ids[start : start + _PAGE] for start in range(0, len(ids), _PAGE))
    held = [subject for page in pages for subject in gallery.lookup(page).subjects]
    unnamed = [row for row, subject in enumerate(held) if subject is None]
    clusters = sorted({numbers[row] for row in unnamed})
    names = dict(zip(clusters, _unused_subjects(gallery), strict=False))
    for row in unnamed:
        held[row] = names[numbers[row]]
    gallery.update([ids[row] for row in unnamed], [held[row] for row in unnamed])
    note(f"Gave {counted(len(unnamed), 'row')} to {counted(len(names), 'new subject')}.")
    return held


def _unused_subjects(gallery: Gallery) -> Iterator[Name]:
    """A name from an earlier run would merge its people with this run's.

    Numbers are negative, since any other may be the badge of someone who has yet to be enrolled.
    """
    taken, are_numbers = dict(gallery.subjects()), gallery.info().subject_type == "int"
    names = (-1 - number if are_numbers else f"person-{number}" for number in count())
    return (name for name in names if name not in taken)


def _draw(gallery: Gallery, ids: np.ndarray, numbers: np.ndarray, file: IO[bytes], kind: str) -> None:
    """A line for each of the largest clusters, with faces from all through it."""
    import numpy as np

    from facesieve.photos.drawing import Tile, sheet

    if not len(ids):
        raise InputError("there is nothing to draw")
    page = []
    for number in range(min(_SHEET_CLUSTERS, numbers.max() + 1)):
        members = ids[numbers == number]
        shown = members[np.linspace(0, len(members) - 1, min(len(members), _SHEET_FACES)).astype(int)]
        tiles = [Tile(tags, [str(id)]) for id, tags in zip(shown, gallery.lookup(shown).tags, strict=True)]
        title = [f"cluster {number}", counted(len(members), "face")]
        page.append([Tile(tiles[0].tags, [*title, *tiles[0].lines]), *tiles[1:]])
    sheet(page).save(file, kind)
