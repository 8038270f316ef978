"""Damage in HBM is an error, never a wrong answer."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facesieve import EngineError
from facesieve.engines.card.build import Shape
from facesieve.engines.card.card import CardFault
from facesieve.engines.card.checksum import checksum, job_moments, tile_moments
from facesieve.engines.card.layout import Job
from facesieve.golden import kernel as golden
from sim.csim.simulator import GoldenDriver
from tests.engines.card.helpers import golden_engine, noise, rows_of, same_as_cpu

TILE = 1088  # bytes, at d = 128
VALUES = noise(200, 128)
corners = st.sampled_from([0, 2**32 - 1, 0x9E3779B9, 0x61C88646]) | st.integers(0, 2**32 - 1)


def of_lane(memory):
    return checksum(*tile_moments(memory.reshape(-1, TILE), 0).sum(axis=1).tolist(), len(memory) // 64)


def random_lane(tiles):
    return np.random.default_rng(tiles).integers(0, 256, tiles * TILE, np.uint8)


@given(st.lists(corners, max_size=9), st.integers(0, 9))
def test_a_jobs_checksum_is_the_golden_models_however_it_is_split(parts, cut):
    parts, cut = np.array(parts, np.uint32), 4 * min(cut, len(parts))
    memory = parts.view(np.uint8)
    moments = np.add(job_moments(memory, cut, len(memory)), job_moments(memory, 0, cut)).tolist()
    assert checksum(*moments, len(parts)) == golden.checksum(parts)


def test_a_long_lanes_checksum_is_the_golden_models():
    memory = random_lane(10_000)
    assert of_lane(memory) == golden.checksum(golden.fold(memory))


def test_which_flipped_bits_are_caught():
    def flipped(*bits):
        damaged = memory.copy()
        for bit in bits:
            damaged[bit // 8] ^= 1 << bit % 8
        return of_lane(damaged)

    def place(bit):
        """Where the fold puts it."""
        return (bit + bit % 512 // 32) % 32

    memory = random_lane(1)
    whole = flipped()
    assert all(flipped(bit) != whole for bit in range(8 * len(memory)))
    for a, b in combinations([*range(0, 512, 5), *range(512, 8 * len(memory), 63)], 2):
        cancel = a // 512 == b // 512 and place(a) == place(b)
        assert (flipped(a, b) == whole) == cancel


@pytest.mark.parametrize("width", [64, 256, 512])
def test_a_stuck_data_line_is_caught(width):
    memory = random_lane(64)
    for line in range(width):
        damaged = memory.copy()
        damaged[line // 8 :: width // 8] &= 0xFF ^ 1 << line % 8
        assert of_lane(damaged) != of_lane(memory)


def swap_tiles(memory):
    memory[: 2 * TILE] = np.roll(memory[: 2 * TILE], TILE)


@pytest.mark.parametrize("values", ["int8", "float16"])
@pytest.mark.parametrize(
    "damage",
    [lambda memory: memory.fill(0), lambda memory: memory[:8].fill(0), swap_tiles],
    ids=["zeros", "one row's terms", "moved"],
)
def test_a_damaged_lane_is_named_and_loaded_again(damage, values):
    rows = rows_of(VALUES)
    with golden_engine(cards=2, values=values) as engine:
        same_as_cpu(engine, rows, VALUES[5:6])
        damage(engine.devices[1].driver.buffers[2].device)
        with pytest.raises(CardFault, match=r"damaged data in HBM\[2\]\."):
            same_as_cpu(engine, rows, VALUES[5:6])
        same_as_cpu(engine, rows, VALUES[5:6])


def test_an_erasure_that_never_arrived_is_a_fault():
    rows = rows_of(VALUES)
    with golden_engine() as engine:
        engine.load(rows)
        lane = engine.devices[0].driver.buffers[1]
        lane.to_device = lambda *_: None
        engine.forget(rows, np.array([7]))
        del lane.to_device
        with pytest.raises(CardFault, match=r"HBM\[1\]"):
            same_as_cpu(engine, rows, VALUES[:1], mask=np.arange(200) != 7)


@pytest.mark.parametrize("part", [2, 8, 14, 40, -1], ids=["rows", "floor", "factor", "code", "mask"])
def test_a_damaged_job_is_a_fault(part):
    class Damaging(GoldenDriver):
        passes = 0

        def execute(self, job, banks, results):
            self.passes += 1
            if self.passes == 3:  # by now a mask is no longer sent with each pass
                parts = job.view(np.uint32)
                parts[: 1 + parts[0]][part] ^= 8
            super().execute(job, banks, results)

    with golden_engine(device=Damaging) as engine, pytest.raises(CardFault, match=r"data in HBM\[3\]\."):
        same_as_cpu(engine, rows_of(VALUES), VALUES[:6], mask=np.arange(200) > 0)


def test_a_wiped_mask_is_a_fault():
    class Wiping(GoldenDriver):
        def execute(self, job, banks, results):
            start = Shape.holding(self.build, 128).mask_start
            job[start : start + 4] = 0  # all ones until now, which is 0 too modulo 2**32 - 1
            super().execute(job, banks, results)

    with golden_engine(device=Wiping) as engine, pytest.raises(CardFault, match=r"data in HBM\[3\]\."):
        same_as_cpu(engine, rows_of(VALUES), VALUES[:1], mask=np.arange(200) < 199)


def test_a_mask_whose_transfer_failed_is_no_fault_in_another_threads_next_pass():
    def fail(*_):
        raise EngineError("a transfer failed")

    with golden_engine() as engine:
        engine.load(rows_of(VALUES))
        card, buffer = engine._cards[0], engine.devices[0].driver.buffers[3]
        blank = np.zeros((1, 3), np.int32), np.zeros((1, 4), np.int32), np.zeros((1, 128), np.int8)
        first, second = (Job(200, np.full(25, bits, np.uint8), *blank) for bits in (1, 2))
        card.start(first)
        card.finish()
        buffer.to_device = fail
        with pytest.raises(EngineError, match="transfer"):
            card.start(second)
        del buffer.to_device
        card.start(first)
        card.finish()
