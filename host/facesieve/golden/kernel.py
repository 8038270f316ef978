"""What the card's HLS kernels must produce, bit for bit, from the bytes in HBM.

It follows docs/kernels.md, and shares no code with the host that writes those bytes.
"""

import json
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from facesieve.golden import sorter
from facesieve.golden.sorter import KEY_MAX, KEY_MIN


class Job(NamedTuple):
    sequence: int
    settings: NDArray[np.uint32]  # (the build's queries, 3)
    factors: NDArray[np.int64]  # (queries in use, 5, 2)
    codes: NDArray[np.signedinteger]  # (queries in use, d)
    live: NDArray[np.bool_]  # (rounds, lanes)


def dots(values: np.ndarray, codes: np.ndarray) -> NDArray[np.int64]:
    """(rows, queries), from int8 values and int8 codes, or from float16 values and int16 codes."""
    # Every partial sum is a whole number that the floating type holds, so the products are exact.
    if values.dtype == np.int8:
        return (values.astype(np.float32) @ codes.astype(np.float32).T).astype(np.int64)
    fixed = np.trunc(np.where(np.isfinite(values), values, 0).astype(np.float64) * 2**10)
    return (fixed @ codes.astype(np.float64).T).astype(np.int64) // 2**25 + 1


def keys(terms: NDArray[np.uint32], dot: NDArray[np.int64], factors: NDArray[np.int64]) -> NDArray[np.int32]:
    """(rows, queries), from terms (rows, 4), dot products (rows, queries) and factors (queries, 5, 2)."""
    scale, offset, square, bounds = terms.astype(np.int64).T[:, :, None]
    error, radius = (bounds & 0x7FFF) << 16, bounds & 0x7FFF0000

    products, exponents = [], []
    for n, bits in enumerate((scale, offset, square, error, radius)):
        biased = bits >> 23 & 0xFF
        size = bits % 2**23 + np.where(biased > 0, 2**23, 0)
        products.append(np.where(bits >> 31, -size, size) * (factors[:, n, 0] if n else dot))
        exponents.append(np.maximum(biased, 1) + factors[:, n, 1])

    top = np.maximum(np.max(exponents, axis=0), 0)
    total = sum((p >> np.minimum(top - e, 63)) + 1 for p, e in zip(products, exponents, strict=True))
    infinite = (error >> 23 == 0xFF) | ((top > 0) & (total > 0))
    return np.where(infinite, KEY_MAX, np.clip(total, KEY_MIN, KEY_MAX)).astype(np.int32)


def checksum(parts: NDArray[np.uint32]) -> int:
    """Fletcher's two sums of the salted parts, each from 1 to 2**32 - 1. Both start at 1."""
    modulus, salted = 2**32 - 1, parts ^ np.uint32(0x9E3779B9)
    sums = np.cumsum(np.append(np.uint32(1), salted), dtype=np.uint64) % np.uint64(modulus)
    return (int(sums.sum()) % modulus or modulus) << 32 | (int(sums[-1]) or modulus)


