"""One lane's buffer, and the checksum of what was sent to it."""

import numpy as np

from facesieve.engines.card.build import WORD_BYTES, Shape
from facesieve.engines.card.checksum import checksum, tile_moments
from facesieve.engines.card.device import Buffer
from facesieve.engines.card.layout import lane_views


class Lane:
    def __init__(self, buffer: Buffer, shape: Shape) -> None:
        self.buffer, self._shape = buffer, shape
        self._moments = np.zeros((2, len(buffer.host) // shape.tile_bytes), np.uint32)
        self._known: dict[int, int] = {}  # the last checksum asked for, by its count of tiles

    def views(self) -> tuple[np.ndarray, np.ndarray]:
        """The host's copy, as `lane_views` gives it."""
        return lane_views(self._shape, self.buffer.host)

    def send(self, first: int, end: int) -> None:
        """Copy a range of tiles to the card."""
        size = self._shape.tile_bytes
        self._known = {}
        start, stop = first * size, end * size
        self._moments[:, first:end] = tile_moments(self.buffer.host[start:stop].reshape(-1, size), first)
        self.buffer.to_device(start, stop)

    def checksum(self, tiles: int) -> int:
        """What a pass over the first `tiles` must return."""
        if tiles not in self._known:
            words = tiles * self._shape.tile_bytes // WORD_BYTES
            total, weighted = self._moments[:, :tiles].sum(axis=1, dtype=np.uint64).tolist()
            self._known = {tiles: checksum(total, weighted, words)}
        return self._known[tiles]
