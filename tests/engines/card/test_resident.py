"""What is sent to HBM, and what is left there."""

import gc
import signal
from concurrent.futures import ThreadPoolExecutor
from signal import SIGINT

import numpy as np
import pytest

from facesieve import EngineError, Features
from facesieve.sieve import Axes, Rows, Segment
from facesieve.standard import Space
from sim.csim.simulator import GoldenDriver
from tests.engines.card.helpers import golden_engine, same_as_cpu

SPACE = Space(128, "int8")
PLAIN = Axes.plain(SPACE)
VALUES = np.random.default_rng(0).integers(-127, 128, (3000, 128)).astype(np.int8)
VALUES[:, 0] = 127  # so that each row's codes are its values
QUERIES = VALUES[:2].astype(np.float32)


def segment(values, capacity=None):
    made = Segment.in_memory(SPACE, PLAIN, capacity or len(values))
    made.write(0, Features(values))
    return made


def snapshot(*segments, count=None):
    lengths = [np.count_nonzero(each.scale) for each in segments]
    return Rows(SPACE, PLAIN, segments, [*lengths[:-1], count or lengths[-1]])


def events(engine):
    """Everything that the devices were asked to do since the last call."""
    found = [event for device in engine.devices for event in device.driver.events]
    for device in engine.devices:
        device.driver.events.clear()
    return found


def buffers(engine):
    return [buffer for device in engine.devices for buffer in device.driver.buffers]


def held(memory):
    """Which of VALUES can be read from these buffers, on the card or on the host."""
    image = b"".join(buffer.device.tobytes() + buffer.host.tobytes() for buffer in memory)
    return [n for n in range(300) if VALUES[n, :32].tobytes() in image]


def test_a_search_allocates_nothing_and_syncs_one_buffer_each_way():
    rows, mask = snapshot(segment(VALUES)), np.arange(3000) % 2 == 0
    with golden_engine(depth=64) as engine:
        engine.load(rows)
        events(engine)
        for each in (None, mask):
            same_as_cpu(engine, rows, QUERIES, mask=each)
            build = engine.build
            expected = [("to_device", build.job_bank), ("start", 0), ("from_device", build.result_bank)]
            assert [event[:2] for event in events(engine)] == expected


def test_the_next_pass_is_queued_before_the_last_is_read_and_a_mask_is_sent_once_a_slot():
    rows = snapshot(segment(VALUES))
    with golden_engine(depth=64) as engine:
        engine.load(rows)
        events(engine)
        same_as_cpu(engine, rows, VALUES[:8], mask=np.ones(3000, bool))
        seen = events(engine)
    assert "".join(what[0] for what, _, _ in seen) == "tstsftsftsff"
    sizes = [size for what, _, size in seen if what == "to_device"]
    assert sizes[0] == sizes[1] > sizes[2] == sizes[3]


