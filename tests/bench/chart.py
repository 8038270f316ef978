"""Draw the README's chart: python -m tests.bench.chart docs/benchmarks.csv docs/speed.svg"""

import csv
import sys
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

OURS, THEIRS, INK = "#1565c0", "#b0b7bf", "#24292f"
MODELS = {"mbf512": "compact\n(mbf512)", "espmbf512": "wide\n(espmbf512)"}


def shown(cell):
    return (
        cell["suite"] == "headline"
        and cell["model"] in MODELS
        and cell["k"] == "10"
        and cell["type"] != "float16"
    )


def main(source, target):
    with Path(source).open(newline="") as file:
        cells = list(filter(shown, csv.DictReader(file)))
    batches = list(dict.fromkeys(cell["batch"] for cell in cells))
    mpl.rcParams.update({"font.size": 10, "svg.hashsalt": "", "svg.fonttype": "none", "text.color": INK})
    figure = Figure(figsize=(10.5, 3.9), layout="constrained")
    for axes, batch in zip(figure.subplots(1, len(batches), sharey=True), batches, strict=True):
        own = [cell for cell in cells if cell["batch"] == batch]
        for place, cell in enumerate(own):
            ours, theirs = float(cell["ms"]), float(cell["peer_ms"])
            mine = axes.barh(place - 0.2, ours, 0.38, color=OURS)
            other = axes.barh(place + 0.2, theirs, 0.38, color=THEIRS)
            label = f"{ours:,.{int(ours < 10)}f} ms, {float(cell['ratio']):.1f}× as fast"
            axes.bar_label(mine, [label], padding=3, color=OURS, weight="bold")
            axes.bar_label(other, [f"{theirs:,.0f} ms, {cell['peer']}"], padding=3)
        axes.set_xlim(0, 2.1 * max(float(cell["peer_ms"]) for cell in own))
        axes.set(
            xticks=[],
            yticks=range(len(own)),
            yticklabels=[f"{cell['type']}, {MODELS[cell['model']]}" for cell in own],
            ylim=(len(own) - 0.5, -0.5),
        )
        axes.set_title("1 query" if batch == "1" else f"{batch} queries", loc="left")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(
        [mine, other], ["facesieve", "the fastest peer"], loc="outside lower center", ncols=2, frameon=False
    )
    figure.suptitle("Exact top 10 of 1,000,000 × 512 rows, on two AVX2 cores. Shorter is better.")
    figure.savefig(target, metadata={"Date": None} if target.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
