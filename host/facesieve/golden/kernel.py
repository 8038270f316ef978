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

KEY_MIN, KEY_MAX, NO_KEY = -32767, 32767, -32768


class Job(NamedTuple):
    sequence: int
    settings: NDArray[np.uint32]  # (the build's queries, 3)
    factors: NDArray[np.int64]  # (queries in use, 4)
    codes: NDArray[np.int16]  # (queries in use, values in a row)
    live: NDArray[np.bool_]  # (rounds, lanes)


def dots(values: np.ndarray, codes: np.ndarray) -> NDArray[np.int64]:
    """(rows, queries), from int8 values and codes within ±127, or from float16 values and int16 codes."""
    # Every partial sum is a whole number that the floating type holds, so the products are exact.
    if values.dtype == np.int8:
        return (values.astype(np.float32) @ codes.astype(np.float32).T).astype(np.int64)
    fixed = np.trunc(np.where(np.isfinite(values), values, 0).astype(np.float64) * 2**10)
    return (fixed @ codes.astype(np.float64).T).astype(np.int64) // 2**26 + 1


def keys(terms: NDArray[np.uint16], dot: NDArray[np.int64], factors: NDArray[np.int64]) -> NDArray[np.int16]:
    """(rows, queries), from terms (rows, 4), dot products (rows, queries) and factors (queries, 4)."""
    scale, square, tail, error = terms.astype(np.int64).T[:, :, None]
    per_square, per_tail, per_error, stray_key = factors.T
    total = scale * dot + square * per_square + tail * per_tail + error * per_error
    rounded_up = -(-total // 2**18)
    return np.where(error >= 2**15, stray_key, np.clip(rounded_up, KEY_MIN, KEY_MAX)).astype(np.int16)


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
        sizes = [32, 12 * self.queries, 16 * self.queries, 64 * row_words * self.queries]
        _, settings, factors, codes, mask = np.split(memory, np.cumsum(sizes))
        live = np.arange(places) < rows
        if masked:
            live &= np.unpackbits(mask, count=places, bitorder="little") == 1
        codes = codes.reshape(row_words, self.queries, 64).swapaxes(0, 1).reshape(self.queries, -1)
        signed = codes.view(f"i{self.value_type.itemsize}").astype(np.int16)
        if self.value_type == np.int8:
            signed[1::2] += signed[::2] < 0  # the second of a pair comes less the first one's borrow
        return Job(
            sequence,
            settings.view(np.uint32).reshape(-1, 3),
            factors.view(np.int32).reshape(-1, 4)[:used].astype(np.int64),
            signed[:used],
            live.reshape(rounds, sum(self.units)),
        )

    def feed(self, memory: NDArray[np.uint8]) -> NDArray[np.uint32]:
        """What every scan unit is sent: the header, the factors and codes, and each round's live bits."""
        job, parts = self.read_job(memory), memory.view(np.uint32)
        start = 8 + 3 * self.queries
        row_words = int(parts[5])
        queries = parts[start : start + self.queries * (4 + 16 * row_words)]
        live = job.live @ 2 ** np.arange(sum(self.units))
        return np.concatenate([parts[1:8], queries, live.astype(np.uint32)])

    def scan(self, job: Job, banks: Sequence[NDArray[np.uint8]]) -> NDArray[np.int16]:
        """Every key: (rounds, lanes, queries in use). A row that is not live has NO_KEY."""
        rounds, width = len(job.live), job.codes.shape[1]
        tile = np.dtype([("terms", np.uint16, (8, 4)), ("values", self.value_type, (8, width))])
        lanes = []
        for bank in banks:
            tiles = np.frombuffer(bank, tile, rounds // 8)
            dot = dots(tiles["values"].reshape(rounds, width), job.codes)
            lanes.append(keys(tiles["terms"].reshape(rounds, 4), dot, job.factors))
        return np.where(job.live[:, :, None], np.stack(lanes, axis=1), np.int16(NO_KEY))

    def streams(
        self, memory: NDArray[np.uint8], banks: Sequence[NDArray[np.uint8]]
    ) -> tuple[NDArray[np.uint32], list[NDArray[np.uint32]]]:
        """What the sorter is sent: the settings, and each unit's beats, (beats, 16)."""
        job = self.read_job(memory)
        every_key = self.scan(job, banks)
        rounds, lanes, used = every_key.shape
        groups = -(-used // 3)
        units, first = [], 0
        for count in self.units:
            slots = np.full((rounds, 3 * groups, 10), NO_KEY, np.int16)
            slots[:, :used, :count] = every_key[:, first : first + count].swapaxes(1, 2)
            labels = (first + lanes * np.arange(rounds))[:, None] + (np.arange(groups) << 29)
            slots = np.vstack([slots.reshape(-1, 30), np.full(30, NO_KEY, np.int16)])
            labels = np.append(labels, job.sequence).astype(np.uint32)
            units.append(np.column_stack([labels, slots.view(np.uint32)]))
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
