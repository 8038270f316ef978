"""Holds synthesis to the design: `python -m bitstreams.vitis.check FOLDER`.

It fails on what would cost speed and that Vitis HLS knows well: a loop's II, a kernel's longest path, its
count of DSPs, and a lane that does not read in full bursts. HLS overstates LUTs, flip-flops and block RAM,
often by far, so those only get a note.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from bitstreams.vitis.reports import HlsReports, PlacedReports, ReportError, free_resources
from bitstreams.vitis.settings import source_of
from facesieve.engines.card.build import SORTER, WORD_BYTES, Build, Kernel
from sim.model import estimate
from sim.model.boards import BUDGET, Area
from sim.model.floor_plan import place
from sim.rtl import ROOT

PIPELINED = re.compile(r"^ *(\w+):.*\n\s*for \(.*\{\n#pragma HLS pipeline", re.MULTILINE)
INCLUDED = re.compile(r'^#include "(.+)"', re.MULTILINE)

# With many more DSPs than designed, two products no longer share one. With many fewer, some are in LUTs.
DSP_TOLERANCE = 0.2


def pipelined_loops(file: str) -> set[str]:
    """The labels of the loops that ask for a pipeline, in a file of hls/ and all that it includes."""
    path = ROOT / "hls" / file
    text = path.read_text(encoding="utf-8") if path.exists() else ""  # parameters.h is elsewhere
    return set(PIPELINED.findall(text)).union(*map(pipelined_loops, INCLUDED.findall(text)))


def loop_misses(report: HlsReports) -> Iterator[str]:
    intervals = sorted(set(report.intervals()))
    for loop, interval in intervals:
        if interval != "1":
            yield f"loop {loop} has II = {interval}, not 1"
    for label in sorted(pipelined_loops(f"{source_of(report.kernel)[0]}.cpp")):
        if not any(label in loop for loop, _ in intervals):
            yield f"loop {label} is not pipelined"


def lane_misses(report: HlsReports, scan: Kernel, designed: Area) -> Iterator[str]:
    if abs(report.area.dsp - designed.dsp) > DSP_TOLERANCE * designed.dsp:
        yield f"it takes {report.area.dsp:,.0f} DSPs, and the design has {designed.dsp:,.0f}"
    # A loop that reads singly still reports II = 1, and then waits for HBM at every word.
    bursts = report.burst_bits()
    for lane in range(len(scan.ports)):
        if bursts.get(f"gmem{lane}") != 8 * WORD_BYTES:
            yield f"lane {lane} has no {8 * WORD_BYTES}-bit read burst"


def slr_misses(build: Build, areas: dict[str, Area], platform: Path) -> Iterator[str]:
    free = free_resources(platform)
    if len(free) < len(build.lanes):
        raise ReportError(f"{platform} lists {len(free)} SLRs, too few for {build.name}")
    plan = place(build, areas, free)
    for slr in range(len(free)):
        shares = plan.shares(slr)
        print(
            f"SLR{slr}:", ", ".join(f"{share:.0%} of its {kind.upper()}s" for kind, share in shares.items())
        )
        for kind, budget in asdict(BUDGET).items():
            if shares[kind] <= budget:
                continue
            overrun = f"SLR{slr} is over its budget for {kind.upper()}s, which is {budget:.0%}"
            if kind == "dsp":
                yield overrun
            else:
                print(f"  note: {overrun}. The linker's report has the true figure")


def check(folder: Path) -> Iterator[str]:
    """Print what the tools estimate, and yield every miss."""
    build = Build.from_json((folder / "build.json").read_bytes())
    hls = {kernel.name: HlsReports(folder, kernel.name) for kernel in build.kernels}
    reports: list[HlsReports | PlacedReports] = [
        *hls.values(),
        PlacedReports(folder, SORTER, build.clock_mhz),
    ]
    for report in reports:
        print(
            f"{report.kernel}: {report.period} ns, {report.area.lut:,.0f} LUTs, {report.area.dsp:,.0f} DSPs"
        )
        if report.period > 1000 / build.clock_mhz:
            yield f"{report.kernel}: a path takes {report.period} ns, too long for {build.clock_mhz} MHz"

    for name, report in hls.items():
        yield from (f"{name}: {miss}" for miss in loop_misses(report))
        for (
            warning
        ) in report.stalling_pipelines():  # it still works, but its stall signal may limit the clock
            print(f"  note: {name}: {warning}")

    _feed, *scans, _write = build.kernels
    designed = estimate.kernels(build)
    for scan in scans:
        yield from (f"{scan.name}: {miss}" for miss in lane_misses(hls[scan.name], scan, designed[scan.name]))

    yield from slr_misses(build, {report.kernel: report.area for report in reports}, folder / "platform.txt")


def main(folder: str | Path) -> int:
    try:
        misses = list(check(Path(folder)))
    except ReportError as error:
        misses = [str(error)]
    for miss in misses:
        print(f"missed: {miss}", file=sys.stderr)
    if not misses:
        print("Every loop has II = 1, every path fits the clock, and every lane bursts and has its DSPs.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
