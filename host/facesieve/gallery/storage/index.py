"""An index from hashes to rows. A process builds it when it first looks a name up, and it is never stored."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facesieve.gallery.labels import Name

NO_ROWS = np.empty(0, np.int64)

_ROW_BITS = 31  # an entry is hash << 31 | row
_ROW_MASK = (1 << _ROW_BITS) - 1
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Index(NamedTuple):
    """It may list rows that are gone, or have another name by now, so whoever uses it confirms each."""

    rows: int = 0  # how many of the gallery's rows, and of its updates, it covers
    updates: int = 0
    runs: tuple[np.ndarray, ...] = ()  # of sorted entries. Each is more than twice as long as the next.

    def extended(self, keys: np.ndarray, rows: np.ndarray) -> Index:
        run = _first_entries(keys)
        run |= rows
        run.sort()
        runs = list(self.runs)
        while runs and len(runs[-1]) <= 2 * len(run):
            run = np.concatenate([runs.pop(), run])
            run.sort(kind="stable")  # a merge, since it finds the two runs
        return self._replace(runs=(*runs, run)) if len(run) else self

    def find(self, keys: np.ndarray, one_each: bool = False) -> np.ndarray:
        """The rows that may have one of `keys`. With `one_each`, only each run's last for each key."""
        firsts = distinct(_first_entries(keys))
        lasts = firsts | _ROW_MASK
        found = [NO_ROWS]
        for run in self.runs:
            stops = run.searchsorted(lasts, "right")
            present = run[stops - 1] & ~_ROW_MASK == firsts
            stops = stops[present]
            if len(stops):
                starts = stops - 1 if one_each else run.searchsorted(firsts[present])
                found.append(run[_ranges(starts, stops)])
        return np.concatenate(found) & _ROW_MASK


def name_hashes(names: Sequence[Name]) -> np.ndarray:
    """The CRC-32 of each name, as UTF-8 or in decimal. Names that collide are told apart by their records."""
    return np.fromiter(map(zlib.crc32, map(str.encode, map(str, names))), np.int64, len(names))


def distinct(numbers: np.ndarray) -> np.ndarray:
    """`np.unique`, which in numpy 2 takes many times as long."""
    if len(numbers) < 2:
        return numbers
    numbers = np.sort(numbers)
    repeats = numbers[1:] == numbers[:-1]
    return np.append(numbers[:1], numbers[1:][~repeats]) if repeats.any() else numbers


def _first_entries(keys: np.ndarray) -> np.ndarray:
    """The entry that each key would have in row 0."""
    entries = keys.astype(np.uint64)
    entries *= _ODD
    entries >>= np.uint64(32)
    entries <<= np.uint64(_ROW_BITS)
    return entries.view(np.int64)


def _ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The numbers from each start up to its stop, all in one array."""
    if len(starts) == 1:  # as in each `verify`
        return np.arange(starts[0], stops[0])
    counts = stops - starts
    return np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
