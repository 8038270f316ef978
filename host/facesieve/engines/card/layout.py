"""Where things lie in HBM: a lane's rows, a job and its results. hls/config.h is the other side."""

from typing import NamedTuple

import numpy as np

from facesieve.engines.card.build import TERM_BYTES, TILE_ROWS, WORD_BYTES, Build
from facesieve.native.jit import kernel

NO_ROW = 0xFFFFFFFF  # in an empty entry of the results
_HEADER_PARTS = 8  # the length, and the Header of config.h
_QUERY_PARTS = 3 + 10  # a query's settings and factors
_NO_MASK = np.empty(0, np.uint8)
_FLAWS = ("keys that are out of order", "a row that is out of range", "a row that is masked out")


class Shape(NamedTuple):
    """The sizes that follow from a build and a gallery's padded dimension."""

    build: Build
    dim: int

    @property
    def value_bytes(self) -> int:
        return self.dim * self.build.value_bytes

    @property
    def tile_bytes(self) -> int:
        return TILE_ROWS * self.build.row_bytes(self.dim)

    @property
    def codes_start(self) -> int:
        """The bytes of a job that come before its queries' codes."""
        return 4 * (_HEADER_PARTS + self.build.queries * _QUERY_PARTS)

    @property
    def mask_start(self) -> int:
        """The bytes of a job that come before its mask."""
        return self.codes_start + self.build.queries * self.value_bytes

    def tiles(self, rows: int) -> int:
        """In each lane of a card that holds `rows`."""
        return -(-rows // (TILE_ROWS * self.build.lane_count))

    def mask_bytes(self, tiles: int) -> int:
        return 4 * -(-tiles * TILE_ROWS * self.build.lane_count // 32)

    def lane(self, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of a lane's bytes: terms (tiles, 4, 16) and values (tiles, 4, value_bytes)."""
        tiles = memory[: len(memory) - len(memory) % self.tile_bytes].reshape(-1, self.tile_bytes)
        terms, values = tiles[:, :WORD_BYTES], tiles[:, WORD_BYTES:]
        return terms.reshape(-1, TILE_ROWS, TERM_BYTES), values.reshape(-1, TILE_ROWS, self.value_bytes)


class Job(NamedTuple):
    """One pass over one card's rows."""

    rows: int
    mask: np.ndarray | None  # a bit for each row, lowest first
    settings: np.ndarray  # int32 (queries, 3): floor, cursor key, cursor row
    factors: np.ndarray  # with codes, as `numbers.Queries` has them
    codes: np.ndarray

    def write(self, shape: Shape, sequence: int, memory: np.ndarray) -> int:
        """Fill in all but the mask. Returns how many parts the whole job has."""
        tiles, masked, count = shape.tiles(self.rows), self.mask is not None, len(self.codes)
        parts = memory[: shape.mask_start].view(np.uint32)
        parts[:] = 0
        parts[:_HEADER_PARTS] = (
            len(parts) - 1 + masked * shape.mask_bytes(tiles) // 4,
            sequence,
            self.rows,
            tiles * TILE_ROWS,
            tiles * shape.tile_bytes // WORD_BYTES,
            shape.value_bytes // WORD_BYTES,
            count,
            masked,
        )
        at = _HEADER_PARTS
        for each in (self.settings, self.factors):
            parts[at : at + each.size] = each.view(np.uint32).ravel()
            at += each.size // count * shape.build.queries
        # A lane takes the first word of every query, then the second, and so on.
        words = memory[4 * at : shape.mask_start].reshape(-1, shape.build.queries, WORD_BYTES)
        words[:, :count] = self.codes.view(np.uint8).reshape(count, -1, WORD_BYTES).swapaxes(0, 1)
        return 1 + int(parts[0])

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
    def read(
        cls, build: Build, job: Job, sequence: int, checksums: list[int], memory: np.ndarray
    ) -> "Results":
        """Copy the results of `job` out of `memory`. Raises ValueError unless they could be right.

        `checksums` are those of what the host stored: the job's, and then each lane's.
        """
        words = memory[: 8 * build.result_words].view(np.uint64)
        status, _, *found, fingerprint, seal = words[build.entries :].tolist()
        if seal != int(words[:-1].sum()):
            raise ValueError("results that fail their checksum")
        if status != sequence:
            raise ValueError(f"results marked {status:#x} for job {sequence:#x}")
        if fingerprint != build.fingerprint:
            raise ValueError(f"results from logic that was not built as {build.name}")
        if found != checksums:
            banks = [build.job_bank, *range(build.lane_count)]
            damaged = [f"HBM[{n}]" for n, a, b in zip(banks, found, checksums, strict=True) if a != b]
            raise ValueError(f"a checksum that shows damaged data in {', '.join(damaged)}")

        shape = len(job.codes), build.depth
        keys, rows, counts = (
            np.empty(shape, np.int32),
            np.empty(shape, np.int64),
            np.empty(shape[0], np.int64),
        )
        mask = _NO_MASK if job.mask is None else job.mask
        if (flaw := _unpack(words.view(np.int64), job.settings, job.rows, mask, keys, rows, counts)) >= 0:
            raise ValueError(_FLAWS[flaw])
        return cls(keys, rows, counts)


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
        highest = np.int64(settings[query, 1]) << 32 | np.int64(settings[query, 2]) ^ NO_ROW
        counts[query] = 0
        for n in range(depth):
            entry = entries[query * depth + n]
            keys[query, n], rows[query, n] = key, row = entry >> 32, entry & NO_ROW
            if row == NO_ROW:
                continue
            if entry ^ NO_ROW > highest or counts[query] < n:
                return 0
            if row >= row_count or key < settings[query, 0]:
                return 1
            if mask.size and not mask[row >> 3] >> (row & 7) & 1:
                return 2
            highest = (entry ^ NO_ROW) - 1
            counts[query] += 1
    return -1
