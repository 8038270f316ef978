"""The gallery's copy in HBM, kept in step with its snapshots.

Rows are dealt out like cards: row g goes to card g % C as its row r = g // C, and there to lane r % L.
So every channel holds the same number of rows, give or take one, and new rows only ever append.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from typing import NamedTuple

import numpy as np

from facesieve.engines.card.build import TILE_ROWS, Shape
from facesieve.engines.card.card import Card
from facesieve.engines.card.lane import Lane
from facesieve.engines.card.numbers import Codebook, Extremes
from facesieve.engines.card.survey import suits, survey
from facesieve.native.cores import cores
from facesieve.sieve import Rows
from facesieve.sieve.mirror import Mirror

_PIECE_BYTES = 4 << 20  # of coordinates, encoded at a time: they stay in cache until they are dealt out
_LEAST_TILES = 32
_GAP_BYTES = 64 << 10  # sending a gap this small costs less than starting another transfer


class _Survey(NamedTuple):
    codebook: Codebook
    first_segment: int  # its id
    rows: int

    def describes(self, rows: Rows) -> bool:
        """Whether `rows` are the same gallery's, along the same axes."""
        same_start = bool(rows.segments) and rows.segments[0].id == self.first_segment
        return same_start and rows.axes.id == self.codebook.axes.id


