"""A bitstream's parameters, and the kernels and connections that follow from them.

They are written once, in bitstreams/NAME/build.toml. The C++ header, the RTL's parameters and the
link settings are generated from this class, and the xclbin carries it as JSON for the host.
"""

import json
import math
import sys
import zlib
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from facesieve.engines.card.boards import find_board
from facesieve.errors import EngineError

LAYOUT = 3  # goes up whenever the rows, the job or the results change their format
WORD_BYTES = 64  # what a lane reads in one clock
TILE_ROWS = 8  # rows whose terms share a word
TERM_BYTES = WORD_BYTES // TILE_ROWS
MAX_DIM = 1024
HEADER_PARTS = 8  # of a job, in 32 bits: its length, and the Header of hls/config.h
SETTINGS = 3  # parts for each query, which go to the sorter
FACTORS = 4  # and which go to the keys
BEAT_LANES = 10  # a unit sends the sorter one beat a clock, with keys from up to this many lanes
BEAT_QUERIES = 3  # for this many queries
QUEUED_WORDS = 512  # in the FIFO before a lane's dot products
QUEUED_ROWS = 1024  # and in the one after them
LINK_DEPTH = 32  # beats in the FIFO between two kernels
SORTER = "facesieve_sort"


class Port(NamedTuple):
    """A kernel's memory argument, with its own AXI master and HBM pseudo-channel."""

    name: str
    bank: int


class Kernel(NamedTuple):
    """An HLS kernel. Its arguments are `ports`, then `streams`."""

    name: str
    ports: tuple[Port, ...]
    streams: tuple[str, ...]
    slr: int


class Link(NamedTuple):
    """An AXI-Stream between two kernels."""

    source: str
    source_port: str
    sink: str
    sink_port: str
    depth: int = LINK_DEPTH


