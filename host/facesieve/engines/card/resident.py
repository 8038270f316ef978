"""The gallery's copy in HBM, kept in step with its snapshots.

Rows are dealt out like cards: row g goes to card g % C as its row r = g // C, and there to lane r % L.
So every channel holds the same number of rows, give or take one, and new rows only ever append.
"""

from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from facesieve.engines.card.build import TILE_ROWS
from facesieve.engines.card.card import Card
from facesieve.engines.card.lane import Lane
from facesieve.engines.card.layout import Shape
from facesieve.engines.card.numbers import pack_terms
from facesieve.native.threads import cores
from facesieve.sieve import Rows, Segment
from facesieve.sieve.terms import RADIUS, bound_halves

_CHUNK_BYTES = 4 << 20  # of rows encoded at a time: they stay in cache until they are dealt out
_LEAST_TILES = 64
_GAP_BYTES = 64 << 10  # sending a gap this small costs less than starting another transfer


class Resident:
    """The leading rows of the latest snapshot, on `cards`, which all have the same build."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self._cards, self._build = cards, cards[0].device.build
        self._shape = Shape(self._build, 0)
        self._tiles = 0  # allocated in each lane
        self._held: list[tuple[int, int]] = []  # (segment id, rows) of the rows known to be in place
        self._extent = 0  # no row from here on has been written
        self._radii = np.empty(0, np.float32)  # the smallest of the rows held
        self.peaks = np.zeros(4)  # the largest size of each term, among rows whose keys are finite

    @property
    def near_radius(self) -> float:
        return float(self._radii.max(initial=0))

    def update(self, rows: Rows, stop: int) -> None:
        """Send whichever of the first `stop` rows the cards lack. They must fit."""
        valid = self._valid(rows)
        if stop <= valid:
            return
        shape = Shape(self._build, rows.space.padded)
        needed = shape.tiles(-(-stop // len(self._cards)))
        if shape != self._shape or needed > self._tiles:
            self._allocate(shape, needed)
            valid = 0
        self._truncate(rows, valid)

        self._extent = stop
        peaks, radii = zip(*self._store_all(list(self._pieces(rows, valid, stop))), strict=True)
        self.peaks = np.max([self.peaks, *peaks], axis=0)
        self._radii = np.sort(np.concatenate([self._radii, *radii]))[: self._build.depth]
        self._send(valid, stop)
        self._held = _leading(rows, stop)

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        """Erase the rows numbered `removed`, and any that are no longer where `rows` has them."""
        with self._erasing_queries():
            self._truncate(rows, self._valid(rows))
            self._erase(removed[removed < self._extent])

    def distrust(self) -> None:
        """Have the next update send every row again."""
        self._held = []

    def erase_all(self) -> None:
        self._held = []
        with self._erasing_queries():
            self._erase_from(0)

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

    def _valid(self, rows: Rows) -> int:
        """How many leading rows of the snapshot are in place."""
        valid = 0
        for (held_id, held), segment, length in zip(self._held, rows.segments, rows.lengths, strict=False):
            if held_id == segment.id:
                valid += min(held, length)
            if (held_id, held) != (segment.id, length):
                break
        return valid

    def _allocate(self, shape: Shape, needed: int) -> None:
        # A bank cannot hold an old and a new buffer at once, so growing means sending every row again.
        # Doubling bounds that to three times a row. Taking whole banks would pin as much host memory.
        most = shape.tiles(self._build.capacity(shape.dim))
        doubled = 2 * self._tiles if shape == self._shape else 0
        tiles = min(most, max(_LEAST_TILES, needed + needed // 8, doubled))
        self.release()
        try:
            for card in self._cards:
                card.allocate(shape, tiles)
        except BaseException:
            self.release()
            raise
        self._shape, self._tiles = shape, tiles

    def _truncate(self, rows: Rows, count: int) -> None:
        self._held = _leading(rows, count)
        self._erase_from(count)

    def _lanes(self) -> list[Lane]:
        """Every card's lanes, in the order in which rows are dealt to them."""
        return [lane for each in zip(*(card.lanes for card in self._cards), strict=True) for lane in each]

    def _pieces(self, rows: Rows, start: int, stop: int) -> Iterator[tuple[int, Segment, int, int]]:
        """(row number, segment, start, end), in pieces that cover the rows from `start` to `stop`."""
        step = _CHUNK_BYTES // self._shape.value_bytes
        for segment, first, length in zip(rows.segments, rows.starts, rows.lengths, strict=True):
            end = min(length, stop - first)
            for at in range(max(0, start - first), end, step):
                yield first + at, segment, at, min(at + step, end)

    def _store_all(self, pieces: list[tuple[int, Segment, int, int]]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Most of the time goes on the first touch of each page of the buffers, which threads can overlap."""
        if len(pieces) > 1:
            # Once Python begins to exit, a pool can be neither imported nor used, but threads may search on.
            with suppress(RuntimeError), futures.ThreadPoolExecutor(cores(), "facesieve-upload") as pool:
                return list(pool.map(lambda piece: self._store(*piece), pieces))
        return [self._store(*piece) for piece in pieces]

    def _store(self, first: int, segment: Segment, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """Put a piece in the host's copy of the lanes. Returns its peaks and its smallest radii."""
        if self._build.values == "int8":
            values, terms = segment.codes(start, end), segment.terms(start, end)
        else:
            values, terms = bound_halves(segment.space, segment.centre, segment.read(np.arange(start, end)))
        self._deal(first, values.view(np.uint8), pack_terms(terms).view(np.uint8))
        sizes, radii = np.abs(terms[: len(self.peaks)]), np.sort(terms[RADIUS][terms[RADIUS] > 0])
        return sizes.max(axis=1, where=sizes < np.inf, initial=0), radii[: self._build.depth].copy()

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

    def _erase_from(self, start: int) -> None:
        self._erase(np.arange(start, self._extent))
        self._extent = min(start, self._extent)
        if not start:
            self._radii, self.peaks = self._radii[:0], np.zeros(4)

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
        for run in np.split(tiles, np.flatnonzero(np.diff(tiles) * self._shape.tile_bytes > _GAP_BYTES) + 1):
            lane.send(int(run[0]), int(run[-1]) + 1)


def _leading(rows: Rows, count: int) -> list[tuple[int, int]]:
    """The first `count` rows, as (segment id, rows)."""
    spans = zip(rows.segments, rows.starts, rows.lengths, strict=True)
    return [(segment.id, min(length, count - start)) for segment, start, length in spans if start < count]
