"""Passes made of raw bits, which reach corners that the host's own encoding never would."""

import numpy as np

from facesieve.engines.card.layout import Job, Shape
from facesieve.golden.sorter import KEY_MAX, KEY_MIN
from sim.csim.simulator import aligned

HALF_CORNERS = np.array(
    [0, 1, 0x3FF, 0x400, 0x13FF, 0x1400, 0x3BFF, 0x3C01, 0x7BFF, 0x7C00, 0x7FFF], np.uint16
)


def draw_terms(random, count, exponent):
    """Terms whose biased exponents lie near `exponent`, with some zeros and some unbounded rows."""
    exponents = np.clip(exponent + random.integers(-12, 13, (count, 5)), 0, 254)
    bits = (exponents << 23 | random.integers(0, 2**23, (count, 5))) * (random.random((count, 5)) > 0.1)
    bits[:, :2] |= random.integers(0, 2, (count, 2)) << 31
    bits[random.random(count) < 0.03, 3] = 0x7F800000
    return np.column_stack([bits[:, :3], bits[:, 4] & 0xFFFF0000 | bits[:, 3] >> 16]).astype(np.uint32)


def draw_factors(random, count, exponent):
    """Factors that put the keys of such terms in range, out of range either way, and beyond the sum's."""
    mantissas = random.integers(-(2**25), 2**25, (count, 5), endpoint=True) >> random.choice(
        [0, 0, 25], (count, 5)
    )
    levels = np.resize([-32, -26, -2, -50], count)[:, None]
    exponents = np.where(
        random.random((count, 5)) < 0.1, -1024, levels - exponent + random.integers(-3, 4, (count, 5))
    )
    return np.stack([mantissas, exponents], axis=2).astype(np.int32)


def draw_values(random, build, rows, queries, dim):
    """(rows' values, queries' codes). The first of each are as large as they can be, in either sign."""
    if build.values == "int8":
        values = random.integers(-128, 128, (rows, dim)).astype(np.int8)
        codes = random.integers(-127, 128, (queries, dim)).astype(np.int8)
        values[::5], values[1::5] = -128, 127
    else:
        bits = random.integers(0, 2**16, (rows, dim)).astype(np.uint16)
        bits[2::5] = random.choice(np.append(HALF_CORNERS, HALF_CORNERS | 0x8000), bits[2::5].shape)
        values, codes = bits.view(np.float16), random.integers(-32767, 32768, (queries, dim)).astype(np.int16)
        values[::5], values[1::5] = -65504, 65504
    top = np.iinfo(codes.dtype).max
    codes[:2] = np.array([[top], [-top]])[random.permutation(2)][:queries] if dim == 1024 else codes[:2]
    return values, codes


def draw_pass(build, seed, dim, rows, queries, masked, exponent=127):
    """A job and its banks."""
    random, shape = np.random.default_rng(seed), Shape(build, dim)
    tiles = shape.tiles(rows)
    values, codes = draw_values(random, build, 4 * tiles * build.lane_count, queries, dim)
    banks = [aligned(tiles * shape.tile_bytes) for _ in range(build.lane_count)]
    for lane, bank in enumerate(banks if tiles else []):
        lane_terms, lane_values = shape.lane(bank)
        lane_terms[:] = draw_terms(random, 4 * tiles, exponent).view(np.uint8).reshape(lane_terms.shape)
        lane_values[:] = values[lane :: build.lane_count].view(np.uint8).reshape(lane_values.shape)

    mask = np.packbits(random.random(rows) < 0.7, bitorder="little") if masked else None
    settings = np.resize(
        np.int32([[KEY_MIN, KEY_MAX, 0], [-1000, KEY_MAX, rows // 2], [KEY_MIN, 0, 0]]), (queries, 3)
    )
    job = Job(rows, mask, settings, draw_factors(random, queries, exponent), codes)
    memory = aligned(shape.mask_start + shape.mask_bytes(tiles))
    job.write(shape, int(random.integers(2**32)), memory)
    if masked:
        job.write_mask(shape, memory)
    return memory, banks


def corner_passes(build, scale=1):
    """Every dimension; full and partial tiles, none at all; one query and all; subnormal and huge terms."""
    lanes = build.lane_count
    return [
        draw_pass(build, 1, 128, 8 * lanes * scale, build.queries, masked=True),
        draw_pass(build, 2, 256, 4 * lanes * scale + 1, 1, masked=False, exponent=3),
        draw_pass(build, 3, 512, 4 * lanes * scale - 1, build.queries, masked=True, exponent=250),
        draw_pass(build, 4, 1024, 4 * lanes * scale, build.queries, masked=False),
        draw_pass(build, 5, 128, 1, 2, masked=False),
        draw_pass(build, 6, 128, 0, 2, masked=True),
    ]
