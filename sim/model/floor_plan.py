"""Puts a build's kernels in their SLRs, adds what joins them, and holds the totals to the budget."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache

from facesieve.engines.card.build import SORTER, Build
from sim.model.boards import BOUNDARY_WIRES, BUDGET, MASTERS, PLATFORM_WIRES, Area, slrs_of, stream_bits
from sim.model.estimate import HBM_PORT, logic
from sim.rtl.yosys import count_cells

ADDRESS_WIRES = 64 + 30  # an AXI address channel, with its length, attributes and handshake
HANDSHAKE_WIRES = 8  # beside the data of an AXI channel or a stream
LUTS_OF_CELL = {"INV": 1, "RAM32M": 4, "RAM32M16": 8, "RAM64M": 4, "RAM64M8": 8, "SRL16E": 1, "SRLC32E": 1}
BRAMS_OF_CELL = {"RAMB18E2": 0.5, "RAMB36E2": 1}
FREE_CELLS = ("CARRY", "MUXF")  # they lie beside the LUTs that feed them


@cache
def _synthesise(parameters: str) -> Area:
    area = Area()
    for cell, count in count_cells(json.loads(parameters)).items():
        if cell.startswith("FD"):
            area += Area(ff=count)
        elif cell in BRAMS_OF_CELL:
            area += Area(bram=count * BRAMS_OF_CELL[cell])
        elif not cell.startswith(FREE_CELLS):
            area += Area(lut=count * (1 if cell.startswith("LUT") else LUTS_OF_CELL[cell]))
    return area


def sorter_area(build: Build) -> Area:
    """As Yosys synthesises it for UltraScale+."""
    return _synthesise(json.dumps(build.sorter_parameters))


@dataclass
class FloorPlan:
    free: Sequence[Area]  # in each SLR, before any kernel
    slrs: list[Area]
    wires: list[int]  # from each SLR to the next, the platform's included
    masters: int = 0

    def join(self, source: int, sink: int, wires: int) -> None:
        """A channel between SLRs: registers on both sides of each boundary, and a FIFO where it ends."""
        for boundary in range(min(source, sink), max(source, sink)):
            self.wires[boundary] += wires
            self.slrs[boundary] += Area(ff=wires)
            self.slrs[boundary + 1] += Area(ff=wires)
        if source != sink:
            self.slrs[sink] += logic(wires)

    def shares(self, slr: int) -> dict[str, float]:
        """The fraction of each resource that is in use."""
        free = asdict(self.free[slr])
        return {kind: amount / free[kind] for kind, amount in asdict(self.slrs[slr]).items()}

    def overruns(self) -> Iterator[str]:
        """Each budget that the build misses, in words."""
        for slr in range(len(self.slrs)):
            for kind, share in self.shares(slr).items():
                if share > (budget := getattr(BUDGET, kind)):
                    yield f"SLR{slr} uses {share:.1%} of its {kind.upper()}s, and the budget is {budget:.0%}"
        for boundary, wires in enumerate(self.wires):
            if wires > BOUNDARY_WIRES:
                yield f"{wires:,} wires leave SLR{boundary}, and {BOUNDARY_WIRES:,} exist"
        if self.masters > MASTERS:
            yield f"there are {self.masters} AXI masters, and the HBM switch has {MASTERS} ports"


def place(build: Build, areas: Mapping[str, Area], free: Sequence[Area] = ()) -> FloorPlan:
    """`areas` has each kernel by name, the sorter included. `free` stands in for the board's own figures."""
    free = free or slrs_of(build)
    plan = FloorPlan(free, [Area()] * len(free), [PLATFORM_WIRES] * (len(free) - 1))
    slr_of = {kernel.name: kernel.slr for kernel in build.kernels} | {SORTER: build.hub_slr}
    for name, slr in slr_of.items():
        plan.slrs[slr] += areas[name]

    feed, *_, write = build.kernels
    for kernel in build.kernels:
        for _port in kernel.ports:
            plan.masters += 1
            plan.slrs[0] += HBM_PORT
            # A master either reads or writes, and Vitis leaves out the channels of the other direction.
            plan.join(kernel.slr, 0, ADDRESS_WIRES)
            if kernel == write:
                plan.join(kernel.slr, 0, 64 + 8 + 2 * HANDSHAKE_WIRES)
            else:
                plan.join(0, kernel.slr, (32 if kernel == feed else 512) + HANDSHAKE_WIRES)

    for link in build.links:
        wires = stream_bits(link.sink_port) * 10 // 8 + HANDSHAKE_WIRES  # with TKEEP and TSTRB
        plan.join(slr_of[link.source], slr_of[link.sink], wires)
        plan.slrs[slr_of[link.sink]] += logic(wires)  # the link's own FIFO
    return plan
