"""The checksums that a pass must return if it read what the host stored. hls/checksum.h is the other side.

A kernel adds up n parts f[i] in order, to 1 + Σ f[i] and 1 + n + Σ (n - i)·f[i]. Both follow from the moments
Σ f[i] and Σ i·f[i], which can be summed in any order. So a change to one tile costs the host only that tile.
"""

import numpy as np

from facesieve.engines.card.build import WORD_BYTES
from facesieve.native.jit import kernel

_MODULUS = 2**32 - 1
_SALT = 0x9E3779B9
_WORD_PAIRS = WORD_BYTES // 8  # of parts


def tile_moments(tiles: np.ndarray, first: int) -> np.ndarray:
    """uint32 (2, tiles), for a lane's bytes (tiles, bytes a tile) from its tile number `first` on."""
    moments = np.empty((2, len(tiles)), np.uint32)
    folded = np.empty(tiles.shape[1] // WORD_BYTES, np.uint32)
    _tile_moments(tiles.view(np.int64).reshape(len(tiles), -1, _WORD_PAIRS), first, folded, moments)
    return moments


def job_moments(memory: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """For a range of a job's bytes."""
    return _moments(memory[start:stop].view(np.uint32), start // 4)


def checksum(total: int, weighted: int, count: int) -> int:
    """For `count` parts, or words of a lane, with these moments. A kernel's sums are never 0."""
    return ((count + count * total - weighted) % _MODULUS + 1) << 32 | total % _MODULUS + 1


@kernel
def _moments(parts: np.ndarray, first: int) -> tuple[np.int64, np.int64]:
    total = weighted = np.int64(0)
    for i in range(len(parts)):
        part = np.int64(parts[i]) ^ _SALT
        product = part * (first + i)  # a bank has under 2**31 parts
        total += part
        weighted += (product & _MODULUS) + (product >> 32)
    return total % _MODULUS, weighted % _MODULUS


@kernel
def _tile_moments(pairs: np.ndarray, first: int, folded: np.ndarray, moments: np.ndarray) -> None:
    for tile in range(len(pairs)):
        for word in range(len(folded)):
            wide = 0
            for i in range(_WORD_PAIRS):
                pair = pairs[tile, word, i]
                wide ^= (pair & _MODULUS ^ (pair >> 32 & _MODULUS) << 1) << 2 * i
            folded[word] = wide ^ wide >> 32  # which turns the shifts into rotations
        moments[0, tile], moments[1, tile] = _moments(folded, (first + tile) * len(folded))
