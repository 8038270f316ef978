"""The distances within subjects and between them."""

import numpy as np

from facesieve.native.cores import cores
from facesieve.native.jit import kernel
from facesieve.native.memory import scratch
from facesieve.native.threads import Threads, claim, collect, share, this_call, up_to
from facesieve.standard import MAX_DIM, Features, Space
from facesieve.standard.distance import Rule, correct, measure, restore_row
from facesieve.standard.features import Packed

MAX_PAIRS = 20_000_000  # of each kind: 160 MB
_TILE = 8  # rows that share the restoring of each partner
_TILE_VALUES = _TILE * MAX_DIM


def pair_distances(space: Space, features: Features, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted genuine and impostor distances: of every pair, or of a sample of at most MAX_PAIRS."""
    # With subjects in a random order, the rows that follow a subject are a random sample of strangers.
    # Each subject's rows are shuffled too, since neighbours in a file, such as frames of a video, are alike.
    random = np.random.default_rng(0)
    keys = random.permutation(people.max() + 1)[people]
    order = np.lexsort((random.permutation(len(keys)), keys))
    subject_end = np.searchsorted(keys[order], keys[order], "right")
    packed, count = features.packed(), len(order)
    return (
        _distances(space.rule, packed, order, np.arange(1, count + 1), subject_end),
        _distances(space.rule, packed, order, subject_end, np.full(count, count)),
    )


def _distances(
    rule: Rule, packed: Packed, order: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    if (high - low).sum() > MAX_PAIRS:
        high = np.minimum(high, low + max(1, MAX_PAIRS // len(order)))
    at = np.concatenate([[0], np.cumsum(high - low)])
    out = np.empty(at[-1])
    _measure(rule, packed, order, low, high, at, out, up_to(cores()))
    out.sort()
    return out


@kernel
def _measure(
    rule: Rule,
    features: Packed,
    order: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    at: np.ndarray,
    out: np.ndarray,
    threads: Threads,
) -> None:
    """Compare each row i with rows low[i] to high[i], into out[at[i]:]. Both ascend with i."""
    tile, squares = scratch(np.float64, _TILE_VALUES), scratch(np.float64, _TILE)
    partner, job = scratch(np.float64, MAX_DIM), share(threads, this_call())
    first = claim(job) * _TILE
    while first < order.size:
        count = min(_TILE, order.size - first)
        for n in range(count):
            squares[n] = restore_row(rule, features, order[first + n], tile + n * rule.width)
        for j in range(low[first], high[first + count - 1]):
            square = restore_row(rule, features, order[j], partner)
            for n in range(count):
                if low[first + n] <= j < high[first + n]:
                    measured = measure(rule, tile + n * rule.width, squares[n], partner, square)
                    out[at[first + n] + j - low[first + n]] = correct(rule, measured)
        first = claim(job) * _TILE
    collect(threads, job, np.int64(0))
