"""The Alveo cards that a build can target. Any build can be made for any of them."""

from typing import NamedTuple

from facesieve.errors import EngineError

HBM_MHZ = 450  # the clock of HBM's ports, unless the linker has to lower it


class Board(NamedTuple):
    platform: str  # AMD's last development platform for the card
    part: str
    bank_mib: int  # one of HBM's 32 pseudo-channels
    lanes: tuple[int, ...]  # the most that each SLR has room for


BOARDS = {
    "u280": Board("xilinx_u280_gen3x16_xdma_1_202211_1", "xcu280-fsvh2892-2L-e", 256, (9, 10, 10)),
    "u55c": Board("xilinx_u55c_gen3x16_xdma_3_202210_1", "xcu55c-fsvh2892-2L-e", 512, (9, 10, 10)),
    "u50": Board("xilinx_u50_gen3x16_xdma_5_202210_1", "xcu50-fsvh2104-2-e", 256, (8, 9)),
}


def board_name(platform: str) -> str:
    """The card that a platform or a shell is for: "u280", for xilinx_u280_gen3x16_xdma_base_1."""
    return platform.split("_")[1] if "_" in platform else platform


def find_board(name: str) -> Board:
    """The board "u50", say, or the same board with another platform, given by its full name."""
    if board_name(name) not in BOARDS:
        raise EngineError(f"the board must be {', '.join(BOARDS)} or one of their platforms, not {name!r}")
    return BOARDS.get(name) or BOARDS[board_name(name)]._replace(platform=name)
