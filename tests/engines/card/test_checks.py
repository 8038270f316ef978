"""The host believes nothing that a card could not rightly have said."""

import threading

import numpy as np
import pytest

from facesieve import EngineError, Features
from facesieve.engines.card.build import Shape
from facesieve.engines.card.card import CardFault
from facesieve.engines.card.layout import lane_views
from facesieve.golden.kernel import Kernels
from sim.csim.simulator import GoldenDriver, HostLaunch
from tests.engines.card.helpers import golden_engine, rows_of, same_as_cpu

VALUES = np.random.default_rng(0).standard_normal((200, 128))
MASK = np.arange(200) != 77


def set_row(words, entry, row):
    words.view(np.uint32)[2 * entry] = row


def swap_rows(words):
    rows = words.view(np.uint32)[::2]
    rows[[0, 1]] = rows[[1, 0]]


@pytest.mark.parametrize(
    ("damage", "resealed", "message"),
    [
        (lambda words: set_row(words, 3, 9), False, "checksum"),
        (lambda words: words.fill(0), False, "marked 0x0 for job"),
        (lambda words: words.put(32, int(words[32]) | 1 << 32), True, "marked 0x1"),
        (lambda words: words.put(-2, 1), True, "not built as small"),
        (lambda words: words.put([2, 3], words[[3, 2]]), True, "out of order"),
        (lambda words: words.put(3, words[2]), True, "out of order"),
        (lambda words: set_row(words, 3, 0xFFFFFFFF), True, "out of order"),
        (lambda words: set_row(words, 3, 200), True, "out of range"),
        (lambda words: set_row(words, 3, 77), True, "masked out"),
        (swap_rows, True, "row 0 that is out of its bound"),
    ],
)
def test_damaged_results_are_a_fault(damage, resealed, message):
    class Faulty(GoldenDriver):
        faults = 1

        def execute(self, job, banks, results):
            super().execute(job, banks, results)
            if self.faults:
                self.faults, words = 0, results.view(np.uint64)[: self.build.result_words]
                damage(words)
                if resealed:
                    words[-1] = words[:-1].sum()

    with golden_engine(device=Faulty) as engine:
        with pytest.raises(CardFault, match=message):
            same_as_cpu(engine, rows_of(VALUES), VALUES[:8], mask=MASK)
        same_as_cpu(engine, rows_of(VALUES), VALUES[:8], mask=MASK)


def miswired(fault):
    """A card that reads HBM correctly, and then computes on a copy that `fault(job, banks)` has changed."""

    class Miswired(GoldenDriver):
        def execute(self, job, banks, results):
            words = results.view(np.uint64)[: self.build.result_words]
            sums = Kernels(self.build.to_json()).checksums(job, banks)
            job, banks = job.copy(), [bank.copy() for bank in banks]
            fault(job, [lane_views(Shape.holding(self.build, 128), bank) for bank in banks])
            super().execute(job, banks, results)
            words[-2 - len(sums) : -2] = sums
            words[-1] = words[:-1].sum()

    return Miswired


def test_a_key_that_is_too_low_is_a_fault():
    def fault(_, lanes):
        lanes[0][1][0, 0, :32] = 0

    with golden_engine(device=miswired(fault)) as engine, pytest.raises(CardFault, match="row 0 that is out"):
        same_as_cpu(engine, rows_of(VALUES), VALUES[:1])


@pytest.mark.parametrize("values", ["int8", "float16"])
def test_a_key_that_is_too_high_is_a_fault(values):
    def fault(_, lanes):
        for part in lanes[0]:
            part[0, 1] = part[0, 0]  # row 3 now reads as row 0

    engine = golden_engine(device=miswired(fault), values=values)
    with engine, pytest.raises(CardFault, match="row 3 that is out of its bound"):
        same_as_cpu(engine, rows_of(VALUES), VALUES[:1])


def test_a_card_that_ignores_the_cursor_cannot_loop_for_ever():
    def forget(job, _):
        job.view(np.int32)[9:11] = 32767, 0

    with golden_engine(device=miswired(forget)) as engine, pytest.raises(CardFault, match="out of order"):
        same_as_cpu(engine, rows_of(VALUES), VALUES[:1], 50)


def test_a_hang_times_out_and_the_rows_are_still_erased():
    release = threading.Event()

    class Hanging(GoldenDriver):
        def execute(self, *_):
            release.wait()

    with golden_engine(device=Hanging, timeout=0.05) as engine:
        driver = engine.devices[0].driver
        for _ in range(2):
            with pytest.raises(EngineError, match=r"within 0\.05 s.*reset"):
                engine.search(rows_of(VALUES), Features(VALUES[:1]), 1, np.inf, None, None)
    release.set()
    assert len(driver.buffers) == 3 + 2, "a hung card's buffers must not be freed under it"
    assert not any(buffer.device[: engine.shape.tile_bytes].any() for buffer in driver.buffers[:3])
    job, shape = driver.buffers[3].device, engine.shape
    assert not job[shape.codes_start : shape.mask_start].any()
    assert job[:4].any(), "a kernel that starts late must still find its job's length"


def test_a_search_after_ctrl_c_gets_its_own_results(monkeypatch):
    def interrupt(_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    rows = rows_of(VALUES)
    with golden_engine() as engine:
        monkeypatch.setattr(HostLaunch, "state", interrupt)
        with pytest.raises(KeyboardInterrupt):
            same_as_cpu(engine, rows, VALUES[:8])
        same_as_cpu(engine, rows, VALUES[100:108])
