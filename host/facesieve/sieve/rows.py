"""A snapshot of a gallery's rows: all that an engine knows of it."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from facesieve.sieve.centre import FOUNDERS, choose_centre
from facesieve.sieve.planes import FIELDS, START
from facesieve.sieve.segment import Segment
from facesieve.standard import Features, Space

MAX_ROWS = 2**31 - 1  # the collector and the card keep a row's number in 31 bits


class Rows:
    """The first `lengths[i]` rows of each of `segments`, numbered from 0 in order. It never changes.

    All the segments have the same space and the same centre.
    """

    def __init__(self, space: Space, segments: Sequence[Segment] = (), lengths: Sequence[int] = ()) -> None:
        self.space, self.segments, self.lengths = space, tuple(segments), tuple(lengths)
        *self.starts, self._count = accumulate(self.lengths, initial=0)
        self.centre = segments[0].centre if segments else np.zeros(space.width)
        self.table = np.array([segment.line for segment in segments], np.int64).reshape(-1, FIELDS)
        self.table[:, START], self.table[:, START + 1] = self.starts, self.lengths

    @classmethod
    def of(cls, space: Space, features: Features) -> "Rows":
        """Checked features of the space's type, as one new segment in memory."""
        step = len(features) // FOUNDERS
        centre = choose_centre(space, features[::step]) if step else np.zeros(space.dim)
        segment = Segment(space, centre, max(1, len(features)))
        segment.write(0, features)
        return cls(space, [segment], [len(features)])

    def __len__(self) -> int:
        return self._count

    def locate(self, numbers: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """For each segment with some of the rows `numbers`: which those are, and their indices in it."""
        owners = np.searchsorted(self.table[:, START], numbers, "right") - 1
        for owner in np.flatnonzero(np.bincount(owners)):
            places = np.flatnonzero(owners == owner)
            yield self.segments[owner], places, numbers[places] - self.starts[owner]

    def read(self, numbers: np.ndarray) -> Features:
        """The rows `numbers` as they were written, with a scale of 1 and an offset of 0 for none."""
        found = list(self.locate(numbers))
        if len(found) == 1:
            return found[0][0].read(found[0][2])
        values = np.empty((len(numbers), self.space.dim), self.space.dtype)
        scale, offset = np.empty((2, len(numbers)), np.float32)
        for segment, places, indices in found:
            part = segment.read(indices)
            values[places], scale[places], offset[places] = part.values, part.scale, part.offset
        return Features(values, scale, offset)
