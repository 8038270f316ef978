"""Prints the model of every build, or of those named: `python -m sim.model [BUILD ...]`."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import astuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from facesieve.engines.card.build import SORTER, Build
from facesieve.engines.card.model import CHANNEL_BYTES_PER_SECOND, pass_seconds, rows_per_second
from sim.csim.simulator import BUILDS, build_named
from sim.model import estimate
from sim.model.boards import BOUNDARY_WIRES, MASTERS, Area
from sim.model.floor_plan import place, sorter_area
from sim.rtl import stalls

MILLION = 1_000_000
SOURCES = f"""\
Where the figures come from. None is from Vitis or from a card.
  modelled   {CHANNEL_BYTES_PER_SECOND / 1e9} GB/s a channel and II = 1 (facesieve/engines/card/model.py)
  simulated  the sorter's RTL under Verilator, fed at the modelled pace (sim/rtl/stalls.py)
  Yosys      synth_xilinx -family xcup, on the sorter's RTL (sim/rtl/yosys.py)
  estimated  operators counted in the HLS source (sim/model/estimate.py)
  SLRs       those, the links, and the HBM switch's ports in SLR0 (sim/model/floor_plan.py)"""


def _table(columns: str, rows: Iterable[Iterable[str]]) -> Table:
    first, *others = columns.split("|")
    table = Table(first, box=box.SIMPLE_HEAD, show_edge=False)
    for column in others:
        table.add_column(column, justify="right")
    for row in rows:
        table.add_row(*row)
    return table


def _speeds(build: Build) -> Iterator[list[str]]:
    for dim in (128, 256, 512, 1024):
        rate = rows_per_second(build, dim) / 1e9
        times = [f"{1e3 * pass_seconds(build, rows, dim):.2f}" for rows in (MILLION, build.capacity(dim))]
        yield [f"d = {dim}", f"{rate:.3f}", f"{rate * build.queries:.2f}", *times, f"{build.capacity(dim):,}"]


def _stalls(build: Build) -> Iterator[list[str]]:
    cases = {f"{rows:,} random rows": stalls.random_keys(build.queries, rows) for rows in (MILLION, 100_000)}
    cases["100,000 rows, each better than the last"] = np.sort(stalls.random_keys(build.queries, 100_000))
    for name, keys in cases.items():
        scan = stalls.play(build, keys, 512)
        yield [name, f"{scan.clocks:,}", f"{scan.stalled:.2%}"]


def _amounts(name: str, area: Area) -> list[str]:
    return [name, *(f"{amount:,.0f}" for amount in astuple(area))]


def report(build: Build, console: Console) -> bool:
    """Print one build's figures. Returns whether it keeps to every budget."""
    kernels = estimate.kernels(build)
    plan = place(build, {**kernels, SORTER: sorter_area(build)})
    sizes = [_amounts("one lane (estimated)", sum(estimate.lane(build).values(), Area()))]
    sizes += [_amounts(f"{name} (estimated)", area) for name, area in kernels.items()]
    sizes.append(_amounts(f"{SORTER} (Yosys)", sorter_area(build)))
    for slr in range(len(plan.slrs)):
        sizes.append([f"SLR{slr}", *(f"{share:.1%}" for share in plan.shares(slr).values())])

    lanes = " + ".join(map(str, build.lanes))
    console.rule(f"{build.name}: {lanes} lanes, {build.queries} queries, {build.clock_mhz} MHz")
    speed_columns = "modelled|G rows/s|G comparisons/s|ms, 1M rows|ms, full|rows held"
    console.print(_table(speed_columns, _speeds(build)), "")
    console.print(_table("simulated, d = 512|clocks|lanes stalled", _stalls(build)), "")
    console.print(_table("size|LUT|FF|DSP|BRAM36", sizes), "")
    wires = " and ".join(f"{count:,}" for count in plan.wires)
    console.print(
        f" {plan.masters} of {MASTERS} AXI masters. Wires between SLRs: {wires}, of {BOUNDARY_WIRES:,}."
    )
    overruns = list(plan.overruns())
    for overrun in overruns:
        console.print(f" Over budget: {overrun}.")
    console.print()
    return not overruns


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BUILDS):
        sys.exit(f"{', '.join(sorted(unknown))} is not one of: {' '.join(BUILDS)}")
    console = Console(highlight=False, width=100)
    fits = [report(build_named(name), console) for name in names or BUILDS]
    console.print(SOURCES)
    return 0 if all(fits) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
