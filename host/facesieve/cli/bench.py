"""`facesieve bench`: check an engine against the golden model, and time it."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from facesieve.cli.options import Format, Xclbin
from facesieve.cli.output import emit, note, progress
from facesieve.errors import EngineError, InputError

if TYPE_CHECKING:
    from facesieve.engines.card.engine import CardEngine
    from facesieve.gallery import Gallery, Matches
    from facesieve.standard import Features

CHECKED = 6  # queries compared with the golden model: one for each place in a full build's pass
CHUNK = 2048  # rows made at a time, which the golden model then finds in cache
COLUMNS = (
    "engine",
    "rows",
    "dim",
    "queries",
    "passes",
    "measured_ms",
    "modelled_ms",
    "queries_per_s",
    "exact",
)

Answers = list[tuple[Any, Any]]  # each checked query's ids and distances


def bench(
    engine: Annotated[Literal["cpu", "card"], Option(help="What scans the gallery.")] = "cpu",
    rows: Annotated[int, Option(min=1, help="Random features in the gallery.")] = 1_000_000,
    dim: Annotated[int, Option(help="Their dimension.")] = 512,
    dtype: Annotated[Literal["int8", "float16", "float32", "float64"], Option(help="Their type.")] = "int8",
    k: Annotated[int, Option("-k", min=1, help="Hits for each query.")] = 10,
    queries: Annotated[
        list[int] | None,
        Option(min=1, max=100_000, help="Queries in a search; repeat for several.", show_default="1, 6, 60"),
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Timed searches, whose median is printed.")] = 9,
    xclbin: Xclbin = None,
    driver: Annotated[Literal["xrt", "pynq"], Option(help="What drives the card.")] = "xrt",
    device: Annotated[list[int] | None, Option(help="A card's index; repeat for several.")] = None,
    form: Format = "table",
) -> None:
    """Check searches against the golden model and time them. For a card, the model's time is beside each."""
    from facesieve.gallery import Gallery

    if engine == "cpu" and (xclbin or device):
        raise InputError("--xclbin and --device are for --engine card")
    sizes = queries or [1, 6, 60]
    card = _open_card(xclbin, device, driver) if engine == "card" else None
    with Gallery(dim, dtype, engine=card or "cpu") as gallery, closing(card or gallery):
        _check_room(rows, dim, dtype)
        asked = _draw(max(sizes), dim, dtype, seed=0)
        golden = _fill(gallery, rows, asked[:CHECKED], k)
        lines = []
        for size in sizes:
            matches = gallery.search(asked[:size], k)  # untimed: it compiles, and fills the card
            exact, seconds = _agree(matches, golden), []
            for _ in range(repeats):
                began = perf_counter()
                matches = gallery.search(asked[:size], k)
                seconds.append(perf_counter() - began)
                exact &= _agree(matches, golden)
            taken, passes = median(seconds), matches.stats.passes
            modelled = card and round(1e3 * _modelled(card, rows, dim, size, passes), 3)
            rate = round(size / taken, 1)
            lines.append((engine, rows, dim, size, passes, round(1e3 * taken, 3), modelled, rate, exact))
    emit(COLUMNS, lines, form)
    if not all(line[-1] for line in lines):
        raise EngineError(f"the {engine} engine's results differ from the golden model's")


def _open_card(xclbin: Path | None, devices: list[int] | None, driver: str) -> CardEngine:
    from facesieve.engines import named_xclbin
    from facesieve.engines.card.engine import CardEngine
    from facesieve.engines.card.xclbin import Bitstream

    bitstream = Bitstream.read(named_xclbin(xclbin))
    card = CardEngine(bitstream.path, devices, driver)
    note(f"{bitstream.build.name} on {bitstream.platform}, through {driver}")
    if bitstream.target != "hw":
        note("This card is simulated, so the measured times say nothing about a real one.")
    return card


def _check_room(rows: int, dim: int, dtype: str) -> None:
    import numpy as np

    from facesieve.sieve import Segment
    from facesieve.standard import Space

    needed = Segment.size(Space(dim, np.dtype(dtype)), rows)
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise InputError(f"{rows:,} rows need {needed / 2**30:,.0f} GiB, which is more than this machine has")


def _draw(count: int, dim: int, dtype: str, seed: int) -> Features:
    import numpy as np

    from facesieve.standard import Features, quantize

    values = np.random.default_rng(seed).standard_normal((count, dim), np.float32)
    return quantize(values) if dtype == "int8" else Features(values.astype(dtype))


def _fill(gallery: Gallery, rows: int, checked: Features, k: int) -> Answers:
    """Add random rows, and return the golden model's answers."""
    import numpy as np

    from facesieve.golden.search import distances, select

    table = np.empty((len(checked), rows))
    with progress("Golden model") as report:
        for start in range(0, rows, CHUNK):
            chunk = _draw(min(CHUNK, rows - start), checked.dim, checked.values.dtype.name, seed=1 + start)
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


def _modelled(card: CardEngine, rows: int, dim: int, queries: int, passes: int) -> float:
    """Seconds that the passes should keep the cards busy. They work at the same time."""
    from facesieve.engines.card.model import pass_seconds
    from facesieve.standard import padded_dim

    cards = len(card.devices)
    each = pass_seconds(card.build, -(-rows // cards), padded_dim(dim), min(queries, card.build.queries))
    return each * passes / cards
