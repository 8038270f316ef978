"""What a card offers to kernels, and how much of that a build may take."""

from dataclasses import astuple, dataclass

from facesieve.engines.card.boards import board_name
from facesieve.engines.card.build import Build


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


# What each platform leaves free in each SLR. The HBM is beside SLR0. These are not confirmed from AMD's
# documents, so `make csynth` reads the true ones from `platforminfo`. The U50's are as AMD's FINN lists them.
_U280 = (
    Area(lut=384_960, ff=769_920, dsp=2_664, bram=600),
    Area(lut=362_880, ff=725_760, dsp=2_784, bram=576),
    Area(lut=382_560, ff=765_120, dsp=2_856, bram=600),
)
_U50 = (Area(lut=365_000, ff=730_000, dsp=2_580, bram=564),) * 2
SLRS = {"u280": _U280, "u55c": _U280, "u50": _U50}  # the U55C's device has the U280's logic

BOUNDARY_WIRES = 20_160  # between two SLRs
PLATFORM_WIRES = 5_000  # of those, the most that users' build logs show a platform to take
MASTERS = 32  # ports of the HBM switch
BUDGET = Area(lut=0.60, ff=0.50, dsp=0.75, bram=0.75)  # of each SLR; a fuller one seldom routes


def slrs_of(build: Build) -> tuple[Area, ...]:
    return SLRS[board_name(build.platform)]


def stream_bits(port: str) -> int:
    """The TDATA width of a kernel's stream."""
    return {"settings": 32, "job": 32, "keys": 512, "sorted": 64, "job_sum": 64, "lane_sums": 64}[
        port.rstrip("012")
    ]