@pytest.mark.parametrize("cards", [1, 2])
def test_rows_spread_evenly_and_only_changes_are_sent(cards):
    first, second = segment(VALUES[:1000]), segment(VALUES[1000:1110], capacity=500)
    with golden_engine(cards) as engine:
        engine.load(snapshot(first, second, count=1))
        tile, lanes = engine.shape.tile_bytes, range(engine.build.lane_count)
        assert (
            len({size for what, bank, size in events(engine) if what == "to_device" and bank in lanes}) == 1
        )

        engine.load(snapshot(first, second, count=2))
        assert [size for _, _, size in events(engine)] == [tile]
        engine.load(rows := snapshot(first, second))
        sent = events(engine)
        assert {what for what, _, _ in sent} == {"to_device"}
        assert sum(size for _, _, size in sent) <= (108 // 8 + 2 * len(sent)) * tile

        engine.forget(rows, np.array([1100]))
        assert [size for _, _, size in events(engine)] == [tile]
        same_as_cpu(engine, rows, VALUES[1099:1101], mask=np.arange(1110) != 1100)
        events(engine)
        same_as_cpu(engine, snapshot(first), VALUES[1099:1101], 1)  # an older snapshot needs no upload
        assert all(bank >= engine.build.job_bank for what, bank, _ in events(engine) if what != "start")


def test_any_sequence_of_snapshots_is_searched_exactly_and_sent_once():
    random = np.random.default_rng(0)
    segments = [segment(VALUES[start : start + 40]) for start in range(0, 160, 40)]
    with golden_engine(cards=2, depth=64) as engine:
        for _ in range(40):
            chosen = [each for each in segments if random.random() < 0.8] or segments
            lengths = random.choice([0, 17, 40, 40, 40], len(chosen)).tolist()
            rows = Rows(SPACE, PLAIN, chosen, lengths)
            same_as_cpu(engine, rows, VALUES[:160:80], None, 0.95)
            events(engine)
            engine.load(rows)
            assert events(engine) == []


def test_a_growing_gallery_is_sent_a_bounded_number_of_times():
    whole = segment(VALUES)
    with golden_engine() as engine:
        for count in range(100, 3001, 100):
            engine.load(snapshot(whole, count=count))
        assert sum(size for what, _, size in events(engine) if what == "to_device") < 5 * 3000 * 136
        same_as_cpu(engine, snapshot(whole), VALUES[::500])
        assert len(buffers(engine)) == 3 + 4


@pytest.mark.parametrize("cards", [1, 2])
def test_a_removed_row_leaves_no_copy(cards):
    rows, removed = snapshot(segment(VALUES[:300])), np.array([299, 0, 7, 150, 151])
    with golden_engine(cards) as engine:
        same_as_cpu(engine, rows, VALUES[removed].astype(np.float32))  # as a search for duplicates would
        engine.forget(rows, removed)
        assert held(buffers(engine)) == sorted(set(range(300)) - set(removed))


@pytest.mark.parametrize("broken", [0, 1])
def test_one_cards_fault_leaves_nothing_on_the_other_or_on_the_host(broken):
    def fail(*_):
        raise EngineError("a transfer failed")

    engine = golden_engine(cards=2)
    same_as_cpu(engine, snapshot(segment(VALUES[:300])), QUERIES)
    memory = [list(device.driver.buffers) for device in engine.devices]
    for buffer in memory[broken]:
        buffer.to_device = fail
    with pytest.raises(EngineError, match="a transfer failed"):
        engine.close()
    for buffer in memory[broken]:
        buffer.device[:] = 0  # only a reset can erase that card
    assert held(memory[0] + memory[1]) == []


@pytest.mark.parametrize("erasure", ["close", "forget"])
def test_ctrl_c_waits_until_every_lane_is_erased(erasure):
    rows = snapshot(segment(VALUES[:300]))
    with golden_engine() as engine:
        engine.load(rows)
        memory = buffers(engine)
        for lane in memory[:3]:
            lane.to_device = lambda *span, send=lane.to_device: (signal.raise_signal(SIGINT), send(*span))
        previous = signal.signal(SIGINT, signal.default_int_handler)  # a background job starts with none
        with pytest.raises(KeyboardInterrupt):
            engine.close() if erasure == "close" else engine.forget(rows, np.arange(300))
        signal.signal(SIGINT, previous)
        for lane in memory[:3]:
            del lane.to_device
        assert held(memory) == []


def test_rows_of_a_replaced_segment_leave_no_copy():
    kept = segment(VALUES[:100])
    with golden_engine() as engine:
        engine.load(snapshot(kept, segment(VALUES[100:300])))
        compacted = snapshot(kept, segment(VALUES[200:250]))
        engine.forget(compacted, np.array([100]))  # VALUES[200], which the card has as row 200
        assert held(buffers(engine)) == list(range(100))
        same_as_cpu(engine, compacted, VALUES[240:242], mask=np.arange(150) != 100)

        engine.load(snapshot(segment(VALUES[290:300])))
        assert held(buffers(engine)[:3]) == list(range(290, 300))


def test_codes_along_old_axes_do_not_outlive_a_removal():
    rows = snapshot(whole := segment(VALUES[:300]))
    refitted = Rows(SPACE, Axes(PLAIN.centre + 0.01, PLAIN.basis), [whole], [300])
    with golden_engine() as engine:
        engine.load(rows)
        engine.forget(refitted, np.array([7]))
        assert not any(lane.device[: 13 * engine.shape.tile_bytes].any() for lane in buffers(engine)[:3])
        hits = engine.search(refitted, Features(QUERIES), 1, np.inf, np.arange(300) != 7, None)
        assert hits.rows.tolist() == [0, 1]
        assert held(buffers(engine)[:3]) == [], "the rows are now measured from another centre"


def test_a_row_that_is_erased_during_a_search_is_no_fault_of_the_cards():
    space = Space(128, "int8", "euclidean")
    rows = Rows.of(space, Features(VALUES[:300]))
    with golden_engine() as engine:
        engine.load(rows)
        rows.segments[0].erase(np.array([0]))
        hits = engine.search(rows, Features(QUERIES), 5, np.inf, None, None)
    assert hits.counts.tolist() == [5, 5]


@pytest.mark.parametrize("ending", ["close", "drop", "grow"])
def test_freed_memory_holds_no_rows_or_queries(ending):
    engine, whole = golden_engine(), segment(VALUES)
    same_as_cpu(engine, snapshot(whole, count=300), QUERIES)
    memory, driver = buffers(engine), engine.devices[0].driver
    assert len(held(memory[:3])) == 300
    assert held(memory[3:]) == [0]  # the second query's codes carry the first one's borrows
    if ending == "grow":
        engine.load(snapshot(whole))
    elif ending == "close":
        engine.close()
    else:
        del engine
        gc.collect()
    assert not set(memory) & set(driver.buffers)
    assert held(memory) == []


def test_a_failed_allocation_leaks_nothing():
    rows = snapshot(segment(VALUES[:50]))
    with golden_engine(cards=2, bank_mib=1) as engine:
        other = engine.devices[1].allocate(2, 1 << 20)
        with pytest.raises(EngineError, match="full"):
            engine.load(rows)
        assert buffers(engine) == [other.memory.region]
        other.free()
        same_as_cpu(engine, rows, QUERIES)


def test_an_interrupted_upload_is_made_good():
    class Interrupted(GoldenDriver):
        def allocate(self, bank, size):
            memory = super().allocate(bank, size)
            if bank == 1:
                region = memory.region
                region.to_device = lambda *_: (vars(region).pop("to_device"), interrupt())
            return memory

    def interrupt():
        raise KeyboardInterrupt

    rows = snapshot(segment(VALUES[:300]))
    with golden_engine(device=Interrupted) as engine:
        with pytest.raises(KeyboardInterrupt):
            engine.load(rows)
        same_as_cpu(engine, rows, VALUES[:6])


@pytest.mark.parametrize("accepted", [0, 5, 1000])
def test_an_upload_in_pieces_is_whole_though_python_begins_to_exit(accepted, monkeypatch):
    def submit(*arguments):
        if next(left, None) is None:
            raise RuntimeError("cannot schedule new futures after interpreter shutdown")
        return real(*arguments)

    real, left, rows = ThreadPoolExecutor.submit, iter(range(accepted)), snapshot(segment(VALUES))
    with golden_engine(cards=2) as engine:
        with monkeypatch.context() as patch:
            patch.setattr("facesieve.engines.card.resident._PIECE_BYTES", 37 * 8 * 128)  # pieces share tiles
            patch.setattr(ThreadPoolExecutor, "submit", submit)
            engine.load(rows)
        assert held(buffers(engine)) == list(range(300))
        same_as_cpu(engine, rows, VALUES[::500])
