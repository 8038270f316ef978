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

from facesieve.engines.card.build import BEAT_QUERIES, FACTORS, QUEUED_ROWS, QUEUED_WORDS, Build
from sim.model.boards import Area

WORD = 512
TERMS = 64  # bits of a row's terms
DOT = 26
FACTOR = 27
KEY = 16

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


def _block_fifo(bits: int, depth: int) -> Area:
    return Area(bram=math.ceil(bits * depth / (36 * 1024))) + logic(40)


def _int8_dots(queries: int) -> Area:
    """Packing two codes is wiring, and a chain of eight is the DSPs' post-adders."""
    skew = logic(WORD) + Area(ff=1.5 * queries * WORD)  # the row by up to 7 clocks, the codes by up to 3
    halves = logic(queries * 8 * 21)  # eight chains' halves, summed in 21 bits
    return Area(dsp=32 * queries) + skew + halves + logic(queries * 25)


def _float16_dots(queries: int) -> Area:
    unpack = logic(32 * (5 + 26 * 3 + 27))  # the exponent, the shift and the sign
    skew = logic(WORD) + Area(ff=0.5 * queries * WORD)
    return Area(dsp=32 * queries) + unpack + skew + logic(queries * (52 + DOT))


def _keys(count: int) -> Area:
    """Each is a cascade of four DSPs. Its terms and its dot product reach their DSPs a clock apart."""
    clamp = logic(8 + 2 * KEY)  # test the 15 top bits, and choose among five values
    return (Area(dsp=4) + logic(DOT) + clamp) * count + logic(TERMS)


def lane(build: Build) -> dict[str, Area]:
    """The parts of one lane."""
    row = TERMS + build.queries * DOT
    dots = _int8_dots if build.values == "int8" else _float16_dots
    return {
        "AXI master": ADAPTER + CONTROL_PORT,
        "word FIFO": _block_fifo(WORD, QUEUED_WORDS),
        "checksum": logic(3 * 32) + CHECKSUM + logic(64 / 3),  # with its share of the unit's multiplexer
        "query store": Area(lut=20 * build.queries * WORD / 32, ff=build.queries * WORD),
        "dot products": dots(build.queries),
        "terms": logic(3 * TERMS) + Area(ff=WORD),  # choose one row's of eight, and delay them
        "row FIFO": _block_fifo(row, QUEUED_ROWS),
        "row buffers": logic(2 * row),  # the pipeline's own FIFO, and the key stage's register
        "keys": _keys(min(build.queries, BEAT_QUERIES)),
        "control": PROCESS * 2,
    }


def sorter(build: Build) -> Area:
    """A line through Yosys's counts for three units of ten lanes, so that `make csynth` needs no Yosys."""
    return Area(lut=100, ff=51) * build.depth + Area(lut=6_500, ff=6_600, bram=1)


def kernels(build: Build) -> dict[str, Area]:
    """Each HLS kernel, by name."""
    feed, *scans, write = (kernel.name for kernel in build.kernels)
    one_lane = sum(lane(build).values(), Area())
    areas = {name: ADAPTER + CONTROL_PORT * 2 + PROCESS * 3 + logic(400) for name in (feed, write)}
    sum_port = logic(2 * 64)
    areas[feed] += CHECKSUM + sum_port
    areas[write] += sum_port * (1 + len(scans))
    for name, lanes in zip(scans, build.lanes, strict=True):
        # The factors' table, and a multiplexer with its delay for each that a beat uses.
        factors = Area(ff=build.queries * FACTORS * FACTOR) + logic(2 * BEAT_QUERIES * FACTORS * FACTOR)
        beat = logic(2 * (32 + BEAT_QUERIES * KEY * lanes))  # a FIFO and a register slice
        areas[name] = one_lane * lanes + CONTROL_PORT + PROCESS * 2 + factors + beat + sum_port + Area(dsp=2)
    return areas
