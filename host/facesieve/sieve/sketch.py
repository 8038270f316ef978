"""One segment's sketch: the codes and terms that a scan reads in place of its rows.

It is derived from the rows and the axes alone, so it can always be thrown away and written again.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from facesieve.native.cores import cores
from facesieve.native.jit import frozen, kernel
from facesieve.native.memory import anonymous_memory, pointer
from facesieve.native.threads import up_to
from facesieve.sieve.axes import Axes
from facesieve.sieve.encode import PIECE, write_coarse, write_fine
from facesieve.sieve.layout import STRIP, Columns, Layout
from facesieve.sieve.projection import Rotation, rotate
from facesieve.standard import Features, Space

# Capacities are multiples of this, so columns start on cache lines and scans may read whole strips.
GRAIN = 64
_CHUNK_VALUES = 1 << 22  # of rows that are rotated before they are encoded
_CHECK_ROWS = 1 << 14
_ODD = np.uint32(0x9E3779B1)


class Sketch:
    """Room for `capacity` rows. In a `buffer`, which may outlive the process, each row has a checksum.

    With no buffer it takes new memory, and keeps none.
    """

    def __init__(self, space: Space, axes: Axes, capacity: int, buffer: Any = None) -> None:
        self.space = space
        self.axes = axes
        self.capacity = round_capacity(capacity)
        self.layout = Layout(space, axes)
        self._checked = buffer is not None
        size = self.layout.row_bytes * self.capacity
        self._memory = np.frombuffer(anonymous_memory(size) if buffer is None else buffer, np.uint8, size)

        # Row r of a part is part[r // lanes, :, r % lanes].
        self.parts: dict[str, list[np.ndarray]] = {}
        addresses = {}
        rest = self._memory
        for name, dtype, widths, lanes in self.layout.columns:
            addresses[name] = rest
            self.parts[name] = []
            for width in widths:
                part_bytes = self.capacity * width * np.dtype(dtype).itemsize
                self.parts[name].append(rest[:part_bytes].view(dtype).reshape(-1, width, lanes))
                rest = rest[part_bytes:]
        self.columns = Columns.new(capacity=self.capacity, **addresses).view(np.uint8)

    @staticmethod
    def size(space: Space, axes: Axes, capacity: int) -> int:
        """The bytes that a buffer for `capacity` rows must have."""
        return Layout(space, axes).row_bytes * round_capacity(capacity)

    def __reduce__(self) -> Any:
        raise TypeError("a sketch holds addresses in this process: send its rows instead")

    def write(self, at: int, features: Features) -> int:
        """Encode rows from index `at` on, and return how many of them do not fit the axes.

        They have this space's type, and have passed its check.
        """
        fits = 0 <= at <= self.capacity - len(features) and self._memory.flags.writeable
        if not fits or (features.dim, features.dtype) != (self.space.dim, self.space.dtype):
            raise ValueError(f"{features!r} cannot be written at row {at} of this sketch")
        misfits = 0
        for start, chunk in features.chunks(_CHUNK_VALUES // features.dim):
            first, stop = at + start, at + start + len(chunk)
            packed = chunk.packed()
            shared = up_to(min(cores(), len(chunk) // PIECE // 2))
            rotation = rotate(self.space, self.axes, packed, cores())
            write_fine(self.layout.shape, self.columns, first, packed, rotation, shared)
            if self.layout.stops:
                write_coarse(self.layout.shape, self.columns, first, packed, rotation, shared)
            if self._checked:
                self._stored_sums[first:stop] = self._sums(first, stop)
            misfits += self._misfits(first, stop, rotation)
        return misfits

    def erase(self, indices: np.ndarray) -> None:
        """Zero every byte of some rows. They must be masked out from then on."""
        for parts in self.parts.values():
            for part in parts:
                blocks, lanes = np.divmod(indices, part.shape[2])
                part[blocks, :, lanes] = 0

    def damaged(self, start: int, stop: int) -> np.ndarray:
        """Those of a range of rows that fail their checksum: damaged, erased, or never written."""
        found = [np.empty(0, np.int64)]
        for first in range(start, stop if self._checked else start, _CHECK_ROWS):
            last = min(first + _CHECK_ROWS, stop)
            found.append(first + np.flatnonzero(self._sums(first, last) != self._stored_sums[first:last]))
        return np.concatenate(found)

    @property
    def _stored_sums(self) -> np.ndarray:
        return self.parts["checksum"][0].reshape(-1)

    def _misfits(self, start: int, stop: int, rotation: Rotation) -> int:
        if self.axes.rank:
            kept = np.einsum("ij,ij->i", rotation.directions, rotation.directions)
            tails = rotation.radii * np.sqrt(np.maximum(0, 1 - kept))
        else:
            tails = self.parts["radius"][0][start:stop].view(np.float32).astype(np.float64)
        return int(np.count_nonzero(tails > self.axes.misfit_tail))

    def _sums(self, start: int, stop: int) -> np.ndarray:
        """The checksums that a range of rows should have. They depend on the axes and the row's index too."""
        first = start - start % STRIP
        last = stop + -stop % STRIP
        sums = np.arange(first, last, dtype=np.uint32) + np.uint32(self.axes.id % 2**32)
        for words in self._summed_parts(first, last):
            _add_to_sums(frozen(words.astype(np.uint32, copy=False)), sums)
        sums[sums == 0] = 1  # an erased row's is zero
        return sums[start - first : stop - first]

    def _summed_parts(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for name, parts in self.parts.items():
            if name != "checksum":
                yield from (part[start // part.shape[2] : stop // part.shape[2]] for part in parts)


def round_capacity(rows: int) -> int:
    return math.ceil(max(1, rows) / GRAIN) * GRAIN


@kernel
def _add_to_sums(part: np.ndarray, sums: np.ndarray) -> None:
    """Stir each row's words into its sum. Each word has an odd weight, so a change to any one shows."""
    blocks, width, lanes = part.shape
    for block in range(blocks):
        words = pointer(part, np.uint32) + block * width * lanes
        own = pointer(sums, np.uint32) + block * lanes
        if lanes == 1:
            total = np.uint32(own[0] * _ODD)
            for i in range(width):
                total = np.uint32(total + words[i] * np.uint32(_ODD * (2 * i + 1)))
            own[0] = total
        else:
            for i in range(width):
                for lane in range(STRIP):
                    own[lane] = own[lane] * _ODD + words[i * STRIP + lane]
