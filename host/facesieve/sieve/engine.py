"""The seam between a gallery and whatever scans it."""

from typing import Protocol

import numpy as np

from facesieve.sieve.hits import Hits
from facesieve.sieve.rows import Rows
from facesieve.standard import Features


class Engine(Protocol):
    """Engines see row numbers, never ids or files. Any thread may call them, several at once."""

    def search(
        self,
        rows: Rows,
        queries: Features,
        k: int | None,
        max_distance: float,
        mask: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> Hits:
        """Each query's `k` nearest rows (all, for None) within `max_distance`; ties go to the lower row.

        `queries` is (n, d) and has passed `Space.check`. `mask` is bool (len(rows),), true for rows that
        may be found. `groups` is int32 (len(rows),): of rows that share a positive number, only the best
        is found. Both are contiguous.
        """

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        """Erase the engine's own copies of the rows numbered `removed`."""

    def close(self) -> None:
        """Give up devices, processes and copies."""
