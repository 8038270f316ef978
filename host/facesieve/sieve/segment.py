"""A run of rows in one buffer: their planes, terms and original values."""

import math
import mmap
import secrets
from contextlib import suppress
from typing import Any

import numpy as np

from facesieve.native.jit import kernel
from facesieve.native.memory import pointer, scratch
from facesieve.native.threads import Crew, claim, cores, crew, disband, enlist, this_call
from facesieve.sieve.planes import BLOCK, columns_at, read_codes, write_codes
from facesieve.sieve.terms import bound_row
from facesieve.standard import MAX_DIM, Features, Space
from facesieve.standard.distance import Rule, scalars_of
from facesieve.standard.features import KINDS, Packed

# Capacities are multiples of this, so columns start on cache lines and scans may read whole strips.
GRAIN = 64


def _layout(space: Space, capacity: int) -> dict[str, tuple[np.dtype, tuple[int, ...]]]:
    """The columns in the order in which they lie in the buffer. Galleries on disk depend on it."""
    byte, single = np.dtype(np.uint8), np.dtype(np.float32)
    return {
        "high": (byte, (capacity // BLOCK, space.width // 8, BLOCK, 4)),
        "low": (byte, (capacity, space.width // 2)),
        "terms": (single, (5, capacity)),
        "scalars": (single, (2, capacity)),
        "peaks": (byte, (capacity,)),
        "originals": (space.dtype, (capacity, 0 if space.dtype == np.int8 else space.dim)),
    }


def anonymous_memory(size: int) -> mmap.mmap:
    """Zeroed private memory that costs nothing until it is written, in huge pages where there are any."""
    buffer = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


class Segment:
    """Room for `capacity` rows, in `buffer` or in new memory. How many are filled is up to `Rows`.

    A row is written once, and may later be erased. So an engine that keeps a copy can tell what it lacks
    from the segment's `id` and length.
    """

    def __init__(
        self, space: Space, centre: np.ndarray, capacity: int, buffer: Any = None, id: int | None = None
    ) -> None:
        self.space, self.capacity = space, math.ceil(capacity / GRAIN) * GRAIN
        self.id = secrets.randbits(63) if id is None else id
        self.centre = np.zeros(space.width)
        self.centre[: space.dim] = centre[: space.dim]
        memory = np.frombuffer(
            anonymous_memory(self.size(space, capacity)) if buffer is None else buffer, np.uint8
        )
        self.columns: dict[str, np.ndarray] = {}
        addresses, at = [], 0
        for name, (dtype, shape) in _layout(space, self.capacity).items():
            size = dtype.itemsize * math.prod(shape)
            self.columns[name] = memory[at : at + size].view(dtype).reshape(shape)
            addresses.append(memory.ctypes.data + at)
            at += size
        self.line = np.array([*addresses, KINDS[space.dtype], self.capacity, 0, 0], np.int64)  # see Columns

    @staticmethod
    def size(space: Space, capacity: int) -> int:
        """The bytes that a buffer for `capacity` rows must have."""
        columns = _layout(space, math.ceil(capacity / GRAIN) * GRAIN).values()
        return sum(dtype.itemsize * math.prod(shape) for dtype, shape in columns)

    def __reduce__(self) -> Any:
        raise TypeError("a segment holds addresses in this process: send the features that it reads instead")

    def write(self, at: int, features: Features) -> None:
        """Store rows from index `at` on. They have this space's type and have passed its check."""
        fits = 0 <= at <= self.capacity - len(features) and self.columns["low"].flags.writeable
        if not fits or (features.dim, features.dtype) != (self.space.dim, self.space.dtype):
            raise ValueError(f"{features!r} cannot be written at row {at} of this segment")
        for start, chunk in features.chunks(features.kernel_step()):
            threads = min(cores(), len(chunk) // GRAIN)
            _write(self.space.rule, self.centre, self.line, at + start, chunk.packed(), crew(threads))

    def read(self, indices: np.ndarray) -> Features:
        """The rows at `indices` as they were written, with a scale of 1 and an offset of 0 for none."""
        scale, offset = self.columns["scalars"][:, indices]
        if self.space.dtype != np.int8:
            return Features(self.columns["originals"][indices], scale, offset)
        values = self._codes(indices, self.columns["peaks"][indices], self.space.width)
        return Features(values[:, : self.space.dim], scale, offset)

    def codes(self, start: int, stop: int) -> np.ndarray:
        """The int8 codes of a range of rows, padded with zeros to the standard's dimension."""
        indices = np.arange(start, min(stop, self.capacity))
        return self._codes(
            indices, np.full(len(indices), 127, np.uint8), max(self.space.padded, self.space.width)
        )

    def terms(self, start: int, stop: int) -> np.ndarray:
        """A float32 view, (5, rows), indexed by SCALE, OFFSET, RADIUS, ERROR and COARSE_ERROR."""
        return self.columns["terms"][:, start:stop]

    def erase(self, indices: np.ndarray) -> None:
        """Zero every byte of some rows. They must be masked out from then on."""
        self.columns["high"][indices // BLOCK, :, indices % BLOCK] = 0
        for name in ("terms", "scalars"):
            self.columns[name][:, indices] = 0
        for name in ("low", "peaks", "originals"):
            self.columns[name][indices] = 0

    def _codes(self, indices: np.ndarray, peaks: np.ndarray, size: int) -> np.ndarray:
        out = np.zeros((len(indices), size), np.int8)
        _read(self.line, self.space.width, np.asarray(indices, np.int64) % self.capacity, peaks, out)
        return out


@kernel
def _write(rule: Rule, centre: np.ndarray, line: np.ndarray, at: int, features: Packed, crew: Crew) -> None:
    columns, (count, size) = columns_at(pointer(line, np.int64)), features.values.shape
    codes, terms, job = scratch(np.int8, MAX_DIM), scratch(np.float32, 5), enlist(crew, this_call())
    # Threads keep far apart, so as not to wait for the same new huge page, and never share a cache line.
    piece = min(count // (crew[1] + 1) // GRAIN + 2, 128) * GRAIN
    start = claim(job) * piece - at % GRAIN
    while start < count:
        for row in range(max(0, start), min(start + piece, count)):
            index = at + row
            columns.peaks[index] = bound_row(rule, pointer(centre, np.float64), features, row, codes, terms)
            write_codes(columns, rule.width, index, codes)
            for term in range(5):
                columns.terms[term * columns.capacity + index] = terms[term]
            columns.scalars[index], columns.scalars[columns.capacity + index] = scalars_of(features, row)
            source, target = pointer(features.values, np.uint8) + row * size, columns.originals + index * size
            for i in range(size if size > rule.dim else 0):  # int8 values are kept by their codes alone
                target[i] = source[i]
        start = claim(job) * piece - at % GRAIN
    disband(crew, job, np.int64(0))


@kernel
def _read(line: np.ndarray, width: int, indices: np.ndarray, peaks: np.ndarray, out: np.ndarray) -> None:
    columns = columns_at(pointer(line, np.int64))
    for i in range(indices.size):
        read_codes(columns, width, indices[i], np.int64(peaks[i]), pointer(out, np.int8) + i * out.shape[1])
