"""The size of the HLS kernels, by counting the operators and storage in their source.

It counts what Vivado should make of them, at these rates:

    an adder, a comparator or a multiplexer of up to 4 ways     1 LUT a bit
    a FIFO or a delay line of up to 32                          1 LUT a bit
    an XOR of 16 inputs                                         3 LUTs
    a shifter                                                   1 LUT a bit for each two bits of distance
    32 bits of LUT RAM                                          20 LUTs (two RAM32M16 and a RAM32M)

Logic is registered, so it takes as many flip-flops again. `make csynth` gives Vitis's own estimate.
"""

import math

from facesieve.engines.card.build import Build
from sim.model.boards import Area

WORD = 512
TERMS = 128  # bits of a row's terms
DOT = 27

# One read-write 512-bit m_axi after Vivado, from the async_mmap tutorial of UCLA's TAPA.
ADAPTER = Area(lut=1_189, ff=3_740, bram=15)
# What the HBM memory subsystem adds in SLR0 for each master, as TAPA's floorplanner reserves it.
HBM_PORT = Area(lut=5_000, ff=6_500)
PROCESS = Area(lut=200, ff=400)  # a state machine, 32-bit loop counters and a FIFO of headers
CONTROL_PORT = Area(lut=100, ff=100)  # for each 64-bit address, and again for start and done


def logic(luts: float) -> Area:
    return Area(lut=luts, ff=luts)


# Two sums, each with an adder for its carry, and the FIFO or register that they leave by.
CHECKSUM = logic(4 * 32 + 64)


def _int8_dots(queries: int) -> Area:
    """Packing two codes is the DSP's pre-adder, and a chain of eight is its post-adders."""
    skew = logic(WORD) + Area(ff=1.5 * queries * WORD)  # the row by up to 7 clocks, the codes by up to 3
    halves = logic(queries * 8 * 21)  # eight chains' halves, summed in 21 bits
    return Area(dsp=32 * queries) + skew + halves + logic(queries * 25)


def _float16_dots(queries: int) -> Area:
    unpack = logic(32 * (5 + 26 * 3 + 27))  # the exponent, the shift and the sign
    skew = logic(WORD) + Area(ff=0.5 * queries * WORD)
    return Area(dsp=32 * queries) + unpack + skew + logic(queries * (52 + DOT))


def _key() -> Area:
    """Five products: three of 25 by 27 bits in two DSPs each, and two of 9 by 27 in one."""
    signs, exponents = 3 * 25, 5 * (12 + 2 * 12 + 12 + 6)  # add, find the top, subtract, clamp
    shifts, total, saturation = 5 * 51 * 3, 5 * 54, 54
    return Area(dsp=8) + logic(signs + exponents + shifts + total + saturation)


def lane(build: Build) -> dict[str, Area]:
    """The parts of one lane."""
    row = TERMS + build.queries * DOT
    dots = _int8_dots if build.values == "int8" else _float16_dots
    return {
        "AXI master": ADAPTER + CONTROL_PORT,
        "word FIFO": Area(bram=8) + logic(40),
        "checksum": logic(3 * 32) + CHECKSUM + logic(64 / 3),  # with its share of the unit's multiplexer
        "query store": Area(lut=20 * build.queries * WORD / 32, ff=build.queries * WORD),
        "dot products": dots(build.queries),
        "terms": logic(2 * TERMS) + Area(ff=WORD),  # choose a row's, and delay them beside its dots
        "row FIFO": Area(bram=math.ceil(row / 72)) + logic(40),
        "row buffers": logic(2 * row),  # the pipeline's own FIFO, and the key stage's register
        "key": _key(),
        "control": PROCESS * 2,
    }


def sorter(build: Build) -> Area:
    """A line through Yosys's counts for three units of ten lanes, so that `make csynth` needs no Yosys."""
    return Area(lut=143, ff=70) * build.depth + Area(lut=4_250, ff=4_200, bram=1)


def kernels(build: Build) -> dict[str, Area]:
    """Each HLS kernel, by name."""
    feed, *scans, write = (kernel.name for kernel in build.kernels)
    one_lane = sum(lane(build).values(), Area())
    areas = {name: ADAPTER + CONTROL_PORT * 2 + PROCESS * 3 + logic(400) for name in (feed, write)}
    sum_port = logic(2 * 64)
    areas[feed] += CHECKSUM + sum_port
    areas[write] += sum_port * (1 + len(scans))
    for name, lanes in zip(scans, build.lanes, strict=True):
        factors, beat = logic(5 * (DOT + 12)), logic(2 * (64 + 32 * lanes))  # a FIFO and a register slice
        areas[name] = one_lane * lanes + CONTROL_PORT + PROCESS * 2 + factors + beat + sum_port + Area(dsp=2)
    return areas
