"""How fast a build should scan, by arithmetic. `facesieve bench --engine card` sets a card against it."""

import math

from facesieve.engines.card.build import WORD_BYTES, Build

CHANNEL_BYTES_PER_SECOND = 13.1e9  # one HBM pseudo-channel, in long bursts; 14.4e9 in theory


def round_clocks(build: Build, padded_dim: int, queries: int | None = None) -> float:
    """Clocks for each lane to scan one row. HBM, the lane's word or its one key a clock sets the pace."""
    row_bytes = build.row_bytes(padded_dim)
    memory = row_bytes / CHANNEL_BYTES_PER_SECOND * build.clock_mhz * 1e6
    return max(memory, row_bytes / WORD_BYTES, queries or build.queries)


def rows_per_second(build: Build, padded_dim: int, queries: int | None = None) -> float:
    """The rate of a long scan, each row against `queries` queries (by default, all that a pass takes)."""
    return build.lane_count * build.clock_mhz * 1e6 / round_clocks(build, padded_dim, queries)


def pass_seconds(build: Build, rows: int, padded_dim: int, queries: int | None = None) -> float:
    """One pass over rows in random order, from the card's first read to its last write.

    It leaves out the host's share: syncing two buffers, starting the kernels and refining.
    """
    queries = queries or build.queries
    clocks_per_row = round_clocks(build, padded_dim, queries) / build.lane_count
    load = build.queries * padded_dim * build.value_bytes / 4  # the job stream carries 4 bytes a clock

    # Row n enters a query's list with probability depth / n, and the sorter inserts one key a clock.
    # So the sorter sets the pace for the first `crowded` rows, and the lanes after that.
    crowded = min(rows, queries * build.depth / clocks_per_row)
    inserts = queries * min(crowded, build.depth) * (1 + math.log(max(crowded / build.depth, 1)))
    scan = max(inserts, crowded * clocks_per_row) + (rows - crowded) * clocks_per_row

    drain = (build.queries + 1) * build.depth  # every entry, and the length of the array
    return (load + scan + drain) / (build.clock_mhz * 1e6)
