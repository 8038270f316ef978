"""A number for each row, by which two galleries can be compared without sending their rows."""

import numpy as np
from numpy.typing import ArrayLike

from facesieve.errors import StorageError
from facesieve.gallery.storage import checksums, lookup
from facesieve.gallery.storage.snapshot import Snapshot


class Fingerprints:
    """`sums` has a uint64 for each row of one state, in order of insertion.

    It covers the row's id, values, scalars, subject and tags, and is the same in any gallery that has it.
    `next_id` is the id that the next row would get by default.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.next_id = snapshot.state.next_id
        self.sums = np.empty(len(snapshot), np.uint64)
        done = 0
        for rows in snapshot.pieces():
            out = self.sums[done : done + len(rows)]
            checksums.fingerprints(*snapshot.entries(rows), snapshot.text, out)
            done += len(rows)

    def ids(self, positions: ArrayLike) -> np.ndarray:
        """The ids of the rows at some positions in `sums`."""
        rows = np.flatnonzero(self._snapshot.live)[np.asarray(positions, np.int64)]
        try:
            return lookup.ids_of(self._snapshot, rows)
        except StorageError:
            raise StorageError(
                "one of these rows has been changed since its fingerprint was taken, or is damaged"
            ) from None
