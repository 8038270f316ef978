"""Holds Vitis HLS's reports to the design: `python -m bitstreams.vitis.check TOML FOLDER`.

It fails if a loop that asks to be pipelined is not, or takes more than a clock an iteration, if a
kernel cannot run at the build's clock, or if an SLR goes over its budget of what `platforminfo` shows free.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from bitstreams.vitis.settings import source_of
from facesieve.engines.card.build import SORTER, Build
from sim.model import estimate
from sim.model.boards import Area
from sim.model.floor_plan import place
from sim.rtl import ROOT

PIPELINED = re.compile(r"^ *(\w+):.*\n\s*for \(.*\{\n#pragma HLS pipeline", re.MULTILINE)
STALLING = re.compile(r"Disabling free running pipeline.*")
SLR = re.compile(r"^ *SLR\d:\s*\n((?: *\w+: *[\d.]+ *\n)+)", re.MULTILINE)
INCLUDED = re.compile(r'^#include "(.+)"', re.MULTILINE)


class ReportError(Exception):
    """A report is missing, or is not as Vitis 2022.2 to 2023.2 write them."""


def pipelined_loops(file: str) -> set[str]:
    """The labels of the loops that ask for a pipeline, in a file of hls/ and all that it includes."""
    path = ROOT / "hls" / file
    text = path.read_text(encoding="utf-8") if path.exists() else ""  # parameters.h is elsewhere
    return set(PIPELINED.findall(text)).union(*map(pipelined_loops, INCLUDED.findall(text)))


def free_resources(path: Path) -> list[Area]:
    """Each SLR's, from the "Resource Availability" part of `platforminfo`'s report."""
    try:
        blocks = SLR.findall(path.read_text(encoding="utf-8"))
        slrs = [dict(re.findall(r"(\w+): *(\S+)", block)) for block in blocks]
        return [Area(*(float(slr[kind]) for kind in ("LUTs", "FFs", "DSPs", "BRAMs"))) for slr in slrs]
    except (OSError, KeyError) as error:
        raise ReportError(f"cannot read {path}: {error!r}") from error


class Reports:
    """One kernel's reports. Vitis writes one for each function, and for each pipelined loop."""

    def __init__(self, folder: Path, kernel: str) -> None:
        self.kernel = kernel
        self.folder = folder / kernel / "solution" / "syn" / "report"
        self.top = self._read(self.folder / f"{kernel}_csynth.xml")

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

    def misses(self, clock_mhz: int) -> Iterator[str]:
        intervals = sorted(set(self.intervals()))
        for loop, interval in intervals:
            if interval != "1":
                yield f"{self.kernel}: loop {loop} has II = {interval}, not 1"
        for label in sorted(pipelined_loops(f"{source_of(self.kernel)[0]}.cpp")):
            if not any(label in loop for loop, _ in intervals):
                yield f"{self.kernel}: loop {label} is not pipelined"
        if self.period > 1000 / clock_mhz:
            yield f"{self.kernel}: a path takes {self.period} ns, too long for {clock_mhz} MHz"


def check(build: Build, folder: Path) -> list[str]:
    """Print what Vitis estimates, and return every miss."""
    reports = [Reports(folder, kernel.name) for kernel in build.kernels]
    for report in reports:
        area = report.area
        print(f"{report.kernel}: {report.period} ns, {area.lut:,.0f} LUTs, {area.dsp:,.0f} DSPs")
        # A pipeline that falls back to stalling still works, but its stall signal may limit the clock.
        for log in folder.glob(f"{report.kernel}.log"):
            for warning in sorted(set(STALLING.findall(log.read_text(encoding="utf-8", errors="replace")))):
                print(f"  note: {warning}")
    if len(free := free_resources(folder / "platform.txt")) < len(build.lanes):
        raise ReportError(f"{folder / 'platform.txt'} lists {len(free)} SLRs, too few for {build.name}")
    areas = {report.kernel: report.area for report in reports} | {SORTER: estimate.sorter(build)}
    plan = place(build, areas, free)
    for slr, area in enumerate(free):
        print(f"SLR{slr}: {plan.shares(slr)['lut']:.1%} of the platform's {area.lut:,.0f} LUTs")
    return [*(miss for report in reports for miss in report.misses(build.clock_mhz)), *plan.overruns()]


def main(toml: str, folder: str) -> int:
    try:
        misses = check(Build.from_toml(toml), Path(folder))
    except ReportError as error:
        misses = [str(error)]
    for miss in misses:
        print(f"missed: {miss}", file=sys.stderr)
    if not misses:
        print("Every pipelined loop has II = 1, and every SLR is within its budget.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
