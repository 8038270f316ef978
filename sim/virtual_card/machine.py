"""A machine with virtual cards: the sysfs tree that XRT scans, and the environment that leads there."""

import os
from pathlib import Path

import numpy as np

from facesieve.engines import XCLBIN_VARIABLE
from facesieve.engines.card.xclbin import Bitstream

BUILT = Path(__file__).resolve().parents[2] / "build"
ROOT_VARIABLE = "VIRTUAL_CARD_ROOT"

# Both as in card.hpp.
FAULTS = (
    *("none", "hang", "failed_run", "corrupt_results", "corrupt_rows"),
    *("full_bank", "failed_dma", "failed_reset"),
)
FIELDS = (
    *("fault", "hanging", "bad_state", "dead_job"),
    *("programmings", "allocations", "passes", "pass_ns", "memory_ns"),
    *("syncs_to_device", "syncs_from_device", "bytes_to_device", "bytes_from_device"),
    *("node_bytes", *(f"unfinished{unit}" for unit in range(5))),
)
NODE_BYTES = 1 << 40  # of a sparse file, which holds every buffer that the driver maps


class Panel:
    """A virtual card's fault switch, counters and HBM, from any process on its machine."""

    def __init__(self, card: int = 0, root: Path | None = None) -> None:
        self._folder = Path(root or os.environ[ROOT_VARIABLE], f"dev/dri/renderD{128 + card}")
        self._words = np.memmap(self._folder / "panel", np.uint64)

    def inject(self, fault: str) -> None:
        """Set one of FAULTS, in place of any other."""
        self._words[FIELDS.index("fault")] = FAULTS.index(fault)
        self._words[FIELDS.index("hanging")] = 0

    def reset(self) -> None:
        """Clear the fault, and do what `xbutil reset` does. HBM keeps its contents."""
        self.inject("none")
        self._words[[FIELDS.index("bad_state"), FIELDS.index("dead_job")]] = 0

    def counters(self) -> dict[str, int]:
        return dict(zip(FIELDS, self._words.tolist(), strict=True))

    def hbm(self, bank: int) -> np.ndarray:
        """A bank's bytes, to read or to damage, as far as any buffer has reached."""
        return np.memmap(self._folder / f"hbm{bank}", np.uint8)


def install(root: Path, xclbin: Path, cards: int = 1) -> dict[str, str]:
    """Put cards that take this xclbin under `root`. Returns the environment in which XRT finds them."""
    root = root.resolve()
    for card in range(cards):
        address = f"0000:{cards - card:02x}:00.1"  # XRT numbers cards from the highest address down
        node = f"renderD{128 + card}"
        folder = root / "sys/devices" / address
        files = {
            "vendor": "0x10ee\n",
            "device": "0x500d\n",
            "ready": "1\n",
            "nodma": "0\n",
            "kds_numcdmas": "0\n",
            "kds_custat_raw": "",
            "kds_scustat_raw": "",
            "xclbinuuid": "00000000-0000-0000-0000-000000000000\n",
            "rom.u.0/VBNV": Bitstream.read(xclbin).platform + "\n",
            "icap.u.0/ip_layout": "",
            f"drm/{node}/dev": f"226:{128 + card}\n",
            node: "",
            "panel": "\0" * 8 * len(FIELDS),
        }
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
        os.truncate(folder / node, NODE_BYTES)
        for link in (
            f"sys/bus/pci/devices/{address}",
            f"sys/bus/pci/drivers/xocl/{address}",
            f"dev/dri/{node}",
        ):
            (root / link).parent.mkdir(parents=True, exist_ok=True)
            (root / link).symlink_to(folder)

    environment = {name: value for name, value in os.environ.items() if name != "XCL_EMULATION_MODE"}
    environment |= {ROOT_VARIABLE: str(root), XCLBIN_VARIABLE: str(xclbin.resolve())}
    environment["XILINX_XRT"] = str(BUILT / "xrt")
    searched = {"LD_PRELOAD": "libxocl.so", "LD_LIBRARY_PATH": "lib", "PYTHONPATH": "python"}
    for name, path in searched.items():
        environment[name] = os.pathsep.join(filter(None, [str(BUILT / "xrt" / path), os.environ.get(name)]))
    return environment
