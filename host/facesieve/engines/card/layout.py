"""Where things lie in HBM: a lane's rows, a job and its results. hls/config.h is the other side."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facesieve.engines.card.build import (
    FACTORS,
    HEADER_PARTS,
    SETTINGS,
    TERM_BYTES,
    TILE_ROWS,
    WORD_BYTES,
    Build,
    Shape,
)
from facesieve.native.jit import kernel
from facesieve.native.memory import pointer

NO_ROW = 0xFFFFFFFF  # in an empty entry of the results
FLOOR, CURSOR_KEY, CURSOR_ROW = range(SETTINGS)
_NO_MASK = np.empty(0, np.uint8)
_FLAWS = ("keys that are out of order", "a row that is out of range", "a row that is masked out")


def lane_views(shape: Shape, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of a lane's bytes, each (tiles, TILE_ROWS, bytes): the rows' terms, and their values."""
    tiles = memory[: len(memory) - len(memory) % shape.tile_bytes].reshape(-1, shape.tile_bytes)
    terms = tiles[:, :WORD_BYTES].reshape(-1, TILE_ROWS, TERM_BYTES)
    return terms, tiles[:, WORD_BYTES:].reshape(-1, TILE_ROWS, shape.value_bytes)


class Job(NamedTuple):
    """One pass over one card's rows."""

    rows: int
    mask: np.ndarray | None  # a bit for each row, lowest first
    settings: np.ndarray  # int32 (queries, SETTINGS)
    factors: np.ndarray  # with codes, as `numbers.Queries` has them
    codes: np.ndarray

    def write(self, shape: Shape, sequence: int, memory: np.ndarray) -> int:
        """Fill in all but the mask. Returns how many parts the whole job has."""
        tiles = shape.tiles(self.rows)
        masked = self.mask is not None
        parts = (shape.mask_start + masked * shape.mask_bytes(tiles)) // 4
        header = (
            parts - 1,
            sequence,
            self.rows,
            tiles * TILE_ROWS,
            tiles * shape.tile_bytes // WORD_BYTES,
            shape.words,
            len(self.codes),
            int(masked),
        )
        _pack(
            header, self.settings, self.factors, self.codes, shape.build.queries, memory[: shape.mask_start]
        )
        return parts

    def write_mask(self, shape: Shape, memory: np.ndarray) -> int:
        """Fill in the mask, and return where the job ends."""
        assert self.mask is not None
        end = shape.mask_start + shape.mask_bytes(shape.tiles(self.rows))
        memory[shape.mask_start : shape.mask_start + len(self.mask)] = self.mask
        memory[shape.mask_start + len(self.mask) : end] = 0
        return end


class Results(NamedTuple):
    """What the sorter kept: for each query, `counts` entries, best first, and then empty ones."""

    keys: np.ndarray  # int32 (queries, depth)
    rows: np.ndarray  # int64 (queries, depth), numbered on their own card
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def read(
        cls, build: Build, job: Job, sequence: int, checksums: list[int], memory: np.ndarray
    ) -> "Results":
        """Copy the results of `job` out of `memory`. Raises ValueError unless they could be right.

        `checksums` are those of what the host stored: the job's, and then each lane's.
        """
        words = memory[: 8 * build.result_words].view(np.int64)
        status, _, *found, fingerprint, _ = words[build.entries :].view(np.uint64).tolist()
        if not _sealed(words):
            raise ValueError("results that fail their checksum")
        if status != sequence:
            raise ValueError(f"results marked {status:#x} for job {sequence:#x}")
        if fingerprint != build.fingerprint:
            raise ValueError(f"results from logic that was not built as {build.name}")
        if found != checksums:
            banks = [build.job_bank, *range(build.lane_count)]
            damaged = [f"HBM[{n}]" for n, a, b in zip(banks, found, checksums, strict=True) if a != b]
            raise ValueError(f"a checksum that shows damaged data in {', '.join(damaged)}")

        count = len(job.codes)
        keys = np.empty((count, build.depth), np.int32)
        rows = np.empty((count, build.depth), np.int64)
        counts = np.empty(count, np.int64)
        mask = _NO_MASK if job.mask is None else job.mask
        if (flaw := _unpack(words, job.settings, job.rows, mask, keys, rows, counts)) >= 0:
            raise ValueError(_FLAWS[flaw])
        return cls(keys, rows, counts)


def read_clocks(build: Build, memory: np.ndarray) -> tuple[int, int]:
    """The sorter's counts in some results: all its clocks, and those on which it refused keys."""
    return struct.unpack_from("<II", memory.data, 8 * (build.entries + 1))


@kernel
def _pack(
    header: tuple[int, ...],
    settings: np.ndarray,
    factors: np.ndarray,
    codes: np.ndarray,
    places: int,
    memory: np.ndarray,
) -> None:
    """Write a job up to its mask. It has `places` for queries, and those that are not in use get zeros."""
    memory[:] = 0
    parts = pointer(memory, np.uint32)
    for i in range(HEADER_PARTS):
        parts[i] = header[i]
    all_settings = parts + HEADER_PARTS
    all_factors = all_settings + SETTINGS * places
    all_codes = pointer(all_factors + FACTORS * places, codes.dtype.type)

    word_values = WORD_BYTES // codes.itemsize
    for query in range(len(codes)):
        for i in range(SETTINGS):
            all_settings[SETTINGS * query + i] = settings[query, i]
        for i in range(FACTORS):
            all_factors[FACTORS * query + i] = factors[query, i]
        # A lane takes the first word of every query, then the second, and so on. Two int8 queries share a
        # DSP's port, where a negative code of the first borrows one from the second's.
        shares_port = codes.itemsize == 1 and query % 2 == 1
        for word in range(codes.shape[1] // word_values):
            target = all_codes + (word * places + query) * word_values
            for i in range(word_values):
                at = word * word_values + i
                target[i] = codes[query, at] - (shares_port and codes[query - 1, at] < 0)


@kernel
def _sealed(words: np.ndarray) -> bool:
    """Whether the last word is the sum of the others, modulo 2**64."""
    total = 0
    for i in range(len(words) - 1):
        total += words[i]
    return total == words[-1]


@kernel
def _unpack(
    entries: np.ndarray,
    settings: np.ndarray,
    row_count: int,
    mask: np.ndarray,
    keys: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Fill in `keys`, `rows` and `counts`. Returns the index of one of _FLAWS, or -1."""
    queries, depth = keys.shape
    for query in range(queries):
        # With its row's bits flipped, an entry is one number, which falls along the list from the cursor.
        highest = np.int64(settings[query, CURSOR_KEY]) << 32 | np.int64(settings[query, CURSOR_ROW]) ^ NO_ROW
        counts[query] = 0
        for n in range(depth):
            entry = entries[query * depth + n]
            keys[query, n], rows[query, n] = key, row = entry >> 32, entry & NO_ROW
            if row == NO_ROW:
                continue
            if entry ^ NO_ROW > highest or counts[query] < n:
                return 0
            if row >= row_count or key < settings[query, FLOOR]:
                return 1
            if mask.size and not mask[row >> 3] >> (row & 7) & 1:
                return 2
            highest = (entry ^ NO_ROW) - 1
            counts[query] += 1
    return -1