@dataclass(frozen=True)
class Build:
    """What a bitstream was built with."""

    name: str
    platform: str
    values: str  # the type of a row's values in HBM
    lanes: tuple[int, ...]  # of each scan unit
    queries: int  # a pass
    depth: int  # keys kept for each query
    clock_mhz: int
    bank_mib: int
    layout: int = LAYOUT

    def __post_init__(self) -> None:
        object.__setattr__(self, "lanes", tuple(self.lanes))
        rules = {
            'values must be "int8" or "float16"': self.values in ("int8", "float16"),
            "lanes must list one to three units, one for each SLR": 1 <= len(self.lanes) <= 3,
            f"a unit must have 1 to {BEAT_LANES} lanes": all(1 <= n <= BEAT_LANES for n in self.lanes),
            "queries must be even, from 2 to 16": self.queries in range(2, 17, 2),
            "depth must be at least 2": self.depth >= 2,
            "clock_mhz and bank_mib must be positive": self.clock_mhz > 0 and self.bank_mib > 0,
        }
        for rule, holds in rules.items():
            if not holds:
                raise EngineError(f"build {self.name}: {rule}")

    @classmethod
    def from_toml(cls, path: str | Path, board: str | None = None) -> "Build":
        """Read a build.toml, for its own board unless another is named. The build takes its folder's name."""
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib  # only a checkout has these files, and its dev extra has this

        path = Path(path).resolve()
        try:
            fields = tomllib.loads(path.read_text(encoding="utf-8"))
            _check_numbers(fields)
            own_board = fields.pop("board", "")
            target = find_board(board or own_board)
            if board:  # another board may have room for fewer lanes
                fields["lanes"] = list(map(min, fields.get("lanes", ()), target.lanes))
            return cls(name=path.parent.name, platform=target.platform, bank_mib=target.bank_mib, **fields)
        except (OSError, TypeError, ValueError) as error:
            raise EngineError(f"cannot read {path}: {error}") from error

    @classmethod
    def from_json(cls, text: str | bytes) -> "Build":
        """Read the description that a bitstream carries."""
        try:
            fields = json.loads(text)
            if fields["layout"] != LAYOUT:
                raise EngineError(
                    f"the bitstream has layout version {fields['layout']} and this facesieve has {LAYOUT}:"
                    " rebuild it from this version's source with `make xclbin`"
                )
            return cls(**fields)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise EngineError(f"the bitstream does not describe a facesieve build ({error})") from error

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @cached_property
    def fingerprint(self) -> int:
        """32 bits that the writer adds to every result, to tie the logic to its description."""
        logic = asdict(self) | {"platform": None, "bank_mib": None}  # it is the same on every board
        return zlib.crc32(json.dumps(logic).encode())

    @cached_property
    def lane_count(self) -> int:
        return sum(self.lanes)

    @property
    def job_bank(self) -> int:
        return self.lane_count

    @property
    def result_bank(self) -> int:
        return self.lane_count + 1

    @property
    def hub_slr(self) -> int:
        """Where the feeder, the sorter and the writer go: the middle, so that no link crosses twice."""
        return min(1, len(self.lanes) - 1)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The feeder, the scan units and the writer. Lane n of the card reads bank n."""
        units = range(len(self.lanes))
        scans = []
        for unit in units:
            ports = tuple(Port(f"bank{n}", sum(self.lanes[:unit]) + n) for n in range(self.lanes[unit]))
            scans.append(Kernel(f"facesieve_scan{unit}", ports, ("job", "keys", "lane_sums"), slr=unit))
        outputs = ("settings", "job_sum", *(f"job{unit}" for unit in units))
        inputs = ("sorted", "job_sum", *(f"lane_sums{unit}" for unit in units))
        return (
            Kernel("facesieve_feed", (Port("job", self.job_bank),), outputs, self.hub_slr),
            *scans,
            Kernel("facesieve_write", (Port("results", self.result_bank),), inputs, self.hub_slr),
        )

    @property
    def links(self) -> tuple[Link, ...]:
        feed, *scans, write = (kernel.name for kernel in self.kernels)
        return (
            Link(feed, "settings", SORTER, "settings"),
            *(Link(feed, f"job{unit}", scan, "job") for unit, scan in enumerate(scans)),
            *(Link(scan, "keys", SORTER, f"keys{unit}") for unit, scan in enumerate(scans)),
            Link(SORTER, "sorted", write, "sorted"),
            Link(feed, "job_sum", write, "job_sum"),
            *(Link(scan, "lane_sums", write, f"lane_sums{unit}") for unit, scan in enumerate(scans)),
        )

    @property
    def sorter_parameters(self) -> dict[str, int]:
        return {
            "UNITS": len(self.lanes),
            "KEYS": max(self.lanes),
            "QUERIES": self.queries,
            "DEPTH": self.depth,
        }

    @cached_property
    def entries(self) -> int:
        return self.queries * self.depth

    @cached_property
    def result_words(self) -> int:
        """64-bit words: entries, status, clocks, the job's and each lane's checksum, fingerprint, seal."""
        return self.entries + 2 + 1 + self.lane_count + 2

    @property
    def value_bytes(self) -> int:
        return 1 if self.values == "int8" else 2

    @property
    def word_values(self) -> int:
        return WORD_BYTES // self.value_bytes

    def capacity(self, dim: int) -> int:
        """The rows of this dimension that one card is sure to hold. Along fewer axes it holds more."""
        return Shape.holding(self, dim).capacity if dim <= MAX_DIM else 0


def _check_numbers(fields: dict[str, Any]) -> None:
    lanes = fields.get("lanes", [])
    if not isinstance(lanes, list) or any(type(count) is not int for count in lanes):
        raise ValueError(f"lanes must be a list of whole numbers, with no quotes, not {lanes!r}")
    for name in ("queries", "depth", "clock_mhz"):
        if type(fields.get(name, 0)) is not int:
            raise ValueError(f"{name} must be a whole number, with no quotes, not {fields[name]!r}")


@dataclass(frozen=True)
class Shape:
    """The sizes that follow from a build and the length of its rows."""

    build: Build
    words: int  # of values in a row

    @classmethod
    def holding(cls, build: Build, values: int) -> "Shape":
        return cls(build, math.ceil(values / build.word_values))

    @cached_property
    def values(self) -> int:
        return self.words * self.build.word_values

    @cached_property
    def value_bytes(self) -> int:
        return self.words * WORD_BYTES

    @cached_property
    def row_bytes(self) -> int:
        """HBM that one row takes, with its terms."""
        return self.value_bytes + TERM_BYTES

    @cached_property
    def tile_bytes(self) -> int:
        return TILE_ROWS * self.row_bytes

    @cached_property
    def capacity(self) -> int:
        """The rows that one card holds."""
        tiles = (self.build.bank_mib << 20) // self.tile_bytes
        return tiles * TILE_ROWS * self.build.lane_count

    @cached_property
    def codes_start(self) -> int:
        """The bytes of a job that come before its queries' codes."""
        return 4 * (HEADER_PARTS + self.build.queries * (SETTINGS + FACTORS))

    @cached_property
    def mask_start(self) -> int:
        """The bytes of a job that come before its mask."""
        return self.codes_start + self.build.queries * self.value_bytes

    def tiles(self, rows: int) -> int:
        """In each lane of a card that holds `rows`."""
        return math.ceil(rows / (TILE_ROWS * self.build.lane_count))

    def mask_bytes(self, tiles: int) -> int:
        return 4 * math.ceil(tiles * TILE_ROWS * self.build.lane_count / 32)
