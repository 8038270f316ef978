"""The entries that a write will add to an index, which a long stream looks up as it goes."""

import numpy as np

from facesieve.gallery.catalogue import ROW_MASK
from facesieve.gallery.snapshot import NONE, ranges

_CACHED = 1 << 18  # entries that can be searched without waiting for memory
_BITS = 27  # of a hash, that the filter tells apart: 16 MB


class Pending:
    def __init__(self) -> None:
        self.runs: list[np.ndarray] = []  # each is sorted
        self._filter: np.ndarray | None = None  # a bit for each hash that may be here

    def add(self, run: np.ndarray) -> None:
        """Take sorted entries. Runs are merged so that there are only a few."""
        if self._filter is not None:
            np.bitwise_or.at(self._filter, *_bits(run))
        while self.runs and len(self.runs[-1]) <= len(run):
            run = np.concatenate([self.runs.pop(), run])
            run.sort(kind="stable")  # a merge, since it finds the two runs
        self.runs += [run] if len(run) else []
        if self._filter is None and len(run) > _CACHED:
            self._filter = np.zeros(1 << _BITS - 3, np.uint8)
            np.bitwise_or.at(self._filter, *_bits(np.concatenate(self.runs)))

    def find(self, wanted: np.ndarray, one_each: bool) -> np.ndarray:
        """The entries with the `wanted` hashes, or with `one_each`, at least one for each that has any."""
        if self._filter is not None:
            places, bits = _bits(wanted)
            wanted = wanted[self._filter[places] & bits != 0]
        found = [NONE]
        for run in self.runs:
            starts = run.searchsorted(wanted)
            starts = starts[run.take(starts, mode="clip") & ~ROW_MASK == wanted]
            if len(starts) and not one_each:
                starts = ranges(starts, run.searchsorted(run[starts] | ROW_MASK, "right") - starts)
            found.append(run[starts])
        return np.concatenate(found)


def _bits(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The byte of the filter for each entry's hash, and its bit there."""
    places = entries >> 63 - _BITS
    return places >> 3, (1 << (places & 7)).astype(np.uint8)
