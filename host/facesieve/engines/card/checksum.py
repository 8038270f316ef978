"""The checksums that a pass must return if it read what the host stored. hls/checksum.h is the other side.

A kernel adds up n parts f[i] in order, to 1 + Σ f[i] and 1 + n + Σ (n - i)·f[i]. Both follow from the moments
Σ f[i] and Σ i·f[i], which can be summed in any order. So a change to one tile costs the host only that tile.
"""

import numpy as np

from facesieve.engines.card.build import WORD_BYTES
from facesieve.native.jit import kernel

_MODULUS = 2**32 - 1
_WORD_PAIRS = WORD_BYTES // 8  # of parts


def tile_moments(tiles: np.ndarray, first: int) -> np.ndarray:
    """uint32 (2, tiles), for a lane's bytes (tiles, bytes a tile) from its tile number `first` on."""
    folded = np.empty((len(tiles), tiles.shape[1] // WORD_BYTES), np.uint32)
    _fold(tiles.view(np.int64).reshape(-1, _WORD_PAIRS), folded.ravel())
    return _moments(folded, first * folded.shape[1])


def job_moments(memory: np.ndarray, start: int, stop: int) -> np.ndarray:
    """uint32 (2, 1), for a range of a job's bytes."""
    return _moments(memory[start:stop].view(np.uint32)[None], start // 4)


def checksum(moments: np.ndarray, count: int) -> int:
    """For `count` parts, or words of a lane, with these moments."""
    total, weighted = moments.sum(axis=1, dtype=np.uint64).tolist()
    # A kernel's sums run from 1 to the modulus.
    return ((count + count * total - weighted) % _MODULUS + 1) << 32 | total % _MODULUS + 1


def _moments(blocks: np.ndarray, first: int) -> np.ndarray:
    moments = np.empty((2, len(blocks)), np.uint32)
    _add_up(blocks, first, moments)
    return moments


@kernel
def _fold(pairs: np.ndarray, folded: np.ndarray) -> None:
    for word in range(len(folded)):
        wide = 0
        for i in range(_WORD_PAIRS):
            pair = pairs[word, i]
            wide ^= (pair & _MODULUS ^ (pair >> 32 & _MODULUS) << 1) << 2 * i
        folded[word] = wide ^ wide >> 32  # which turns the shifts into rotations


@kernel
def _add_up(blocks: np.ndarray, first: int, moments: np.ndarray) -> None:
    for block in range(len(blocks)):
        total = weighted = np.int64(0)
        for i in range(blocks.shape[1]):
            part = np.int64(blocks[block, i])
            product = part * (first + block * blocks.shape[1] + i)  # a bank has under 2**31 parts
            total += part
            weighted += (product & _MODULUS) + (product >> 32)
        moments[0, block], moments[1, block] = total % _MODULUS, weighted % _MODULUS
