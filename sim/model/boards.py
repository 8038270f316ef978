"""What a card offers to kernels, and how much of that a build may take."""

from dataclasses import astuple, dataclass
from typing import NamedTuple

from facesieve.engines.card.boards import board_name
from facesieve.engines.card.build import Build
from facesieve.errors import EngineError


@dataclass(frozen=True)
class Area:
    lut: float = 0
    ff: float = 0
    dsp: float = 0
    bram: float = 0  # of 36 Kbit

    def __add__(self, other: "Area") -> "Area":
        return Area(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, copies: float) -> "Area":
        return Area(*(copies * amount for amount in astuple(self)))


class Board(NamedTuple):
    part: str
    slrs: tuple[Area, ...]  # what the platform leaves free. The HBM is beside SLR0.


U280_SLRS = (
    Area(lut=384_960, ff=769_920, dsp=2_664, bram=600),
    Area(lut=362_880, ff=725_760, dsp=2_784, bram=576),
    Area(lut=382_560, ff=765_120, dsp=2_856, bram=600),
)
BOARDS = {
    "u280": Board("xcu280-fsvh2892-2L-e", U280_SLRS),
    # Its device has the U280's logic. The platform's share is taken to be the same too.
    "u55c": Board("xcu55c-fsvh2892-2L-e", U280_SLRS),
}
BOUNDARY_WIRES = 20_160  # between two SLRs
MASTERS = 32  # ports of the HBM switch
BUDGET = Area(lut=0.60, ff=0.50, dsp=0.75, bram=0.75)  # of each SLR; a fuller one seldom routes


def board_of(build: Build) -> Board:
    if board_name(build.platform) not in BOARDS:
        raise EngineError(f"build {build.name}: add the card of {build.platform} to BOARDS in {__file__}")
    return BOARDS[board_name(build.platform)]


def stream_bits(port: str) -> int:
    """The TDATA width of a kernel's stream."""
    return {"settings": 32, "job": 32, "keys": 512, "sorted": 64, "job_sum": 64, "lane_sums": 64}[
        port.rstrip("012")
    ]
