"""`facesieve bench`: check an engine against the golden model, and time it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from click import Choice, IntRange, command, option

from facesieve.cli import options
from facesieve.cli.output import emit, note, progress
from facesieve.errors import EngineError, InputError

if TYPE_CHECKING:
    from facesieve.engines.card.card import Counters
    from facesieve.engines.card.engine import CardEngine
    from facesieve.engines.card.xclbin import Bitstream
    from facesieve.gallery import Gallery, Matches
    from facesieve.sieve import Engine, Hits
    from facesieve.standard import Features

CHECKED = 6  # queries compared with the golden model: one for each place in a full build's pass
CHUNK = 2048  # rows made at a time, which the golden model then finds in cache
FAINT = 0.02  # the spread of the values beyond `--axes`, where the others have 1

Answers = list[tuple[Any, Any]]  # each checked query's ids and distances


class Line(NamedTuple):
    """One engine's searches of one size. The card's own figures are for a search too, and by its counters."""

    engine: str
    rows: int
    dim: int
    queries: int
    passes: int
    measured_ms: float
    queries_per_s: float
    card_ms: float | None = None
    modelled_ms: float | None = None
    stalled: float | None = None  # the share of its clocks on which the sorter refused keys
    gb_per_s: float | None = None
    exact: bool = False


class Switch:
    """Hands each search to the engine of the moment, so that several can take turns on the same rows."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def search(self, *arguments: Any) -> Hits:
        return self.engine.search(*arguments)

    def forget(self, *_: Any) -> None:
        """The bench removes nothing."""

    def close(self) -> None:
        """Whoever opened the engines closes them."""


@command()
@option("--engine", type=Choice(["cpu", "card"]), default="cpu", help="What scans the gallery.")
@option("--rows", type=IntRange(1), default=1000000, help="Random features in the gallery.")
@option("--dim", default=512, help="Their dimension.")
@option(
    "--axes",
    type=IntRange(1),
    help="Directions in which they vary; compact face models use 150.",
    show_default="all",
)
@option("--dtype", type=Choice(["int8", "float16", "float32", "float64"]), default="int8", help="Their type.")
@option("-k", type=IntRange(1), default=10, help="Hits for each query.")
@option(
    "--queries",
    type=IntRange(1, 100000),
    multiple=True,
    help="Queries in a search; repeat for several.",
    show_default="1, 6, 60",
)
@option("--repeats", type=IntRange(1), default=9, help="Timed searches, whose median is printed.")
@options.xclbin
@option("--driver", type=Choice(["xrt", "pynq"]), default="xrt", help="What drives the card.")
@option("--device", type=int, multiple=True, help="A card's index; repeat for several.")
@options.output_format
def bench(
    engine: str,
    rows: int,
    dim: int,
    axes: int | None,
    dtype: str,
    k: int,
    queries: Sequence[int],
    repeats: int,
    xclbin: Path | None,
    driver: str,
    device: Sequence[int],
    form: str,
) -> None:
    """Check searches against the golden model and time them. A card is set beside its model and the CPU."""
    from facesieve.engines.cpu import CpuEngine
    from facesieve.gallery import Gallery

    if engine == "cpu" and (xclbin or device):
        raise InputError("--xclbin and --device are for --engine card")
    sizes = queries or [1, 6, 60]
    lines = []
    with ExitStack() as opened:
        if engine == "card":
            bitstream, card = _open_card(xclbin, device, driver)
            opened.enter_context(card)
        cpu = CpuEngine()
        switch = Switch(cpu)
        gallery = opened.enter_context(Gallery(dim, dtype, engine=switch))
        _check_room(rows, dim, dtype)
        draw = partial(_draw, dim=dim, axes=axes or dim, dtype=dtype)
        asked = draw(max(sizes), seed=0)
        golden = _fill(gallery, rows, draw, asked[:CHECKED], k)
        for size in sizes:
            search = partial(gallery.search, asked[:size], k)
            if engine == "card":
                switch.engine = card
                before = card.counters
                line = _time("card", gallery, search, golden, repeats)
                lines.append(_with_counters(line, card, bitstream, before))
            switch.engine = cpu
            lines.append(_time("cpu", gallery, search, golden, repeats))
        if engine == "card":
            note(f"The card holds each row in {card.shape.row_bytes} bytes.")
    emit(Line._fields, lines, form)
    for line in lines:
        if not line.exact:
            raise EngineError(f"the {line.engine} engine's results differ from the golden model's")


