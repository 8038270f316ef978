"""Two checksums for each row on disk: one of its feature, one of its labels. An erased row's are zero."""

import zlib
from collections.abc import Sequence

import numpy as np

from facesieve.sieve import Segment
from facesieve.sieve.planes import BLOCK
from facesieve.standard import MAX_DIM

# Word i counts _WEIGHTS[i] times, modulo 2**64. The weights are odd, so a change to any one word shows.
_WEIGHTS = np.cumprod(np.full(3 * MAX_DIM, 0x9E3779B97F4A7C15, np.uint64))


def feature_sums(segment: Segment, start: int, stop: int) -> np.ndarray:
    """A sum of every byte that each of a run of rows has in its segment."""
    columns, rows = segment.columns, slice(start, stop)
    high = columns["high"][start // BLOCK : -(-stop // BLOCK)].view(np.uint32)[..., 0]
    used = high.shape[1]
    sums = np.einsum("bwr,w->br", high, _WEIGHTS[:used]).ravel()[start % BLOCK :][: stop - start]
    originals = columns["originals"][rows]
    for words in (
        columns["low"][rows].view(np.uint32),
        columns["terms"][:, rows].T.view(np.uint32),
        columns["scalars"][:, rows].T.view(np.uint32),
        columns["peaks"][rows, None],
        originals.view(f"u{min(4, originals.itemsize)}"),
    ):
        sums += np.einsum("rw,w->r", words, _WEIGHTS[used : used + words.shape[1]])
        used += words.shape[1]
    return sums.view(np.int64)


def label_sums(
    records: Sequence[bytes], live: np.ndarray, ids: np.ndarray, groups: np.ndarray, marks: np.ndarray
) -> np.ndarray:
    crcs = np.fromiter(map(zlib.crc32, records), np.int64, len(records))
    return np.column_stack([crcs, live, ids, groups, marks]) @ _WEIGHTS[:5].view(np.int64)
