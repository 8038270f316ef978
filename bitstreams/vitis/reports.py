"""Reads what Vitis HLS, Vivado and platforminfo report."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sim.model.boards import Area

SLR = re.compile(r"^ *SLR\d:\s*\n((?: *\w+: *[\d.]+ *\n)+)", re.MULTILINE)
BURST = re.compile(r"214-115\].*burst reads? .*bit width (\d+) .*on (?:bundle|port) '(\w+)'", re.IGNORECASE)
STALLING = re.compile(r"Disabling free running pipeline.*")


class ReportError(Exception):
    """A report is missing, or is not laid out as expected."""


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise ReportError(f"cannot read {path}: {error.strerror}") from None


def free_resources(path: Path) -> list[Area]:
    """Each SLR's, from the "Resource Availability" part of `platforminfo`'s report."""
    slrs = [dict(re.findall(r"(\w+): *(\S+)", block)) for block in SLR.findall(_text(path))]
    try:
        return [Area(*(float(slr[kind]) for kind in ("LUTs", "FFs", "DSPs", "BRAMs"))) for slr in slrs]
    except KeyError as error:
        raise ReportError(f"cannot read {path}: {error!r}") from error


class HlsReports:
    """One kernel's reports. Vitis writes one for each function, and for each pipelined loop."""

    def __init__(self, folder: Path, kernel: str) -> None:
        self.kernel = kernel
        self.folder = folder / kernel / "project" / "solution" / "syn" / "report"
        self.top = self._read(self.folder / f"{kernel}_csynth.xml")
        self._log = _text(folder / kernel / "csynth.log")

    @staticmethod
    def _read(path: Path) -> Element:
        try:
            return ElementTree.parse(path).getroot()
        except (OSError, ElementTree.ParseError) as error:
            raise ReportError(f"cannot read {path}: {error}") from error

    def _number(self, field: str) -> float:
        try:
            return float(self.top.findtext(field, ""))
        except ValueError:
            raise ReportError(f"{self.kernel}'s report in {self.folder} has no number for {field}") from None

    @property
    def area(self) -> Area:
        lut, ff, dsp, bram = (
            self._number(f"AreaEstimates/Resources/{kind}") for kind in ("LUT", "FF", "DSP", "BRAM_18K")
        )
        return Area(lut, ff, dsp, bram / 2)

    @property
    def period(self) -> float:
        """The longest path, in nanoseconds."""
        return self._number("PerformanceEstimates/SummaryOfTimingAnalysis/EstimatedClockPeriod")

    def intervals(self) -> Iterator[tuple[str, str]]:
        """Each pipelined loop and its II. Flattened loops join their labels with underscores."""
        for path in sorted(self.folder.glob("*_csynth.xml")):
            for loop in self._read(path).iterfind("PerformanceEstimates/SummaryOfLoopLatency//*[PipelineII]"):
                yield loop.tag, loop.findtext("PipelineII", "")

    def burst_bits(self) -> dict[str, int]:
        """The width of each AXI master's read bursts. A master that reads singly is not there."""
        return {bundle: int(bits) for bits, bundle in BURST.findall(self._log)}

    def stalling_pipelines(self) -> list[str]:
        """Warnings of pipelines that asked to be free-running and are not."""
        return sorted(set(STALLING.findall(self._log)))


class PlacedReports:
    """What time.tcl writes of an RTL kernel."""

    def __init__(self, folder: Path, kernel: str, clock_mhz: int) -> None:
        self.kernel = kernel
        slack = _text(folder / kernel / "slack.txt")
        table = _text(folder / kernel / "utilisation.rpt")
        rows = ("CLB LUTs", "CLB Registers", "DSPs", "Block RAM Tile")
        used = dict(reversed(re.findall(r"^\| (\w[\w ]*?)\*? +\| +([\d.]+) \|", table, re.MULTILINE)))
        try:
            self.period = round(1000 / clock_mhz - float(slack), 3)
            self.area = Area(*(float(used[row]) for row in rows))
        except (KeyError, ValueError) as error:
            raise ReportError(f"cannot read the reports in {folder / kernel}: {error!r}") from None
