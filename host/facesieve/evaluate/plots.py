"""The CMC and DET curves and the histogram of distances, through matplotlib."""

from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from facesieve.errors import InputError, needs_extra
from facesieve.evaluate.accuracy import Evaluation

_STYLES = ("-", "--", ":")  # narrower types often lie right on the original's curve


def new_figure(kind: str) -> Any:
    """An empty figure, if one can be saved as `kind`, such as "png"."""
    if kind not in ("png", "svg", "pdf"):
        raise InputError("a plot's name must end in .png, .svg or .pdf")
    with needs_extra("plot", InputError):
        from matplotlib.figure import Figure
    return Figure((14, 4.4), layout="constrained")


def draw(figure: Any, evaluations: Mapping[str, Evaluation], file: IO[bytes], kind: str) -> None:
    """A curve for each evaluation, and the first one's histogram."""
    cmc, det, histogram = figure.subplots(1, 3)
    for (name, each), style in zip(evaluations.items(), _STYLES, strict=False):
        cmc.plot(range(1, len(each.cmc) + 1), 100 * each.cmc, style, label=name)
        ranks = np.geomspace(1, len(each.impostor), 600).round().astype(int) - 1
        far, tar = each.roc(each.impostor[ranks])
        det.plot(far[tar < 1], 1 - tar[tar < 1], style, label=name)  # zero has no place on a log axis
    cmc.set(title="Identification (CMC)", xlabel="rank", ylabel="probes found, %")
    cmc.locator_params("x", integer=True)
    cmc.ticklabel_format(useOffset=False)
    cmc.set_ylim(top=min(cmc.get_ylim()[1], 100.1))

    det.set(title="Verification (DET)", xlabel="FAR", ylabel="1 − TAR")
    first = next(iter(evaluations.values()))
    det.set(
        xlim=(0.5 / len(first.impostor), 1), ylim=(0.5 / len(first.genuine), 1), xscale="log", yscale="log"
    )
    if not det.lines[0].get_xdata().size:
        det.text(0.5, 0.5, "a threshold separates all pairs", ha="center", transform=det.transAxes)

    kinds = {"same subject": first.genuine, "different subjects": first.impostor}
    edges = np.histogram_bin_edges([each[end] for each in kinds.values() for end in (0, -1)], 80)
    for (name, distances), colour in zip(kinds.items(), ("C0", "C1"), strict=True):
        share = 100 * np.histogram(distances, edges)[0] / len(distances)
        histogram.stairs(share, edges, fill=True, alpha=0.6, color=colour, label=name)
    histogram.set(title="Distances", xlabel="distance", ylabel="pairs, %")

    for axes, corner in ((cmc, "lower right"), (det, "upper right"), (histogram, "best")):
        axes.grid(alpha=0.3)
        axes.legend(loc=corner)
    figure.savefig(file, format=kind, dpi=120)
