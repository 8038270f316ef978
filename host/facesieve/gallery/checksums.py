"""Two checksums for each row on disk: one of its feature, one of its labels. An erased row's are zero."""

import zlib
from typing import Any

import numpy as np

from facesieve.native.jit import frozen, kernel
from facesieve.sieve import Segment
from facesieve.sieve.planes import BLOCK
from facesieve.standard import MAX_DIM

# Word i counts _WEIGHTS[i] times, modulo 2**64. The weights are odd, so a change to any one word shows.
_WEIGHTS = np.cumprod(np.full(3 * MAX_DIM, 0x9E3779B97F4A7C15, np.uint64))


def feature_sums(segment: Segment, indices: np.ndarray) -> np.ndarray:
    """A sum of every byte that each of some rows has in its segment."""
    columns, sums = segment.columns, np.empty(len(indices), np.uint64)
    high, low, terms, scalars = (
        frozen(columns[name].view(np.uint32)) for name in ("high", "low", "terms", "scalars")
    )
    originals = frozen(columns["originals"].view(np.uint16 if segment.space.dtype == "f2" else np.uint32))
    _sum(high, low, terms, scalars, frozen(columns["peaks"]), originals, indices, _WEIGHTS, sums)
    return sums.view(np.int64)


def label_sums(
    records: list[bytes], live: Any, ids: np.ndarray, groups: np.ndarray, marks: Any
) -> np.ndarray:
    """There is a record for each row, or for none."""
    crcs = np.fromiter(map(zlib.crc32, records), np.int64, len(records)) if records else 0
    a, b, c, d, e = _WEIGHTS[:5].view(np.int64)[:, None]
    return a * crcs + b * live + c * ids + d * groups + e * marks


@kernel
def _sum(
    high: np.ndarray,
    low: np.ndarray,
    terms: np.ndarray,
    scalars: np.ndarray,
    peaks: np.ndarray,
    originals: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    plane = low.shape[1]
    for_low, for_terms, for_originals = weights[plane:], weights[2 * plane :], weights[2 * plane + 8 :]
    for place in range(len(indices)):
        row = indices[place]
        block, lane = row // BLOCK, row % BLOCK
        total = for_terms[5] * scalars[0, row] + for_terms[6] * scalars[1, row] + for_terms[7] * peaks[row]
        for i in range(5):
            total += for_terms[i] * terms[i, row]
        for i in range(plane):
            total += weights[i] * high[block, i, lane, 0] + for_low[i] * low[row, i]
        for i in range(originals.shape[1]):
            total += for_originals[i] * originals[row, i]
        sums[place] = total
