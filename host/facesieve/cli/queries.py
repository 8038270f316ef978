"""The commands that measure distances: compare, search and identify."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, cycle, islice, repeat, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import IntRange, argument, command, option

from facesieve.cli import options, remote
from facesieve.cli.output import Block
from facesieve.cli.photos import Photos, reads_photos
from facesieve.errors import InputError

if TYPE_CHECKING:
    from facesieve.formats import Hints, Source
    from facesieve.gallery import Gallery, Matches
    from facesieve.standard import Features

_queries = argument("queries", type=options.PATH, help="A file of features, a photo or a folder of photos.")
HIT_COLUMNS = ("query", "rank", "id", "subject", "distance")
_MOST_HITS = 1 << 20  # held at once


@command()
@argument("a", type=options.PATH, help="A file of features, or a photo.")
@argument("b", type=options.PATH, help="Another.")
@options.metric
@options.calibration
@options.output_format
@options.reads_files
@reads_photos("face", "sheet", "force")
def compare(
    a: Path,
    b: Path,
    metric: str | None,
    s: float | None,
    c: float | None,
    form: str,
    hints: Hints,
    photos: Photos,
) -> None:
    """Print the distance between two features.

    Files of several features are compared row by row, and a single feature with every row of the other file.
    """
    from facesieve.cli import inputs

    sources = [inputs.read(path, hints, photos, face="one", strict=True) for path in (a, b)]
    settings = inputs.settings_for(sources[1], metric=metric, s=s, c=c)
    settings = inputs.settings_for(sources[0]) | settings
    sides = [list(source) for source in sources]
    distances = _distances(
        *([chunk.features for chunk in side] for side in sides),
        **{name: settings[name] for name in ("metric", "s", "c") if name in settings},
    )
    names = [
        [name for chunk in side for name in chunk.ids or ()] or range(sum(len(x.features) for x in side))
        for side in sides
    ]
    names = [[*each] * len(distances) if len(each) == 1 else each for each in names]
    photos.emit(("a", "b", "distance"), [[*names, distances]], form)


@command()
@options.searched
@_queries
@option("-k", type=IntRange(1), default=10, help="Hits for each query.")
@option("--all", "every", is_flag=True, help="Every hit within the threshold, in place of K.")
@options.threshold
@options.where
@option("--per-subject", is_flag=True, help="Only each subject's best row.")
@options.metric
@options.output_format
@options.engine
@options.xclbin
@options.reads_files
@options.reads_gallery_file
@reads_photos("face", "sheet", "force")
def search(
    gallery: Path | remote.Url,
    queries: Path,
    k: int,
    every: bool,
    max_distance: float | None,
    min_similarity: float | None,
    where: Sequence[str],
    per_subject: bool,
    metric: str | None,
    form: str,
    engine: str,
    xclbin: Path | None,
    hints: Hints,
    gallery_hints: Hints,
    photos: Photos,
) -> None:
    """Find each query's nearest features.

    --labels and the column options describe QUERIES. GALLERY has its own, such as --gallery-id-column.
    """
    from facesieve.cli import inputs

    source = inputs.read(queries, hints, photos)
    with inputs.searchable(gallery, gallery_hints, engine, xclbin, photos, metric=metric) as found:
        limits = limits_of(found, max_distance, min_similarity, where)
        answers = _answers(found, source, None if every else k, per_subject=per_subject, **limits)
        photos.emit(HIT_COLUMNS, starmap(hits, answers), form, found)


@command()
@options.searched
@_queries
@options.threshold
@options.where
@options.metric
@options.output_format
@options.engine
@options.xclbin
@options.reads_files
@options.reads_gallery_file
@reads_photos("face", "sheet", "force")
def identify(
    gallery: Path | remote.Url,
    queries: Path,
    max_distance: float | None,
    min_similarity: float | None,
    where: Sequence[str],
    metric: str | None,
    form: str,
    engine: str,
    xclbin: Path | None,
    hints: Hints,
    gallery_hints: Hints,
    photos: Photos,
) -> None:
    """Name each query's subject, or no one.

    A query gets the nearest row's subject if that row is within the threshold. --labels and the column
    options describe QUERIES. GALLERY has its own, such as --gallery-id-column.
    """
    from facesieve.cli import inputs

    options.need_threshold(max_distance, min_similarity)
    source = inputs.read(queries, hints, photos)

    def blocks() -> Iterator[Block]:
        for names, features in _batches(found, source, _MOST_HITS):
            answers: Any = found.identify(features, **limits)
            yield [names, *zip(*(match or (None, None, None) for match in answers), strict=True)]

    with inputs.searchable(gallery, gallery_hints, engine, xclbin, photos, metric=metric) as found:
        limits = limits_of(found, max_distance, min_similarity, where)
        photos.emit(("query", "subject", "id", "distance"), blocks(), form, found)


def hits(names: Any, matches: Matches) -> Block:
    """The HIT_COLUMNS of the queries with these `names`."""
    flat, counts = matches.flat, matches.counts.tolist()
    queries = list(chain.from_iterable(map(repeat, names, counts)))
    ranks = list(chain.from_iterable(range(1, count + 1) for count in counts))
    return [queries, ranks, flat.ids.tolist(), flat.subjects, flat.distances.tolist()]


def _distances(left: list[Features], right: list[Features], **how: Any) -> list[float]:
    """Chunk by chunk where the two files' chunks pair up, since joining them copies every feature."""
    from facesieve.standard import Features, compare

    sizes = [list(map(len, side)) for side in (left, right)]
    if sizes[0] == sizes[1] or [1] in sizes:
        pairs = islice(zip(cycle(left), cycle(right)), max(map(len, sizes)))
        with suppress(InputError):  # it comes again below, with the row counted from the file's start
            return [distance for a, b in pairs for distance in compare(a, b, **how).tolist()]
    return compare(Features.concatenate(left), Features.concatenate(right), **how).tolist()


def _answers(gallery: Gallery, source: Source, k: int | None, **how: Any) -> Iterator[tuple[Any, Matches]]:
    for names, features in _batches(gallery, source, max(1, _MOST_HITS // k) if k else 64):
        yield names, gallery.search(features, k, **how)


def _batches(gallery: Gallery, source: Source, size: int) -> Iterator[tuple[Any, Any]]:
    """The queries' names and features, at most `size` at a time. A query with no id is named by its row."""
    from facesieve.cli import inputs
    from facesieve.formats.files import blamed
    from facesieve.standard import DTYPES, Space

    space, row = Space(gallery.dim, DTYPES[0], gallery.metric), 0
    for features, ids, *_ in inputs.tracked(source, "Searching for", beside_results=True):
        with blamed(source.path):
            space.check(features, "query", row)  # the gallery would count from the start of the batch
        names = ids or range(row, row + len(features))
        for start in range(0, len(features), size):
            yield names[start : start + size], features[start : start + size]
        row += len(features)


def limits_of(
    gallery: Gallery, max_distance: float | None, min_similarity: float | None, where: Sequence[str]
) -> dict[str, Any]:
    """The arguments of a search that these options stand for."""
    wanted = options.where_in(gallery, where)
    return {"max_distance": max_distance, "min_similarity": min_similarity, "where": wanted}
