"""`facesieve devices`: what this machine has of the things that a card needs."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from click import command

from facesieve.cli import options
from facesieve.cli.output import emit
from facesieve.errors import EngineError

Finding = tuple[str, str, str]  # part, status, and what it is or how to get it


@command()
@options.xclbin
@options.output_format
def devices(xclbin: Path | None, form: str) -> None:
    """List XRT, the cards and the bitstreams.

    It says how to get what is missing.
    """
    from facesieve.engines.card import drivers

    findings: list[Finding] = []
    shells: list[str] = []
    for driver, part in (("xrt", "pyxrt"), ("pynq", "PYNQ")):
        try:
            shells = list(drivers.shells(driver)) or shells
            findings.append((part, "ok", f'driver="{driver}"'))
        except EngineError as error:
            findings.append((part, "missing" if driver == "xrt" else "optional", str(error)))
    findings += [(f"card {index}", "ok", shell) for index, shell in enumerate(shells)] or [_no_card()]
    emit(("part", "status", "detail"), [_xrt(), *findings, *_bitstreams(xclbin, shells)], form)


def _xrt() -> Finding:
    """The XRT that a driver has loaded. Its library's file name has the version."""
    from facesieve.engines.card.drivers import SET_UP

    if sys.platform != "linux":
        return "XRT", "missing", "XRT drives Alveo cards on Linux only"
    if loaded := re.search(r"(/.*)/libxrt_coreutil\.so\.(\S+)", Path("/proc/self/maps").read_text()):
        return "XRT", "ok", f"{loaded[2]} in {loaded[1]}"
    if home := os.environ.get("XILINX_XRT"):
        return "XRT", "unusable", f"XILINX_XRT is {home}, but no driver loads it"
    return "XRT", "missing", SET_UP


def _no_card() -> Finding:
    from facesieve.engines import card_addresses

    if addresses := card_addresses():
        return (
            "card",
            "unusable",
            f"{', '.join(addresses)} cannot be opened. It needs pyxrt or PYNQ, access to /dev/dri/renderD*, "
            "and a shell that `xbutil examine` shows as ready",
        )
    vendors = (path / "vendor" for path in Path("/sys/bus/pci/devices").glob("*"))
    if addresses := sorted(path.parent.name for path in vendors if path.read_text().strip() == "0x10ee"):
        return (
            "card",
            "unusable",
            f"{', '.join(addresses)} has no xocl driver. Install XRT and the card's deployment platform, "
            "flash it with `xbmgmt program --base`, and power the machine off and on",
        )
    return (
        "card",
        "missing",
        "No Alveo card is on the PCI bus. The CPU needs none; `make virtual-card` simulates one",
    )


def _bitstreams(xclbin: Path | None, shells: list[str]) -> Iterator[Finding]:
    from facesieve.engines import XCLBIN_VARIABLE
    from facesieve.engines.card.drivers import misfit
    from facesieve.engines.card.xclbin import Bitstream

    named = xclbin or os.environ.get(XCLBIN_VARIABLE)
    chosen = [Path(named).resolve()] if named else []
    if not chosen:
        yield "bitstream", "missing", f"Build one with `make xclbin`, and set {XCLBIN_VARIABLE} to it"
    built = sorted(path.resolve() for path in Path("build").glob("*/*/facesieve.xclbin"))
    for path in dict.fromkeys(chosen + built):
        try:
            bitstream = Bitstream.read(path)
        except EngineError as error:
            yield "bitstream", "unusable", str(error)
            continue
        reasons = [misfit(bitstream, shell) for shell in shells]
        if reasons and all(reasons):
            yield "bitstream", "unusable", str(reasons[0])
        else:
            build = bitstream.build
            yield (
                "bitstream",
                "ok" if path in chosen else "built",
                f"{path}: {build.name} ({bitstream.target}), {build.lane_count} {build.values} lanes, "
                f"{build.queries} queries a pass, {build.capacity(512):,} rows of dimension 512",
            )
