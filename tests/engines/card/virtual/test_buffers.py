"""What moves between the host and HBM, and how long memory lives."""

import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import facesieve as fs
from facesieve.engines.card.device import Buffer
from tests.engines.card.virtual.helpers import Twins, change


def test_the_driver_is_the_real_library(engine, driver):
    if driver == "pynq":
        assert (sys.modules["pynq"].__version__, np.__version__[:4]) == ("3.0.1", "1.26")
    else:
        assert sys.modules["pyxrt"].__file__.endswith(".so")
    assert "libxrt_core.so" in Path("/proc/self/maps").read_text()


def test_a_new_buffer_has_nothing_from_the_heap(engine):
    for _ in range(3):
        buffer = engine.devices[0].allocate(0, 20_000)
        assert not buffer.host.any()
        buffer.host[:] = 7
        buffer.free()


def test_only_a_sync_moves_data(engine):
    buffer = engine.devices[0].allocate(0, 8192)
    for value, start, stop in ((1, 0, 8192), (7, 4096, 4100)):
        buffer.host[:] = value
        buffer.to_device(start, stop)
    buffer.from_device(4095, 4101)
    assert buffer.host[4094:4102].tolist() == [7, 1, 7, 7, 7, 7, 1, 7]


@pytest.mark.parametrize(("sync", "start", "stop"), [("from_device", 0, 65), ("to_device", 64, 100)])
def test_a_word_that_was_never_written_cannot_be_read_or_partly_written(sync, start, stop, engine):
    buffer = engine.devices[0].allocate(0, 4096)
    buffer.to_device(0, 64)
    buffer.from_device(0, 64)
    with pytest.raises(fs.EngineError, match="a transfer failed"):
        getattr(buffer, sync)(start, stop)


@pytest.mark.parametrize("unsent", ["lane", "job"])
def test_a_pass_cannot_read_a_word_that_was_never_written(unsent, engine, monkeypatch, capfd):
    def all_but_a_word(buffer, start, stop):
        send(buffer, start, stop - 64 * (buffer is allocated.get(bank)))

    def allocate(bank, size):
        made = type(device).allocate(device, bank, size)
        allocated.setdefault(bank, made)
        return made

    device, send, allocated = engine.devices[0], Buffer.to_device, {}
    bank = engine.build.job_bank if unsent == "job" else 1
    with monkeypatch.context() as patch:
        patch.setattr(device, "allocate", allocate)
        patch.setattr(Buffer, "to_device", all_but_a_word)
        with pytest.raises(fs.EngineError, match="a kernel failed"):
            Twins(engine).check()
    assert "is read, but was never written" in capfd.readouterr().err


def test_a_view_outlives_its_buffer(engine):
    buffer = engine.devices[0].allocate(0, 64 << 20)  # large enough to be unmapped when freed
    view = buffer.host[-8:]
    buffer.free()
    view[:] = 1
    assert view.sum() == 8


def test_a_view_outlives_its_card_which_opens_again_once_it_has_gone(open_card):
    with open_card() as engine:
        view = engine.devices[0].allocate(0, 4096).host
    for _ in range(10):  # if the view let its handle close, one of these would be given that address
        open_card(devices=[1]).close()
    with pytest.raises(fs.EngineError, match="A buffer on it is still allocated"):
        open_card()
    garbage = [view]
    garbage.append(garbage)
    del view, garbage
    open_card().close()


def test_a_search_allocates_nothing_and_syncs_once_each_way(engine, panel):
    twins = Twins(engine)
    twins.check()
    work = change(panel, lambda: twins.check(twins.queries[:2], k=1))
    assert [work[n] for n in ("passes", "allocations", "syncs_to_device", "syncs_from_device")] == [
        1,
        0,
        1,
        1,
    ]


def test_an_add_or_a_removal_sends_only_what_changed(engine, panel):
    twins = Twins(engine, 20_000)
    assert change(panel, twins.check)["bytes_to_device"] > 20_000 * 128
    for edit in (lambda: twins.add(twins.queries), lambda: twins.remove([7, 20_001])):
        work = change(panel, lambda edit=edit: (edit(), twins.check(twins.queries[:2], k=3)))
        assert work["allocations"] == 0
        assert work["bytes_to_device"] < 10_000


def test_a_failed_transfers_error_keeps_no_buffer(panel, open_card):
    engine = open_card()
    Twins(engine).check()
    memories = [weakref.ref(lane.buffer.memory) for lane in engine._cards[0].lanes]
    panel.inject("failed_dma")
    with pytest.raises(fs.EngineError) as failure:
        engine.close()
    assert "a transfer failed" in str(failure.value)
    assert not any(memory() for memory in memories)
