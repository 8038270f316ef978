"""Prints the model of every build, or of those named. For an xclbin, it takes the clocks that it achieved."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from facesieve.engines.card.boards import BOARDS, board_name
from facesieve.engines.card.build import SORTER, Shape
from facesieve.engines.card.model import CHANNEL_BYTES_PER_SECOND, Pace
from facesieve.engines.card.xclbin import Bitstream
from facesieve.errors import EngineError
from sim.csim.simulator import BUILDS, build_named
from sim.model import estimate
from sim.model.boards import BOUNDARY_WIRES, BUDGET, MASTERS, Area
from sim.model.floor_plan import place, sorter_area
from sim.rtl import stalls

MILLION = 1_000_000
TYPICAL_AXES = 192  # of a compact face model
SOURCES = f"""\
Where the figures come from. None is from Vitis or from a card.
  modelled   {CHANNEL_BYTES_PER_SECOND / 1e9} GB/s a channel and II = 1 (facesieve/engines/card/model.py)
             A U50's power limit may hold its HBM below that.
  simulated  the sorter's RTL under Verilator, fed at the modelled pace (sim/rtl/stalls.py)
  Yosys      synth_xilinx -family xcup, on the sorter's RTL (sim/rtl/yosys.py)
  estimated  operators counted in the HLS source (sim/model/estimate.py)
  SLRs       those, the links, and the HBM switch's ports in SLR0 (sim/model/floor_plan.py)
  budget     {BUDGET.lut:.0%} of an SLR's LUTs, {BUDGET.ff:.0%} of its FFs, {BUDGET.dsp:.0%} of its DSPs and \
{BUDGET.bram:.0%} of its BRAM
             The SLRs' sizes are not confirmed from AMD's documents (sim/model/boards.py)."""


def _table(columns: str, rows: Iterable[Iterable[str]]) -> Table:
    first, *others = columns.split("|")
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False)
    for column in others:
        table.add_column(column, justify="right")
    for row in rows:
        table.add_row(*row)
    return table


def _speeds(typical: Pace) -> Iterator[list[str]]:
    build = typical.shape.build
    for axes in (64, 128, 192, 448, 512, 1024):
        pace = typical._replace(shape=Shape.holding(build, axes))
        rate, capacity = pace.rows_per_second / 1e9, pace.shape.capacity
        times = [f"{1e3 * pace.pass_seconds(rows):.2f}" for rows in (MILLION, capacity)]
        yield [f"{axes} axes", f"{rate:.3f}", f"{rate * build.queries:.2f}", *times, f"{capacity:,}"]


def _stalls(pace: Pace) -> Iterator[list[str]]:
    build = pace.shape.build
    cases = {f"{rows:,} random rows": stalls.random_keys(build.queries, rows) for rows in (MILLION, 100_000)}
    cases["100,000 rows that all tie"] = np.zeros((build.queries, 100_000), np.int32)
    for name, keys in cases.items():
        scan = stalls.play(pace, keys)
        rate = keys.shape[1] / scan.clocks * pace.kernel_mhz / 1e3
        yield [name, f"{scan.clocks:,}", f"{scan.refusals:,}", f"{scan.lost:,}", f"{rate:.3f}"]


def _amounts(name: str, area: Area) -> list[str]:
    return [name, *(f"{amount:,.0f}" for amount in astuple(area))]


def report(pace: Pace, console: Console) -> bool:
    """Print one build's figures. Returns whether it keeps to every budget."""
    build = pace.shape.build
    kernels = estimate.kernels(build)
    plan = place(build, {**kernels, SORTER: sorter_area(build)})
    sizes = [_amounts("one lane (estimated)", sum(estimate.lane(build).values(), Area()))]
    sizes += [_amounts(f"{name} (estimated)", area) for name, area in kernels.items()]
    sizes.append(_amounts(f"{SORTER} (Yosys)", sorter_area(build)))
    for slr in range(len(plan.slrs)):
        sizes.append([f"SLR{slr}", *(f"{share:.1%}" for share in plan.shares(slr).values())])

    lanes = " + ".join(map(str, build.lanes))
    clocks = f"kernels at {pace.kernel_mhz:g} MHz, HBM at {pace.hbm_mhz:g}"
    console.rule(f"{build.name} on a {board_name(build.platform).upper()}: {lanes} lanes, {clocks}")
    speed_columns = "modelled|G rows/s|G comparisons/s|ms, 1M rows|ms, full|rows held"
    console.print(_table(speed_columns, _speeds(pace)), "")
    console.print(
        _table(f"simulated, {TYPICAL_AXES} axes|clocks|keys refused|lost|G rows/s", _stalls(pace)), ""
    )
    console.print(_table("size|LUT|FF|DSP|BRAM36", sizes), "")
    wires = " and ".join(f"{count:,}" for count in plan.wires)
    console.print(f" {plan.masters} of {MASTERS} AXI masters.")
    console.print(f" Wires between SLRs, with the platform's: {wires}, of {BOUNDARY_WIRES:,}.")
    overruns = list(plan.overruns())
    for overrun in overruns:
        console.print(f" Over budget: {overrun}.")
    console.print()
    return not overruns


def pace_for(name: str, board: str | None) -> Pace:
    """For a build's name, or for the path of an xclbin."""
    if name in BUILDS:
        return Pace.of(Shape.holding(build_named(name, board), TYPICAL_AXES))
    if not Path(name).is_file():
        raise EngineError(f"{name} is neither an xclbin nor one of: {' '.join(BUILDS)}")
    bitstream = Bitstream.read(name)
    shape = Shape.holding(bitstream.build, TYPICAL_AXES)
    return Pace.of(shape, kernel_mhz=bitstream.kernel_mhz, hbm_mhz=bitstream.hbm_mhz)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sim.model", description=__doc__)
    parser.add_argument("builds", nargs="*", metavar="BUILD or XCLBIN", default=BUILDS)
    parser.add_argument("--board", help=f"{', '.join(BOARDS)}; by default, each build's own")
    asked = parser.parse_args()
    try:
        paces = [pace_for(name, asked.board) for name in asked.builds]
    except EngineError as error:
        sys.exit(str(error))
    console = Console(highlight=False, width=100)
    fits = [report(pace, console) for pace in paces]
    console.print(SOURCES)
    return 0 if all(fits) else 1


if __name__ == "__main__":
    sys.exit(main())
