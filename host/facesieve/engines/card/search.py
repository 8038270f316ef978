"""The passes of one search: queue them, refine what they return, and go on until each query is certified.

A card returns a query's best keys. Every row that it left out has a key no higher than the last of them,
so once that key is below the query's floor, no such row can be a hit. That is the certificate. Until then,
another pass takes up the list from just after its last entry.

A *sweep* gives one pass to each query that is still open. Nearly always, one sweep is enough.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from facesieve.engines.card.card import SLOTS, Card, CardFault
from facesieve.engines.card.layout import CURSOR_KEY, CURSOR_ROW, FLOOR, Job, Results
from facesieve.engines.card.numbers import KEY_MAX, KEY_MIN, Queries
from facesieve.sieve import Rows, TopK

_REFINED_TOGETHER = 8  # passes. Each call has its cost, but the card has only SLOTS passes to go on with.
_FROM_THE_TOP = np.array([[KEY_MIN, KEY_MAX, 0]], np.int32)  # a query's settings for its first pass


class Share:
    """One card's part in a search: the rows from `first` to `stop`, in steps of `stride`."""

    def __init__(self, card: Card, first: int, stop: int, stride: int, mask: np.ndarray | None) -> None:
        self.card = card
        self.rows = range(first, stop, stride)
        self.mask = None if mask is None else np.packbits(mask[first:stop:stride], bitorder="little")


class _Progress:
    """How far down each query's list of keys one card has got."""

    def __init__(self, share: Share, count: int) -> None:
        self.share = share
        self.settings = _FROM_THE_TOP.repeat(count, axis=0)
        self.open = np.arange(count)  # the queries for which it may still hold a hit
        self.bounds = np.empty(count)  # on the closeness of the rows not yet returned; NaN if there are none


class Search:
    """Offers `top` every row that may be a hit, unless a query takes more than `max_passes`."""

    def __init__(
        self, rows: Rows, shares: Sequence[Share], queries: Queries, top: TopK, max_passes: float
    ) -> None:
        self._rows = rows
        self._queries = queries
        self._top = top
        self._max_passes = max_passes
        self._cards = [_Progress(share, len(queries.codes)) for share in shares if share.rows]
        self.passes = 0

    def run(self) -> np.ndarray:
        """Returns, for each query, whether it is unfinished."""
        busy, sweeps = self._cards, 0
        floors = self._top.floors
        while busy and sweeps < self._max_passes:
            for _ in zip_longest(*[self._sweep(progress, floors) for progress in busy]):
                pass  # the cards take turns with the host
            sweeps += 1
            floors = self._top.floors
            for progress in busy:
                (progress.open,) = (progress.bounds >= floors).nonzero()
            busy = [progress for progress in busy if len(progress.open)]

        unfinished = np.zeros(len(floors), bool)
        for progress in busy:
            unfinished[progress.open] = True
        return unfinished

    def _sweep(self, progress: _Progress, floors: np.ndarray) -> Iterator[None]:
        """One pass for each open query. It yields whenever it would have to wait for its card."""
        card, which = progress.share.card, progress.open
        jobs = self._jobs(progress, floors)
        self.passes += len(jobs)
        for job in jobs[:SLOTS]:
            card.start(job)

        landed: list[Results] = []
        for finished in range(1, len(jobs) + 1):
            yield
            landed.append(card.finish())
            if finished + SLOTS <= len(jobs):
                card.start(jobs[finished + SLOTS - 1])
            if len(landed) == _REFINED_TOGETHER or finished == len(jobs):
                results = Results.joined(landed)
                self._refine(progress, which[: len(results.counts)], results)
                which, landed = which[len(results.counts) :], []

    def _jobs(self, progress: _Progress, floors: np.ndarray) -> list[Job]:
        share, which = progress.share, progress.open
        settings = progress.settings.take(which, axis=0)
        settings[:, FLOOR] = self._queries.floor_keys(which, floors)
        factors = self._queries.factors.take(which, axis=0)
        codes = self._queries.codes.take(which, axis=0)
        size = share.card.device.build.queries
        parts = [slice(first, first + size) for first in range(0, len(which), size)]
        return [
            Job(len(share.rows), share.mask, settings[part], factors[part], codes[part]) for part in parts
        ]

    def _refine(self, progress: _Progress, which: np.ndarray, results: Results) -> None:
        share, (keys, rows, counts) = progress.share, results
        bounds, widths = self._queries.bounds(which, keys, counts)
        numbers = rows if share.rows.step == 1 else share.rows.start + rows * share.rows.step
        # Top-K takes queries that follow each other, as those of a first sweep do.
        together = which[-1] - which[0] == len(which) - 1
        for part in [slice(None)] if together else [slice(i, i + 1) for i in range(len(which))]:
            first = int(which[part][0])
            unsound = self._top.offer(bounds[part], numbers[part], counts[part], first, widths[part])
            if unsound >= 0 and not self._erased(unsound):
                raise CardFault(share.card.device, f"a key for row {unsound} that is out of its bound")

        progress.bounds[which] = bounds[:, -1]
        progress.settings[which, CURSOR_KEY] = keys[:, -1]
        progress.settings[which, CURSOR_ROW] = rows[:, -1] + 1

    def _erased(self, row: int) -> bool:
        """A removal may overtake a search. The card's key is then for what the row was."""
        return not self._rows.read(np.array([row])).values.any()