def fold(memory: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Each word as one part: the XOR of its sixteen, with part i rotated left by i."""
    parts, turns = memory.view(np.uint32).reshape(-1, 16), np.arange(16, dtype=np.uint32)
    return np.bitwise_xor.reduce(parts << turns | parts >> (32 - turns) % 32, axis=1)


class Kernels:
    """The kernels of the build that `description` gives, as its xclbin would."""

    def __init__(self, description: str) -> None:
        build = json.loads(description)
        self.units: list[int] = build["lanes"]
        self.queries: int = build["queries"]
        self.depth: int = build["depth"]
        self.value_type = np.dtype(build["values"])
        self.fingerprint = zlib.crc32(json.dumps(build | {"platform": None, "bank_mib": None}).encode())

    def read_job(self, memory: NDArray[np.uint8]) -> Job:
        _, sequence, rows, rounds, _, row_words, used, masked = memory[:32].view(np.uint32).tolist()
        places = rounds * sum(self.units)
        sizes = [32, 12 * self.queries, 40 * self.queries, 64 * row_words * self.queries]
        _, settings, factors, codes, mask = np.split(memory, np.cumsum(sizes))
        live = np.arange(places) < rows
        if masked:
            live &= np.unpackbits(mask, count=places, bitorder="little") == 1
        codes = codes.reshape(row_words, self.queries, 64).swapaxes(0, 1).reshape(self.queries, -1)
        return Job(
            sequence,
            settings.view(np.uint32).reshape(-1, 3),
            factors.view(np.int32).reshape(-1, 5, 2)[:used].astype(np.int64),
            codes.view(f"i{self.value_type.itemsize}")[:used],
            live.reshape(rounds, sum(self.units)),
        )

    def feed(self, memory: NDArray[np.uint8]) -> NDArray[np.uint32]:
        """What every scan unit is sent: the header, the factors and codes, and each round's live bits."""
        job, parts = self.read_job(memory), memory.view(np.uint32)
        start = 8 + 3 * self.queries
        queries = parts[start : start + self.queries * (10 + job.codes[0].nbytes // 4)]
        live = job.live @ 2 ** np.arange(sum(self.units))
        return np.concatenate([parts[1:8], queries, live.astype(np.uint32)])

    def scan(self, job: Job, banks: Sequence[NDArray[np.uint8]]) -> NDArray[np.int32]:
        """Every key, live or not: (rounds, lanes, queries in use)."""
        rounds, dim = len(job.live), job.codes.shape[1]
        tile = np.dtype([("terms", np.uint32, (4, 4)), ("values", self.value_type, (4, dim))])
        lanes = []
        for bank in banks:
            tiles = np.frombuffer(bank, tile, rounds // 4)
            dot = dots(tiles["values"].reshape(rounds, dim), job.codes)
            lanes.append(keys(tiles["terms"].reshape(rounds, 4), dot, job.factors))
        return np.stack(lanes, axis=1)

    def streams(
        self, memory: NDArray[np.uint8], banks: Sequence[NDArray[np.uint8]]
    ) -> tuple[NDArray[np.uint32], list[NDArray[np.uint32]]]:
        """What the sorter is sent: the settings, and each unit's beats, (beats, 16)."""
        job = self.read_job(memory)
        every_key, (rounds, lanes), used = self.scan(job, banks), job.live.shape, len(job.codes)
        units, first = [], 0
        for count in self.units:
            beats = np.zeros((rounds, used, 16), np.uint32)
            beats[..., 0] = (first + lanes * np.arange(rounds))[:, None]
            beats[..., 1] = (job.live[:, first : first + count] @ 2 ** np.arange(count))[:, None] + (
                np.arange(used) << 16
            )
            beats[..., 2 : 2 + count] = every_key[:, first : first + count].swapaxes(1, 2).view(np.uint32)
            units.append(np.vstack([beats.reshape(-1, 16), np.array([job.sequence] + 15 * [0], np.uint32)]))
            first += count
        return np.append(np.uint32(job.sequence), job.settings), units

    def checksums(self, memory: NDArray[np.uint8], banks: Sequence[NDArray[np.uint8]]) -> list[int]:
        """Of all that a pass reads: the job, and then each lane."""
        parts = memory.view(np.uint32)
        length, lane_words = parts[[0, 4]].tolist()
        return [checksum(parts[: 1 + length]), *(checksum(fold(bank[: 64 * lane_words])) for bank in banks)]

    def run(
        self, memory: NDArray[np.uint8], banks: Sequence[NDArray[np.uint8]], clocks: int = 0
    ) -> NDArray[np.uint64]:
        """The results of a whole pass. `clocks` stands for the sorter's clock counts."""
        stream = sorter.run(*self.streams(memory, banks), self.depth)
        words = [*stream.tolist(), clocks, *self.checksums(memory, banks), self.fingerprint]
        return np.array([*words, sum(words) % 2**64], np.uint64)
