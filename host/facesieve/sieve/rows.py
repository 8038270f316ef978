"""A snapshot of a gallery's rows: all that an engine knows of it."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from facesieve.native.jit import inline
from facesieve.native.memory import Pointer, anonymous_memory
from facesieve.native.records import Bytes, Float32s, Record
from facesieve.sieve.axes import Axes
from facesieve.sieve.fit import fit_axes
from facesieve.sieve.layout import Columns, Layout
from facesieve.sieve.sketch import Sketch, round_capacity
from facesieve.standard import Features, Space
from facesieve.standard.distance import Rule, restore
from facesieve.standard.features import KINDS

MAX_ROWS = 2**31 - 1  # top-K and the card keep a row's number in 31 bits


class Segment(NamedTuple):
    """Room for a run of rows. How many are filled is up to `Rows`.

    A row is written once, and may later be erased. So an engine that keeps a copy can tell what it lacks
    from the segment's `id` and length.
    """

    id: int
    values: np.ndarray  # (capacity, dim), contiguous. The capacity is a multiple of GRAIN.
    scale: np.ndarray  # float32 (capacity,), and 1 for none
    offset: np.ndarray  # float32 (capacity,), and 0 for none
    sketch: Sketch | None  # only a search on the CPU needs it

    @classmethod
    def in_memory(cls, space: Space, axes: Axes, capacity: int) -> Segment:
        capacity = round_capacity(capacity)
        memory = anonymous_memory(capacity * space.dim * space.dtype.itemsize)
        values = np.frombuffer(memory, space.dtype).reshape(capacity, space.dim)
        scale, offset = np.zeros((2, capacity), np.float32)
        return cls(secrets.randbits(63), values, scale, offset, Sketch(space, axes, capacity))

    def write(self, at: int, features: Features) -> None:
        """Store rows, and their sketch, from index `at` on."""
        if self.sketch is not None:
            self.sketch.write(at, features)
        place = slice(at, at + len(features))
        self.values[place] = features.values
        self.scale[place] = 1 if features.scale is None else features.scale
        self.offset[place] = 0 if features.offset is None else features.offset

    def read(self, indices: np.ndarray | slice) -> Features:
        return Features(self.values[indices], self.scale[indices], self.offset[indices])

    def erase(self, indices: np.ndarray) -> None:
        """Zero every byte of some rows. They must be masked out from then on."""
        for column in (self.values, self.scale, self.offset):
            column[indices] = 0
        if self.sketch is not None:
            self.sketch.erase(indices)


class Stored(Record):
    """A segment as kernels see it."""

    start: int  # the number of its first row
    length: int
    kind: int
    row_bytes: int
    values: Bytes
    scale: Float32s
    offset: Float32s
    sketch: Columns


class Rows:
    """The first `lengths[i]` rows of each of `segments`, numbered from 0 in order. It never changes."""

    def __init__(
        self, space: Space, axes: Axes, segments: Sequence[Segment] = (), lengths: Sequence[int] = ()
    ) -> None:
        self.space = space
        self.axes = axes
        self.segments = tuple(segments)
        self.lengths = tuple(lengths)
        *self.starts, self._count = accumulate(self.lengths, initial=0)

    @classmethod
    def of(cls, space: Space, features: Features, axes: Axes | None = None) -> Rows:
        """Checked features of the space's type, as one new segment in memory. Axes are fitted by default."""
        axes = axes or fit_axes(space, len(features), features.__getitem__)
        segment = Segment.in_memory(space, axes, len(features))
        segment.write(0, features)
        return cls(space, axes, [segment], [len(features)])

    def __len__(self) -> int:
        return self._count

    @cached_property
    def layout(self) -> Layout:
        """The layout of the segments' sketches, which they must all have, along these axes."""
        sketches = [segment.sketch for segment in self.segments]
        if any(sketch is None or sketch.axes.id != self.axes.id for sketch in sketches):
            raise ValueError("these rows lack a sketch along their axes")
        return Layout(self.space, self.axes)

    @cached_property
    def table(self) -> np.ndarray:
        """A `Stored` record for each segment, as (segments, bytes)."""
        space = self.space
        records = [
            Stored.new(
                start=start,
                length=length,
                kind=KINDS[space.dtype],
                row_bytes=space.dim * space.dtype.itemsize,
                values=segment.values,
                scale=segment.scale,
                offset=segment.offset,
                sketch=0 if segment.sketch is None else segment.sketch.columns,
            ).view(np.uint8)
            for segment, start, length in zip(self.segments, self.starts, self.lengths, strict=True)
        ]
        return np.array(records, np.uint8).reshape(-1, Stored.dtype.itemsize)

    def locate(self, numbers: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """For each segment with some of the rows `numbers`: which those are, and their indices in it."""
        owners = np.searchsorted(self.starts, numbers, "right") - 1
        for owner in np.flatnonzero(np.bincount(owners)):
            places = np.flatnonzero(owners == owner)
            yield self.segments[owner], places, numbers[places] - self.starts[owner]

    def read(self, numbers: np.ndarray) -> Features:
        """The rows `numbers` as they were written, with a scale of 1 and an offset of 0 for none."""
        found = list(self.locate(numbers))
        if len(found) == 1:
            segment, _, indices = found[0]
            return segment.read(indices)
        values = np.empty((len(numbers), self.space.dim), self.space.dtype)
        scale, offset = np.empty((2, len(numbers)), np.float32)
        for segment, places, indices in found:
            values[places] = segment.values[indices]
            scale[places] = segment.scale[indices]
            offset[places] = segment.offset[indices]
        return Features(values, scale, offset)


@inline
def holder(segments: Stored, count: int, row: int) -> Stored:
    """The one of `count` segments that has a row."""
    low = 0
    high = count
    while high - low > 1:
        middle = (low + high) >> 1
        if segments[middle].start <= row:
            low = middle
        else:
            high = middle
    return segments[low]


@inline
def restore_stored(rule: Rule, segment: Stored, index: int, out: Pointer, ahead: Pointer) -> float:
    """`restore` for a stored row."""
    values = segment.values + index * segment.row_bytes
    scale = np.float64(segment.scale[index])
    offset = np.float64(segment.offset[index])
    return restore(rule, values, segment.kind, scale, offset, out, ahead)
