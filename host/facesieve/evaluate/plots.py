"""The CMC and DET curves and the histogram of distances, through matplotlib."""

from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from facesieve.errors import InputError, needs_extra
from facesieve.evaluate.accuracy import Evaluation

_STYLES = ("-", "--", ":")  # narrower types often lie right on the original's curve


class Mark(NamedTuple):
    """The threshold to show."""

    max_distance: float
    far: float
    label: str


def new_figure(kind: str) -> Any:
    """An empty figure, if one can be saved as `kind`, such as "png"."""
    if kind not in ("png", "svg", "pdf"):
        raise InputError("a plot's name must end in .png, .svg or .pdf")
    with needs_extra("plot", InputError):
        from matplotlib.figure import Figure
    return Figure((14, 4.4), layout="constrained")


def draw(
    figure: Any, evaluations: Mapping[str, Evaluation], mark: Mark | None, file: IO[bytes], kind: str
) -> None:
    """A curve for each evaluation, and the first one's histogram."""
    cmc, det, histogram = figure.subplots(1, 3)
    _draw_cmc(cmc, evaluations)
    _draw_det(det, evaluations, mark)
    _draw_histogram(histogram, next(iter(evaluations.values())), mark)
    for axes, corner in ((cmc, "lower right"), (det, "upper right"), (histogram, "best")):
        axes.grid(alpha=0.3)
        axes.legend(loc=corner)
    figure.savefig(file, format=kind, dpi=120)


def _draw_cmc(axes: Any, evaluations: Mapping[str, Evaluation]) -> None:
    for (name, each), style in zip(evaluations.items(), _STYLES, strict=False):
        axes.plot(range(1, len(each.cmc) + 1), 100 * each.cmc, style, label=name)
    axes.set(title="Identification (CMC)", xlabel="rank", ylabel="probes found, %")
    axes.locator_params("x", integer=True)
    axes.ticklabel_format(useOffset=False)
    axes.set_ylim(top=min(axes.get_ylim()[1], 100.1))


def _draw_det(axes: Any, evaluations: Mapping[str, Evaluation], mark: Mark | None) -> None:
    for (name, each), style in zip(evaluations.items(), _STYLES, strict=False):
        ranks = np.geomspace(1, len(each.impostor), 600).round().astype(int) - 1
        far, tar = each.roc(each.impostor[ranks])
        axes.plot(far[tar < 1], 1 - tar[tar < 1], style, label=name)  # zero has no place on a log axis
    if not axes.lines[0].get_xdata().size:
        axes.text(0.5, 0.5, "a threshold separates all pairs", ha="center", transform=axes.transAxes)

    first = next(iter(evaluations.values()))
    least_far, least_missed = 0.5 / len(first.impostor), 0.5 / len(first.genuine)
    if mark:
        missed = max(1 - float(first.roc(mark.max_distance)[1]), least_missed)
        axes.plot(mark.far, missed, "ko", label=mark.label, clip_on=False)
        least_far = min(least_far, mark.far / 2)
    axes.set(title="Verification (DET)", xlabel="FAR", ylabel="1 − TAR", xscale="log", yscale="log")
    axes.set(xlim=(least_far, 1), ylim=(least_missed, 1))


def _draw_histogram(axes: Any, evaluation: Evaluation, mark: Mark | None) -> None:
    kinds = {"same subject": evaluation.genuine, "different subjects": evaluation.impostor}
    edges = np.histogram_bin_edges([each[end] for each in kinds.values() for end in (0, -1)], 80)
    for (name, distances), colour in zip(kinds.items(), ("C0", "C1"), strict=True):
        share = 100 * np.histogram(distances, edges)[0] / len(distances)
        axes.stairs(share, edges, fill=True, alpha=0.6, color=colour, label=name)
    if mark:
        axes.axvline(mark.max_distance, color="black", linestyle="--", label=mark.label)
    axes.set(title="Distances", xlabel="distance", ylabel="pairs, %")
    axes.set_ylim(top=1.25 * axes.get_ylim()[1])  # room for the legend
