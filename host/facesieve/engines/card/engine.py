"""The card engine: exact search in which the cards do all the scanning."""

import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from numbers import Real
from pathlib import Path

import numpy as np

from facesieve.engines.card.build import MAX_DIM, Build, Shape
from facesieve.engines.card.card import Card, CardFault, Counters
from facesieve.engines.card.device import Device
from facesieve.engines.card.drivers import open_cards
from facesieve.engines.card.numbers import Codebook
from facesieve.engines.card.protocol import Driver
from facesieve.engines.card.resident import Resident
from facesieve.engines.card.search import Search, Share
from facesieve.engines.card.signals import uninterrupted
from facesieve.errors import EngineError, InputError
from facesieve.sieve import Hits, Rows, TopK, hits_wanted
from facesieve.standard import Features, Space

_BATCH_PASSES = 128  # queries are taken this many passes' worth at a time, which bounds a search's memory


class CardEngine:
    """Searches on the cards numbered `devices` (by default, all that `xclbin` fits), through `driver`.

    `timeout` is the seconds that one pass may take. An engine keeps one gallery in HBM, so give each
    gallery its own: they can share a card. Any thread may call it, and searches take turns.
    """

    def __init__(
        self,
        xclbin: str | Path,
        devices: Sequence[int] | None = None,
        driver: str = "xrt",
        timeout: float | None = None,
    ) -> None:
        _check_timeout(timeout)
        self._adopt(open_cards(xclbin, devices, driver), timeout)

    @classmethod
    def on(cls, drivers: Sequence[Driver], timeout: float | None = None) -> "CardEngine":
        """An engine on cards that are already open, or simulated."""
        _check_timeout(timeout)
        if len({driver.build for driver in drivers}) != 1:
            raise InputError("a card engine needs one or more cards, all with the same bitstream")
        engine = cls.__new__(cls)
        engine._adopt(drivers, timeout)
        return engine

    def _adopt(self, drivers: Sequence[Driver], timeout: float | None) -> None:
        self.devices = tuple(map(Device, drivers))
        self.build: Build = drivers[0].build
        self._cards = [Card(device, timeout) for device in self.devices]
        self._resident = Resident(self._cards)
        self._lock = threading.Lock()
        # HBM outlives the program, so an engine that nobody closes must still erase its rows.
        self._close = weakref.finalize(self, _close, self._cards, self._resident)

    def capacity(self, space: Space) -> int:
        """The rows of any such gallery that the cards hold. Of one with few axes they hold more."""
        return len(self._cards) * self.build.capacity(space.dim)

    def room(self, rows: Rows) -> int:
        """How many of these rows the cards can hold."""
        if len(rows) <= self.capacity(rows.space):
            return len(rows)
        if rows.space.dim > MAX_DIM:
            return 0
        with self._lock:
            return min(len(rows), len(self._cards) * self._resident.codebook(rows).shape.capacity)

    @property
    def shape(self) -> Shape:
        """Of the rows that the cards now hold."""
        return self._resident.shape

    @property
    def counters(self) -> Counters:
        """The cards' own, over all their passes so far."""
        return reduce(Counters.plus, (card.counters for card in self._cards))

    def load(self, rows: Rows) -> None:
        """Send new rows to the cards now, which the next search would otherwise do."""
        if len(rows):
            with self._holding(rows, len(rows)):
                pass

    def search(
        self,
        rows: Rows,
        queries: Features,
        k: int | None,
        max_distance: float,
        mask: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> Hits:
        return self.search_part(rows, queries, k, max_distance, mask, groups)[0]

    def search_part(
        self,
        rows: Rows,
        queries: Features,
        k: int | None,
        max_distance: float,
        mask: np.ndarray | None,
        groups: np.ndarray | None,
        stop: int | None = None,
        max_passes: int | None = None,
    ) -> tuple[Hits, np.ndarray]:
        """`search` over the first `stop` rows, with at most `max_passes` for a query on each card.

        Also returns, for each query, whether that left it unfinished, in which case it may lack hits.
        """
        stop = len(rows) if stop is None else min(stop, len(rows))
        if not stop or not len(queries):
            return Hits.empty(len(queries), "card"), np.zeros(len(queries), bool)
        shares = [Share(card, n, stop, len(self._cards), mask) for n, card in enumerate(self._cards)]
        k = hits_wanted(rows, k, max_distance, mask, groups)
        step = _BATCH_PASSES * self.build.queries
        hits, unfinished = [], []
        for first in range(0, len(queries), step):
            batch = queries[first : first + step]
            top = TopK(rows, batch, k, max_distance, groups)
            with self._holding(rows, stop) as codebook:
                encoded = codebook.encode_queries(batch, self._resident.extremes)
                search = Search(rows, shares, encoded, top, math.inf if max_passes is None else max_passes)
                unfinished.append(search.run())
            hits.append(top.hits("card", search.passes))
        return Hits.concatenate(hits), np.concatenate(unfinished)

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        with self._lock, uninterrupted():
            if self._close.alive:
                self._resident.forget(rows, np.asarray(removed, np.int64))

    def close(self) -> None:
        """Erase the gallery from HBM and let go of the cards."""
        with self._lock, uninterrupted():
            self._close()

    def __enter__(self) -> "CardEngine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _holding(self, rows: Rows, stop: int) -> Iterator[Codebook]:
        """Sole use of the cards, idle and holding the first `stop` rows, encoded by the codebook given."""
        if rows.space.dim > MAX_DIM:
            raise EngineError(
                f"a card takes dimensions up to {MAX_DIM}, not {rows.space.dim}: use the CPU engine"
            )
        with self._lock:
            if not self._close.alive:
                raise EngineError("the card engine is closed")
            codebook = self._resident.codebook(rows)
            if stop > (capacity := len(self._cards) * codebook.shape.capacity):
                raise EngineError(
                    f"{stop:,} rows do not fit in HBM, which holds {capacity:,} of this gallery's:"
                    ' add a card, or use engine="auto" to search the rest on the CPU'
                )
            for card in self._cards:
                card.drain()
            self._resident.update(rows, stop)
            try:
                yield codebook
            except CardFault:
                self._resident.distrust()
                raise


def _close(cards: Sequence[Card], resident: Resident) -> None:
    with uninterrupted(), ExitStack() as closing:
        for card in cards:
            closing.callback(card.device.close)
        resident.erase_all()
        with suppress(EngineError):  # a card that hangs may still use its buffers, so it keeps them
            for card in cards:
                card.drain(patience=1)  # a real pass takes under 0.1 s, and Ctrl-C should not wait long
            resident.release()


def _check_timeout(timeout: float | None) -> None:
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
