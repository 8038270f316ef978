"""The engine behind "auto": the card where it can, and the CPU for the rest. The answers are the same."""

import math
import threading
import warnings
from collections.abc import Callable
from concurrent import futures
from contextlib import ExitStack
from time import monotonic

import numpy as np

from facesieve.engines.card.build import Build
from facesieve.engines.card.engine import CardEngine
from facesieve.engines.cpu import CpuEngine
from facesieve.errors import EngineError
from facesieve.sieve import Hits, Rows, merge
from facesieve.standard import Features

MAX_PASSES = 8  # for one query; by then a CPU would have scanned the gallery itself
FIRST_PAUSE, LONGEST_PAUSE = 60.0, 3600.0  # seconds before a card that failed is tried again

# A search on the CPU, given the queries and the mask.
OnCpu = Callable[[Features, np.ndarray | None], Hits]


class AutoEngine:
    """`open_card` is first called for a search, so a program that only adds rows leaves the card free."""

    def __init__(self, open_card: Callable[[], CardEngine]) -> None:
        self._open_card, self._cpu = open_card, CpuEngine()
        self._lock = threading.Lock()
        self._card: CardEngine | None = None
        self._fault = ""
        self._retry_at, self._pause = -math.inf, FIRST_PAUSE
        self._overflowed = False

    @property
    def build(self) -> Build | None:
        """The bitstream's parameters, while a card is in use."""
        return None if (card := self._card) is None else card.build

    def search(
        self,
        rows: Rows,
        queries: Features,
        k: int | None,
        max_distance: float,
        mask: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> Hits:
        def on_cpu(queries: Features, mask: np.ndarray | None) -> Hits:
            return self._cpu.search(rows, queries, k, max_distance, mask, groups)

        if not (len(rows) and len(queries)):
            return on_cpu(queries, mask)
        if (card := self._working_card()) is None:
            return _because(self._fault, on_cpu(queries, mask))
        stop = card.room(rows)
        if stop < len(rows) and not self._overflowed:
            self._overflowed = True
            warnings.warn(_overflow(rows, stop), RuntimeWarning, stacklevel=3)
        if not stop:
            return _because(_overflow(rows, stop), on_cpu(queries, mask))
        if max_distance == math.inf and min(k or stop, stop) > MAX_PASSES * card.build.depth:
            return _because(f"so many hits need more than {MAX_PASSES} passes", on_cpu(queries, mask))

        with ExitStack() as pool:
            rest = (
                [_begin(pool, lambda: on_cpu(queries, _from(stop, rows, mask)))] if stop < len(rows) else []
            )
            try:
                hits, unfinished = card.search_part(
                    rows, queries, k, max_distance, mask, groups, stop, MAX_PASSES
                )
            except EngineError as error:
                self._give_up(card, error)
                return _because(self._fault, on_cpu(queries, mask))
        self._pause = FIRST_PAUSE
        parts = [hits, *(_because(_overflow(rows, stop), part()) for part in rest)]
        if unfinished.any():
            parts.append(_finish(on_cpu, queries, unfinished, mask))
        return hits if len(parts) == 1 else merge(parts, k, groups)

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        if (card := self._card) is not None:
            try:
                card.forget(rows, removed)
            except EngineError as error:
                self._give_up(card, error)

    def close(self) -> None:
        with self._lock:
            card, self._card = self._card, None
            self._retry_at, self._fault = math.inf, "the engine is closed"
        if card is not None:
            _close(card)

    def _working_card(self) -> CardEngine | None:
        with self._lock:
            if self._card is None and monotonic() >= self._retry_at:
                try:
                    self._card = self._open_card()
                except EngineError as error:
                    self._rest(error)
            return self._card

    def _give_up(self, card: CardEngine, error: EngineError) -> None:
        with self._lock:
            if self._card is card:  # or another thread has met the same fault
                self._card = None
                try:
                    _close(card)
                finally:  # the warning may have been made an error
                    self._rest(error)

    def _rest(self, error: EngineError) -> None:
        self._fault, self._retry_at = str(error), monotonic() + self._pause
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        warnings.warn(f"searching on the CPU: {error}", RuntimeWarning, stacklevel=5)


def _begin(pool: ExitStack, search: Callable[[], Hits]) -> Callable[[], Hits]:
    """Start `search` on another thread, and return what waits for it."""
    try:
        return pool.enter_context(futures.ThreadPoolExecutor(1)).submit(search).result
    except RuntimeError:  # Python has begun to exit, and has no more pools
        return search


def _close(card: CardEngine) -> None:
    try:
        card.close()
    except EngineError as error:
        warnings.warn(f"the gallery may remain in HBM: {error}", RuntimeWarning, stacklevel=2)


def _because(reason: str, hits: Hits) -> Hits:
    return hits._replace(stats=hits.stats._replace(fallback=reason))


def _overflow(rows: Rows, stop: int) -> str:
    return f"the card holds {stop:,} rows of dimension {rows.space.dim}, so the CPU searches the rest"


def _from(start: int, rows: Rows, mask: np.ndarray | None) -> np.ndarray:
    """`mask`, without the rows before `start`. The CPU does not read rows that are masked out."""
    rest = np.zeros(len(rows), bool)
    rest[start:] = True if mask is None else mask[start:]
    return rest


def _finish(on_cpu: OnCpu, queries: Features, unfinished: np.ndarray, mask: np.ndarray | None) -> Hits:
    """The CPU's hits for the unfinished queries, as an answer to them all."""
    hits = on_cpu(queries[unfinished], mask)
    counts = np.zeros(len(queries), np.int64)
    counts[unfinished] = hits.counts
    reason = f"{unfinished.sum()} of {len(queries)} queries needed more than {MAX_PASSES} passes"
    return _because(reason, hits._replace(counts=counts))
