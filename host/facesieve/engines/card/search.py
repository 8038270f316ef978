"""The passes of one search: queue them, refine what they return, and go on until each query is certified.

A card returns a query's best keys. Every row that it left out has a key no higher than the last of them,
so once that key is below the collector's floor, no such row can be a hit. That is the certificate. Until
then, another pass takes up the list from just after its last entry.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from facesieve.engines.card.card import Card, CardFault
from facesieve.engines.card.layout import Job
from facesieve.engines.card.numbers import KEY_MAX, Queries
from facesieve.sieve import Collector


class Share:
    """One card's part in a search: the rows from `first` to `stop`, in steps of `stride`."""

    def __init__(self, card: Card, first: int, stop: int, stride: int, mask: np.ndarray | None) -> None:
        self.card, self.rows = card, range(first, stop, stride)
        self.mask = None if mask is None else np.packbits(mask[first:stop:stride], bitorder="little")


class _Progress:
    """How far down each query's list of keys one card has got."""

    def __init__(self, share: Share, count: int) -> None:
        self.share = share
        self.settings = np.full((count, 3), (0, KEY_MAX, 0), np.int32)  # floor, cursor key, cursor row
        self.bounds = np.full(count, np.inf)  # on the closeness of the rows not yet returned
        self.passes = np.zeros(count, np.int64)
        self.waiting = deque(range(count))
        self.flying: deque[np.ndarray] = deque()  # the queries of each pass


class Search:
    """Offers `collector` every row that may be a hit, unless a query takes more than `max_passes`."""

    def __init__(
        self, shares: Sequence[Share], queries: Queries, collector: Collector, max_passes: float
    ) -> None:
        self._queries, self._collector, self._max_passes = queries, collector, max_passes
        self._cards = [_Progress(share, len(queries.codes)) for share in shares if share.rows]
        self._left = np.full(len(queries.codes), np.nan)  # the highest bound that a card gave up on
        self.passes = 0

    def run(self) -> np.ndarray:
        """Returns, for each query, whether it is unfinished."""
        for progress in self._cards:
            self._queue(progress)
        while busy := [progress for progress in self._cards if progress.flying]:
            for progress in busy:
                self._refine(progress)
                self._queue(progress)
        return self._left >= self._collector.floors

    def _queue(self, progress: _Progress) -> None:
        if not progress.waiting:
            return
        share, queries, floors = progress.share, self._queries, self._collector.floors
        room = share.card.device.build.queries
        while progress.waiting and share.card.has_free_slot:
            chosen: list[int] = []
            while progress.waiting and len(chosen) < room:
                query = progress.waiting.popleft()
                if progress.bounds[query] < floors[query]:
                    continue  # certified
                if progress.passes[query] < self._max_passes:
                    chosen.append(query)
                else:
                    self._left[query] = np.fmax(self._left[query], progress.bounds[query])
            if chosen:
                which = np.array(chosen)
                settings = progress.settings[which]
                settings[:, 0] = queries.floor_keys(which, floors[which])
                share.card.start(
                    Job(len(share.rows), share.mask, settings, queries.factors[which], queries.codes[which])
                )
                progress.flying.append(which)
                progress.passes[which] += 1
                self.passes += 1

    def _refine(self, progress: _Progress) -> None:
        share, which = progress.share, progress.flying.popleft()
        keys, rows, counts = share.card.finish()
        bounds, numbers = self._queries.closeness(which, keys), share.rows.start + rows * share.rows.step
        # The collector takes queries that follow each other, as those of a first pass do.
        together = which.tolist() == list(range(which[0], which[0] + len(which)))
        for part in [slice(None)] if together else [slice(i, i + 1) for i in range(len(which))]:
            first, widths = int(which[part][0]), self._queries.widths[which[part]]
            unsound = self._collector.offer(bounds[part], numbers[part], counts[part], first, widths)
            if unsound >= 0:
                raise CardFault(share.card.device, f"a key for row {unsound} that is out of its bound")

        floors = self._collector.floors
        for i, query in enumerate(which.tolist()):
            # A shorter list has reached its end.
            if counts[i] == keys.shape[1] and not bounds[i, -1] < floors[query]:
                progress.settings[query, 1:] = keys[i, -1], rows[i, -1] + 1
                progress.bounds[query] = bounds[i, -1]
                progress.waiting.append(query)