class Resident:
    """The leading rows of the latest snapshot, on `cards`, which all have the same build."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self._cards = cards
        self._build = cards[0].device.build
        self.shape = Shape(self._build, 0)
        self._tiles = 0  # allocated in each lane
        self._survey: _Survey | None = None
        self._mirror = Mirror()  # the rows known to be in place, in the cards' order
        self._extent = 0  # no row from here on has been written
        self.extremes = Extremes()

    def codebook(self, rows: Rows) -> Codebook:
        """What the cards use for `rows`, which must not be empty. Each doubling brings a new survey."""
        last = self._survey if self._survey and self._survey.describes(rows) else None
        if last and len(rows) <= 2 * last.rows:
            return last.codebook
        codebook = survey(self._build, rows)
        if last and suits(last.codebook, codebook):
            codebook = last.codebook
        else:
            self.distrust()
        self._survey = _Survey(codebook, rows.segments[0].id, len(rows))
        return codebook

    def update(self, rows: Rows, stop: int) -> None:
        """Send whichever of the first `stop` rows the cards lack. They must fit."""
        codebook = self.codebook(rows)
        in_place = self._in_place(rows)
        if stop <= sum(in_place.values()):
            return
        needed = codebook.shape.tiles(math.ceil(stop / len(self._cards)))
        if codebook.shape != self.shape or needed > self._tiles:
            self._allocate(codebook.shape, needed)
            in_place = {}
        self._keep_only(in_place)

        start, self._extent = self._extent, stop
        self.extremes = reduce(Extremes.join, self._store_all(codebook, rows, start, stop), self.extremes)
        self._send(start, stop)
        for append in self._mirror.changes(rows, stop).append:
            self._mirror.appended(rows, append)

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        """Erase the rows numbered `removed`, and any that are no longer as `rows` has them."""
        if self._survey and not self._survey.describes(rows):
            self._survey = None  # old axes must not outlive a removal, nor must codes along them
        with self._erasing_queries():
            self._keep_only(self._in_place(rows))
            self._erase(removed[removed < self._extent])

    def distrust(self) -> None:
        """Have the next update send every row again."""
        self._mirror = Mirror()

    def erase_all(self) -> None:
        with self._erasing_queries():
            self._keep_only({})

    def release(self) -> None:
        """Erase every row, since HBM keeps its contents for the next program, and free the buffers."""
        self.erase_all()
        self._tiles = 0
        for card in self._cards:
            card.free()

    @contextmanager
    def _erasing_queries(self) -> Iterator[None]:
        """Erase the queries on leaving, whatever fails: they may be copies of the rows that are erased."""
        with ExitStack() as erasures:
            for card in self._cards:
                erasures.callback(card.erase_queries)
            yield

    def _in_place(self, rows: Rows) -> dict[int, int]:
        """What of the mirror is where the snapshot has it. A dropped segment moves all later rows."""
        dropped = self._mirror.changes(rows).drop
        spans = zip(rows.segments, rows.starts, rows.lengths, strict=True)
        wanted = {start: (segment.id, length) for segment, start, length in spans if length}
        in_place, position = {}, 0
        for id, held in self._mirror.held.items():
            wanted_id, length = wanted.get(position, (None, 0))
            in_the_way = held > length and position + length < len(rows)
            if id != wanted_id or id in dropped or in_the_way:
                break
            in_place[id] = held
            position += held
        return in_place

    def _keep_only(self, in_place: dict[int, int]) -> None:
        """Erase every row after these."""
        self._mirror.dropped([id for id in self._mirror.held if id not in in_place])
        count = sum(in_place.values())
        self._erase(np.arange(count, self._extent))
        self._extent = count
        if not count:
            self.extremes = Extremes()

    def _allocate(self, shape: Shape, needed: int) -> None:
        # A bank cannot hold an old and a new buffer at once, so growing means sending every row again.
        # Doubling bounds that to three times a row. Taking whole banks would pin as much host memory.
        most = shape.tiles(shape.capacity)
        doubled = 2 * self._tiles if shape == self.shape else 0
        tiles = min(most, max(_LEAST_TILES, needed + needed // 8, doubled))
        self.release()
        try:
            for card in self._cards:
                card.allocate(shape, tiles)
        except BaseException:
            self.release()
            raise
        self.shape, self._tiles = shape, tiles

    def _lanes(self) -> list[Lane]:
        """Every card's lanes, in the order in which rows are dealt to them."""
        return [lane for each in zip(*(card.lanes for card in self._cards), strict=True) for lane in each]

    def _store_all(self, codebook: Codebook, rows: Rows, start: int, stop: int) -> list[Extremes]:
        """Put some rows in the host's copy of the lanes, in pieces, on every core."""
        step = _PIECE_BYTES // (8 * self.shape.values)
        firsts = range(start, stop, step)

        def store(first: int) -> Extremes:
            codes, terms, extremes = codebook.encode_rows(
                rows.read(np.arange(first, min(first + step, stop)))
            )
            self._deal(first, codes.view(np.uint8), terms.view(np.uint8))
            return extremes

        if len(firsts) > 1:
            # Once Python begins to exit, a pool can be neither imported nor used, but threads may search on.
            with suppress(RuntimeError), futures.ThreadPoolExecutor(cores(), "facesieve-upload") as pool:
                return list(pool.map(store, firsts))
        return list(map(store, firsts))

    def _deal(self, first: int, values: np.ndarray, terms: np.ndarray) -> None:
        lanes = self._lanes()
        for i in range(min(len(values), len(lanes))):
            position, lane = divmod(first + i, len(lanes))
            mine = slice(i, None, len(lanes))
            places = np.divmod(np.arange(position, position + len(values[mine])), TILE_ROWS)
            lane_terms, lane_values = lanes[lane].views()
            lane_terms[places], lane_values[places] = terms[mine], values[mine]

    def _send(self, start: int, stop: int) -> None:
        """Send the tiles that hold rows `start` to `stop`."""
        lanes = self._lanes()
        # A new tile goes to every lane, rows or not: all lanes read it, and unwritten HBM fails its ECC.
        opened, end = (-(-row // (TILE_ROWS * len(lanes))) for row in (start, stop))
        for number, lane in enumerate(lanes):
            row = start + (number - start) % len(lanes)  # the lane's first new one
            first = min(opened, row // (TILE_ROWS * len(lanes))) if row < stop else opened
            if first < end:
                lane.send(first, end)

    def _erase(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        lanes = self._lanes()
        positions, owners = np.divmod(np.sort(rows), len(lanes))
        with ExitStack() as erasures:  # so that one card's fault leaves no rows on the others
            for lane in np.unique(owners):
                erasures.callback(self._erase_in, lanes[lane], positions[owners == lane])

    def _erase_in(self, lane: Lane, positions: np.ndarray) -> None:
        tiles, places = np.divmod(positions, TILE_ROWS)
        for part in lane.views():
            part[tiles, places] = 0
        del part  # or a failed transfer's traceback would keep the buffer, which may fill a bank
        for run in np.split(tiles, np.flatnonzero(np.diff(tiles) * self.shape.tile_bytes > _GAP_BYTES) + 1):
            lane.send(int(run[0]), int(run[-1]) + 1)