def _time(
    engine: str, gallery: Gallery, search: Callable[[], Matches], golden: Answers, repeats: int
) -> Line:
    matches = search()  # untimed: it compiles, and fills the card
    exact = _agree(matches, golden)
    seconds = []
    for _ in range(repeats):
        began = perf_counter()
        matches = search()
        seconds.append(perf_counter() - began)
        exact &= _agree(matches, golden)
    taken, queries = median(seconds), len(matches.counts)
    timing = round(1e3 * taken, 3), round(queries / taken, 1)
    return Line(engine, len(gallery), gallery.dim, queries, matches.stats.passes, *timing, exact=exact)


def _with_counters(line: Line, card: CardEngine, bitstream: Bitstream, before: Counters) -> Line:
    """Add what the cards counted since `before`, and what the model expects. Cards work at the same time."""
    from facesieve.engines.card.model import Pace

    cards, work = len(card.devices), card.counters.since(before)
    passes = line.passes / cards  # of one search, on each card
    pace = Pace.of(card.shape, min(line.queries, card.build.queries), bitstream.kernel_mhz, bitstream.hbm_mhz)
    scanning_seconds = work.clocks / cards / (pace.kernel_mhz * 1e6)
    return line._replace(
        card_ms=round(1e3 * passes * pace.seconds(work.clocks / work.passes), 3),
        modelled_ms=round(1e3 * passes * pace.pass_seconds(math.ceil(line.rows / cards)), 3),
        stalled=round(work.stalls / work.clocks, 4),
        gb_per_s=round(work.bytes_read / scanning_seconds / 1e9, 1),
    )


def _open_card(xclbin: Path | None, devices: Sequence[int], driver: str) -> tuple[Bitstream, CardEngine]:
    from facesieve.engines import named_xclbin
    from facesieve.engines.card.engine import CardEngine
    from facesieve.engines.card.xclbin import Bitstream

    bitstream = Bitstream.read(named_xclbin(xclbin))
    card = CardEngine(bitstream.path, devices or None, driver)
    note(f"{bitstream.build.name} on {bitstream.platform}, through {driver}")
    if bitstream.target != "hw":
        note("This card is simulated, so the times and counters say nothing about a real one.")
    return bitstream, card


def _check_room(rows: int, dim: int, dtype: str) -> None:
    import numpy as np

    needed = rows * dim * (np.dtype(dtype).itemsize + 1)  # the values, and about a byte of sketch for each
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise InputError(f"{rows:,} rows need {needed / 2**30:,.0f} GiB, which is more than this machine has")


def _draw(count: int, seed: int, dim: int, axes: int, dtype: str) -> Features:
    import numpy as np

    from facesieve.standard import Features, quantize

    values = np.random.default_rng(seed).standard_normal((count, dim), np.float32)
    values[:, axes:] *= FAINT
    return quantize(values) if dtype == "int8" else Features(values.astype(dtype))


def _fill(gallery: Gallery, rows: int, draw: Callable[..., Features], checked: Features, k: int) -> Answers:
    """Add random rows, and return the golden model's answers."""
    import numpy as np

    from facesieve.golden.search import distances, select

    table = np.empty((len(checked), rows))
    with progress("Golden model") as report:
        for start in range(0, rows, CHUNK):
            chunk = draw(min(CHUNK, rows - start), seed=1 + start)
            gallery.add(chunk)
            table[:, start : start + CHUNK] = distances(chunk, checked)
            report(start / rows)
    return select(table, k)


def _agree(matches: Matches, golden: Answers) -> bool:
    """Whether ids and distances are the same, bit for bit."""
    return all(
        matches[n].ids.tolist() == ids.tolist() and matches[n].distances.tolist() == distances.tolist()
        for n, (ids, distances) in enumerate(golden[: len(matches.counts)])
    )
