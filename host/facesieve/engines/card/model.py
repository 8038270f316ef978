"""How fast a build should scan, by arithmetic. `facesieve bench --engine card` sets a card against it."""

import math
from typing import NamedTuple

from facesieve.engines.card.boards import HBM_MHZ
from facesieve.engines.card.build import BEAT_QUERIES, QUEUED_ROWS, QUEUED_WORDS, WORD_BYTES, Shape

CHANNEL_BYTES_PER_SECOND = 13.1e9  # one HBM pseudo-channel at HBM_MHZ, in long bursts; 14.4e9 in theory
_FILTERED_KEYS = 200  # that wait for the array while it is the limit; fitted to the RTL's simulation


class Pace(NamedTuple):
    """A pass over rows of one shape. The linker may lower either clock, and the xclbin then says so."""

    shape: Shape
    queries: int
    kernel_mhz: float
    hbm_mhz: float

    @classmethod
    def of(
        cls,
        shape: Shape,
        queries: int | None = None,
        kernel_mhz: float | None = None,
        hbm_mhz: float | None = None,
    ) -> "Pace":
        """By default, with all the queries that a pass takes, and at the clocks that the build asks for."""
        build = shape.build
        return cls(shape, queries or build.queries, kernel_mhz or build.clock_mhz, hbm_mhz or HBM_MHZ)

    @property
    def key_clocks(self) -> int:
        """For a round's keys. A round is one row from each lane."""
        return math.ceil(self.queries / BEAT_QUERIES)

    @property
    def read_clocks(self) -> float:
        """For a lane to read a row, at its channel's rate or at a word a clock."""
        channel_rate = CHANNEL_BYTES_PER_SECOND * self.hbm_mhz / HBM_MHZ
        bytes_a_clock = min(channel_rate / (self.kernel_mhz * 1e6), WORD_BYTES)
        return self.shape.row_bytes / bytes_a_clock

    @property
    def queued_rows(self) -> int:
        """That a lane can read ahead of its keys."""
        return QUEUED_ROWS + QUEUED_WORDS * WORD_BYTES // self.shape.row_bytes

    @property
    def rows_per_second(self) -> float:
        """The rate of a scan so long that its start does not count."""
        return self.shape.build.lane_count * self.kernel_mhz * 1e6 / max(self.read_clocks, self.key_clocks)

    def scan_clocks(self, rows: int) -> float:
        """From the first key to the last, for rows in random order. The sorter's own counter measures this.

        The sorter holds the lanes up at first. They fill their FIFOs meanwhile, and so lose less than that.
        """
        lanes = self.shape.build.lane_count
        reading = self.read_clocks / lanes  # for one row
        stalled = self._sorting(rows, reading) - rows * reading
        lost = max(0.0, stalled - self.queued_rows * self.read_clocks)
        return max(rows * reading + lost, self._sorting(rows, self.key_clocks / lanes))

    def seconds(self, scan_clocks: float) -> float:
        """A whole pass around such a scan, without the host's share: transfers, starts and refining."""
        build = self.shape.build
        load = self.shape.mask_start / 4  # the job stream carries 4 bytes a clock
        drain = (build.queries + 1) * build.depth  # every entry, and the length of the array
        return (load + scan_clocks + drain) / (self.kernel_mhz * 1e6)

    def pass_seconds(self, rows: int) -> float:
        return self.seconds(self.scan_clocks(rows))

    def _sorting(self, rows: int, clocks_a_row: float) -> float:
        """Clocks for the sorter to take rows that could come at this pace.

        Row n enters a query's list with probability depth / n, and the sorter inserts one key a clock.
        So the sorter sets the pace for the first `crowded` rows. The keys on their way through it have not
        yet raised the floor, which lets in as many more as a deeper list would.
        """
        depth: float = self.shape.build.depth
        depth += (depth + _FILTERED_KEYS) / self.queries
        crowded = min(rows, self.queries * depth / clocks_a_row)
        inserts = self.queries * min(crowded, depth) * (1 + math.log(max(crowded / depth, 1)))
        bursts = self.queries * depth * (1 - crowded / max(rows, 1))  # later keys still come in clumps
        return max(inserts, crowded * clocks_a_row) + (rows - crowded) * clocks_a_row + bursts
