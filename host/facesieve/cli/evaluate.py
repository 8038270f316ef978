"""The command that measures accuracy on labelled features."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import IntRange, argument, command, option

from facesieve.cli import options
from facesieve.cli.output import emit, note, progress
from facesieve.cli.photos import Photos, reads_photos
from facesieve.errors import InputError

if TYPE_CHECKING:
    from facesieve.formats import Hints

_NARROWER = ("float16", "int8")
_RANKS = (1, 5, 10, 20)
_RATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)


@command()
@argument("features", type=options.PATH, help="A gallery's folder, a file or photos, with subjects.")
@option(
    "--gallery-size", type=IntRange(1), help="Find the threshold for this many faces, not for those given."
)
@option("--fpir", default=0.001, help="How often a stranger may match any of them.")
@option("--plot", type=options.PATH, help="Draw CMC, DET and distances in a .png, .svg or .pdf.")
@options.force
@options.metric
@options.calibration
@options.output_format
@options.engine
@options.xclbin
@options.reads_files
@reads_photos("face")
def evaluate(
    features: Path,
    gallery_size: int | None,
    fpir: float,
    plot: Path | None,
    force: bool,
    metric: str | None,
    s: float | None,
    c: float | None,
    form: str,
    engine: str,
    xclbin: Path | None,
    hints: Hints,
    photos: Photos,
) -> None:
    """Measure accuracy, and find a threshold.

    It prints rank-N, TAR at FAR and FNIR at FPIR for the features as given, and rounded to narrower types.
    """
    from facesieve.cli import inputs
    from facesieve.evaluate import plots
    from facesieve.evaluate.accuracy import Estimate, subjects_needed
    from facesieve.formats.chunks import joined
    from facesieve.formats.files import new_files

    subjects_needed(fpir, 1)  # refuses a bad rate before anything is read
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
        columns, size = [first, *map(results.get, _NARROWER)], gallery_size or len(given)
        chosen = [each and each.for_gallery(fpir, size) for each in columns]
        faces = f"{size} faces, estimate" if isinstance(chosen[0], Estimate) else f"{size} faces"
        rows = [*_rows(columns, fpir), _row(f"FNIR at FPIR, {faces}", fpir, chosen)]
        emit(("measure", "at", "max_distance", "as_given", *_NARROWER), rows, form)
        note(_advice(chosen[0], fpir, size, first.subjects))
        if plot:
            point = chosen[0]
            mark = point and plots.Mark(
                point.max_distance, fpir / size, f"{point.max_distance:.3g} for {faces}"
            )
            plots.draw(figure, results, mark, file, kind)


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


def _rows(columns: list[Any], fpir: float) -> Iterator[tuple[Any, ...]]:
    """The usual rates that the data can measure, and the one that was asked for whether it can or not."""
    for rank in (rank for rank in _RANKS if rank <= len(columns[0].cmc)):
        yield "rank", rank, None, *(each and float(each.cmc[rank - 1]) for each in columns)
    for rate in _RATES:
        if columns[0].tar(rate):
            yield _row("TAR at FAR", rate, [each and each.tar(rate) for each in columns])
    for rate in sorted({*_RATES, fpir}, reverse=True):
        if rate == fpir or columns[0].fnir(rate):
            yield _row("FNIR at FPIR", rate, [each and each.fnir(rate) for each in columns])


def _row(measure: str, at: float, points: list[Any]) -> tuple[Any, ...]:
    """`points` has a `Point` or None for each type, and first for the features as given."""
    return measure, at, points[0] and points[0].max_distance, *(point and point.rate for point in points)


def _advice(point: Any, fpir: float, size: int, subjects: int) -> str:
    from facesieve.evaluate.accuracy import Estimate, subjects_needed
    from facesieve.evaluate.tail import MIN_SUBJECTS

    goal = f"{size:,} faces at FPIR {fpir:g}"
    shortfall = f"measuring it takes {subjects_needed(fpir, size):,} subjects, and this data has {subjects:,}"
    if point is None:
        return f"There is no threshold for {goal}: {shortfall}. An estimate takes {MIN_SUBJECTS} who differ."
    advice = f"For {goal}, use --max-distance {point.max_distance:.6g}."
    return (
        f"{advice} That is an estimate, on the tight side: {shortfall}."
        if isinstance(point, Estimate)
        else advice
    )
