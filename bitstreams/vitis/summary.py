"""What a link achieved: `python -m bitstreams.vitis.summary XCLBIN`.

Vitis lowers a clock that misses timing and still writes a bitstream, so success alone says little.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from facesieve.engines import XCLBIN_VARIABLE
from facesieve.engines.card.boards import HBM_MHZ
from facesieve.engines.card.xclbin import Bitstream
from facesieve.errors import EngineError

# Vivado's reports after routing, and the first cell of each row of theirs that is worth showing.
TABLES = {
    "kernel_util_routed.rpt": ("Name", "Platform", "User Budget", "Used Resources"),
    "slr_util_routed.rpt": ("Site Type", "CLB LUTs", "CLB Registers", "Block RAM Tile", "DSPs"),
}


def clock(name: str, achieved: int | None, asked: int) -> str:
    if achieved is None:
        return f"{name} clock: not recorded in the xclbin"
    return f"{name} clock: {achieved} MHz" + (f", LOWERED from {asked}" if achieved < asked else "")


def utilisation(folder: Path) -> Iterator[str]:
    for name, wanted in TABLES.items():
        report = min(folder.rglob(f"*{name}"), default=None)
        if report is None:
            yield f"\nThere is no {name} under {folder}."
            continue
        yield f"\n{report}"
        rows: dict[str, str] = {}
        for line in report.read_text(encoding="utf-8", errors="replace").splitlines():
            if line.startswith("|") and (label := line.split("|")[1].strip()) in wanted:
                rows.setdefault(label, line)
        yield from rows.values()


def summary(path: Path) -> Iterator[str]:
    bitstream = Bitstream.read(path)
    yield f"{bitstream.build.name} for {bitstream.platform}"
    if bitstream.target != "hw_emu":
        yield clock("Kernel", bitstream.kernel_mhz, bitstream.build.clock_mhz)
        yield clock("HBM", bitstream.hbm_mhz, HBM_MHZ)
        yield from utilisation(path.parent)
    yield f"\nexport {XCLBIN_VARIABLE}={bitstream.path}"
    if path.parent.name.endswith("-profiled"):
        yield f"export XRT_INI_PATH={bitstream.path.with_name('xrt.ini')}"


if __name__ == "__main__":
    try:
        print(*summary(Path(sys.argv[1])), sep="\n")
    except EngineError as error:
        sys.exit(str(error))
