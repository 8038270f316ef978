"""The command that measures accuracy on labelled features."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from facesieve.cli import options, remote
from facesieve.cli.output import emit, note, progress
from facesieve.cli.photos import reads_photos
from facesieve.errors import InputError

_NARROWER = ("float16", "int8")
_RANKS = (1, 5, 10, 20)


@reads_photos("face")
@options.reads_files
def evaluate(
    features: Annotated[
        Path,
        Argument(
            metavar="FEATURES",
            help="A gallery's folder, a file or photos, with subjects.",
            parser=remote.path,
        ),
    ],
    gallery_size: Annotated[int | None, Option(min=1, help="Find the threshold for this many faces.")] = None,
    fpir: Annotated[float, Option(help="How often a stranger may match any of them.")] = 0.001,
    plot: Annotated[Path | None, Option(help="Draw CMC, DET and distances in a .png, .svg or .pdf.")] = None,
    force: options.Force = False,
    metric: options.Metric = None,
    s: options.S = None,
    c: options.C = None,
    form: options.Format = "table",
    engine: options.Engine = "auto",
    xclbin: options.Xclbin = None,
    *,
    hints: Any,
    photos: Any,
) -> None:
    """Measure accuracy, and find a threshold.

    It prints rank-N, TAR at FAR and FNIR at FPIR for the features as given, and rounded to narrower types.
    """
    from facesieve.cli import inputs
    from facesieve.evaluate import plots
    from facesieve.evaluate.accuracy import MIN_ERRORS, subjects_needed
    from facesieve.formats.chunks import joined
    from facesieve.formats.files import new_files

    needed = subjects_needed(fpir, gallery_size or 1)
    with ExitStack() as stack:
        if plot:
            figure = plots.new_figure(kind := plot.suffix[1:].lower())
            (file,) = stack.enter_context(new_files([plot], force))
        found = stack.enter_context(
            inputs.searchable(features, hints, engine, xclbin, photos, metric=metric, s=s, c=c)
        )
        if not found.info().subjects:
            raise InputError(
                f"{features} has no subjects: give a subject column, a side file with --labels, "
                "or photos in a folder for each person"
            )
        given, _, subjects, _ = joined(list(found.chunks()))
        results = dict(_evaluations(found, given, subjects))
        first = results[given.dtype.name]
        note(
            f"{len(given):,} features of {first.subjects:,} subjects, by {found.metric} distance: "
            f"{first.probes:,} probes, {len(first.genuine):,} genuine pairs "
            f"and {len(first.impostor):,} impostor pairs."
        )
        columns = [first, *map(results.get, _NARROWER)]
        emit(
            ("measure", "at", "max_distance", "as_given", *_NARROWER),
            _rows(columns, fpir, gallery_size),
            form,
        )
        if not gallery_size and first.tar(0.001) is None:
            note(
                f"This data is too small to tell a threshold at FAR 0.001: that takes {1000 * MIN_ERRORS:,} "
                "impostor pairs. Add more people's photos or features."
            )
        if gallery_size and first.subjects < needed:
            note(
                f"This data is too small to tell the threshold for {gallery_size:,} faces at FPIR {fpir:g}: "
                f"that takes {needed:,} subjects, and it has {first.subjects:,}."
            )
        if plot:
            plots.draw(figure, results, file, kind)


def _evaluations(gallery: Any, given: Any, subjects: list[Any]) -> Iterator[tuple[str, Any]]:
    """For the type that is given, and for each narrower one that can hold the features."""
    from facesieve.evaluate import Evaluation
    from facesieve.standard import DTYPES, quantize

    settings = subjects, gallery.metric, gallery.s, gallery.c, gallery.engine
    narrower = [
        dtype.name for dtype in DTYPES if dtype.name in _NARROWER and dtype.itemsize < given.dtype.itemsize
    ]
    with progress("Evaluating") as show:
        yield given.dtype.name, Evaluation(given, *settings)
        for done, name in enumerate(narrower, 1):
            show(done / (len(narrower) + 1))
            try:
                yield name, Evaluation(quantize(given, name), *settings)
            except InputError as error:
                note(f"These features cannot be held as {name}: {error}")


def _rows(columns: list[Any], fpir: float, size: int | None) -> Iterator[tuple[Any, ...]]:
    for rank in (rank for rank in _RANKS if rank <= len(columns[0].cmc)):
        yield "rank", rank, None, *(each and float(each.cmc[rank - 1]) for each in columns)

    def row(name: str, at: float, method: str, *more: int) -> tuple[Any, ...]:
        points = [each and getattr(each, method)(at, *more) for each in columns]
        return name, at, points[0] and points[0].max_distance, *(point and point.rate for point in points)

    for name, method in (("TAR at FAR", "tar"), ("FNIR at FPIR", "fnir")):
        rows = (row(name, float(f"1e-{n}"), method) for n in range(1, 8))
        yield from (each for each in rows if each[2] is not None)
    if size:
        yield row(f"FNIR at FPIR, {size} faces", fpir, "for_gallery", size)
