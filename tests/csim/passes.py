"""Passes made of raw bits, which reach corners that the host's own encoding never would."""

import numpy as np

from facesieve.engines.card.build import TILE_ROWS, Shape
from facesieve.engines.card.layout import Job, lane_views
from facesieve.engines.card.numbers import KEY_MAX, KEY_MIN, STRAY
from sim.csim.simulator import aligned

HALF_CORNERS = np.array(
    [0, 1, 0x3FF, 0x400, 0x13FF, 0x1400, 0x3BFF, 0x3C01, 0x7BFF, 0x7C00, 0x7FFF], np.uint16
)


def draw_terms(random, count):
    """Terms of every size, with some rows of the largest, some of zeros and some strays."""
    terms = random.integers(0, 2**16, (count, 4)) >> random.integers(0, 12, (count, 4))
    terms[random.random(count) < 0.05] = 0xFFFF
    terms[random.random(count) < 0.05] = 0
    terms[:, 3] &= STRAY - 1
    terms[random.random(count) < 0.05, 3] |= STRAY
    return terms.astype(np.uint16)


def draw_factors(random, count):
    """Factors of either sign, which put keys in range and, for every third query, far out of it."""
    bits = np.resize([18, 26, 12], count)[:, None]
    factors = random.integers(-(2**bits), 2**bits, (count, 4))
    factors[:, 3] = random.integers(KEY_MIN, KEY_MAX, count, endpoint=True)
    return factors.astype(np.int32)


def draw_values(random, build, rows, queries, width):
    """(rows' values, queries' codes). The first of each are as large as they can be, in either sign."""
    if build.values == "int8":
        values = random.integers(-128, 128, (rows, width)).astype(np.int8)
        codes = random.integers(-127, 128, (queries, width)).astype(np.int8)
        values[::5], values[1::5] = -128, 127
    else:
        bits = random.integers(0, 2**16, (rows, width)).astype(np.uint16)
        bits[2::5] = random.choice(np.append(HALF_CORNERS, HALF_CORNERS | 0x8000), bits[2::5].shape)
        values = bits.view(np.float16)
        codes = random.integers(-32767, 32768, (queries, width)).astype(np.int16)
        values[::5], values[1::5] = -65504, 65504
    if width == 1024:
        signs = np.array([[1], [-1], [-1], [-1], [-1], [1]])[:queries]  # each way that a pair can be extreme
        codes[: len(signs)] = signs * np.iinfo(codes.dtype).max
    return values, codes


def draw_pass(build, seed, width, rows, queries, masked):
    """A job and its banks, for rows of `width` values."""
    random, shape = np.random.default_rng(seed), Shape.holding(build, width)
    tiles = shape.tiles(rows)
    values, codes = draw_values(random, build, TILE_ROWS * tiles * build.lane_count, queries, shape.values)
    banks = [aligned(tiles * shape.tile_bytes) for _ in range(build.lane_count)]
    for lane, bank in enumerate(banks if tiles else []):
        lane_terms, lane_values = lane_views(shape, bank)
        lane_terms[:] = draw_terms(random, TILE_ROWS * tiles).view(np.uint8).reshape(lane_terms.shape)
        lane_values[:] = values[lane :: build.lane_count].view(np.uint8).reshape(lane_values.shape)

    mask = np.packbits(random.random(rows) < 0.7, bitorder="little") if masked else None
    limits = np.int32([[KEY_MIN, KEY_MAX, 0], [-1000, KEY_MAX, rows // 2], [KEY_MIN, 0, 0]])
    job = Job(rows, mask, np.resize(limits, (queries, 3)), draw_factors(random, queries), codes)
    memory = aligned(shape.mask_start + shape.mask_bytes(tiles))
    job.write(shape, int(random.integers(2**32)), memory)
    if masked:
        job.write_mask(shape, memory)
    return memory, banks


def corner_passes(build, scale=1):
    """Rows from one word to the most; full and partial tiles, and none; one query, some and all."""
    tile = TILE_ROWS * build.lane_count
    return [
        draw_pass(build, 1, 1, tile * scale, build.queries, masked=True),
        draw_pass(build, 2, 192, tile * scale + 1, 1, masked=False),
        draw_pass(build, 3, 448, tile * scale - 1, max(2, build.queries - 2), masked=True),
        draw_pass(build, 4, 1024, tile, build.queries, masked=False),
        draw_pass(build, 5, 128, 1, build.queries - 1, masked=False),
        draw_pass(build, 6, 128, 0, 2, masked=True),
    ]
