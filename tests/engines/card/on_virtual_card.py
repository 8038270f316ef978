"""Tests for a machine with two virtual cards. test_virtual_card.py runs them there, with each driver."""

import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import facesieve as fs
from facesieve.engines.auto import AutoEngine
from facesieve.engines.card.xclbin import Bitstream
from sim.virtual_card.machine import BUILT, Panel
from sim.virtual_card.xclbin import package, sections, shell
from tests.engines.card.test_equality import *  # noqa: F403 (the engine's own tests, on this file's `engine`)

DRIVER = os.environ["TEST_DRIVER"]
XCLBIN = os.environ["FACESIEVE_XCLBIN"]
FULL_XCLBIN = BUILT / "u280-int8/virtual/facesieve.xclbin"
open_card = partial(fs.CardEngine, XCLBIN, devices=[0], driver=DRIVER)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored


@pytest.fixture(autouse=True)
def panel():
    yield Panel(0)
    for card in (0, 1):
        Panel(card).inject("none")
    deadline = time.monotonic() + 20
    while True:  # a pass that was held now ends
        try:
            return open_card(devices=[0, 1]).close()
        except fs.EngineError:
            assert time.monotonic() < deadline, "the test left a card unusable"
            time.sleep(0.01)


@pytest.fixture
def engine():
    with open_card() as engine:
        yield engine


def features(count, dim=128, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, (count, dim), np.int8)


class Twins:
    """The same gallery on an engine and on the CPU."""

    def __init__(self, engine, count=2000, dim=128):
        self.tested, self.expected = fs.Gallery(dim, engine=engine), fs.Gallery(dim, engine="cpu")
        self.queries = features(5, dim, seed=1)
        self.add(features(count, dim, seed=2))

    def add(self, rows):
        self.expected.add(rows)
        return self.tested.add(rows)

    def remove(self, ids):
        assert self.tested.remove(ids) == self.expected.remove(ids) > 0

    def check(self, queries=None, k=10):
        """Search both, require the same bits, and return how the engine did it."""
        queries = self.queries if queries is None else queries
        found, expected = self.tested.search(queries, k), self.expected.search(queries, k)
        np.testing.assert_array_equal(found.ids, expected.ids)
        np.testing.assert_array_equal(found.distances, expected.distances)
        return found.stats


def change(panel, action):
    """What `action` adds to the card's counters."""
    before = panel.counters()
    action()
    return {name: count - before[name] for name, count in panel.counters().items()}


def python(code, xclbin=XCLBIN, first="", **options):
    """Start another process on this machine, with `engine` on the first card."""
    opened = f"import facesieve as fs; engine = fs.CardEngine({str(xclbin)!r}, [0], {DRIVER!r})\n"
    return subprocess.Popen([sys.executable, "-c", first + opened + code], text=True, **options)


def wait_for_hang(panel):
    deadline = time.monotonic() + 60
    while not panel.counters()["hung"]:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_the_driver_is_the_real_library(engine):
    if DRIVER == "pynq":
        assert (sys.modules["pynq"].__version__, np.__version__[:4]) == ("3.0.1", "1.26")
    else:
        assert sys.modules["pyxrt"].__file__.endswith(".so")
    assert "libxrt_core.so" in Path("/proc/self/maps").read_text()


def test_only_a_sync_moves_data(engine):
    buffer = engine.devices[0].allocate(0, 8192)
    buffer.host[:] = 7
    buffer.to_device(4096, 4100)
    buffer.from_device(4095, 4101)
    assert buffer.host[4094:4102].tolist() == [7, 0xA5, 7, 7, 7, 7, 0xA5, 7]


def test_a_view_outlives_its_buffer(engine):
    buffer = engine.devices[0].allocate(0, 64 << 20)  # large enough to be unmapped when freed
    view = buffer.host[-8:]
    buffer.free()
    view[:] = 1
    assert view.sum() == 8


def test_a_view_outlives_its_card():
    views = []
    for n in range(30):  # if a view let its handle close, another would soon be given that address
        with open_card(devices=[n % 2]) as engine:
            views.append(engine.devices[0].allocate(0, 4096).host)
    assert python("", FULL_XCLBIN).wait() == 0  # yet they do not hold the card
    views.clear()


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


def churn(twins):
    """Check after adds and removals, and from several threads."""
    assert twins.check().engine == "card"
    added = twins.add(twins.queries)
    twins.remove([added[0], *twins.expected.search(twins.queries[1], 3).ids[0, 1:]])
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(twins.check, np.array_split(twins.queries, 3)))


def test_a_gallery_larger_than_one_bank(panel):
    with fs.CardEngine(FULL_XCLBIN, [0], DRIVER) as engine:
        twins = Twins(engine, 1, dim=1024)
        for seed in range(10, 18):
            twins.add(features(33_000, 1024, seed))
        assert change(panel, lambda: churn(twins))["bytes_to_device"] > 256 << 20


def test_a_gallery_on_two_cards():
    with open_card(devices=None) as engine:
        twins, second = Twins(engine, 5001), Panel(1)
        assert 0.5 < change(second, lambda: churn(twins))["bytes_to_device"] / (5001 * 128) < 0.7
        twins.check(k=100)


def test_threads_search_while_another_adds_and_removes():
    with open_card(devices=None) as engine:
        gallery, stable, stop = fs.Gallery(128, engine=engine), features(1500), threading.Event()
        gallery.add(stable)

        def search(row):
            while not stop.is_set():
                assert gallery.search(stable[row : row + 3], 1).ids[:, 0].tolist() == [row, row + 1, row + 2]

        with ThreadPoolExecutor(3) as threads:
            searches = [threads.submit(search, row) for row in (0, 700, 1400)]
            try:
                for seed in range(1, 9):  # enough rows to outgrow the buffers
                    rows = features(500, seed=seed)
                    ids = gallery.add(rows)
                    gallery.remove(ids[::2])
                    assert gallery.search(rows[1], 1).ids[0, 0] == ids[1]
                    assert ids[0] not in gallery.search(rows[0], 3).ids
            finally:
                stop.set()
        for done in searches:
            done.result()


def test_two_galleries_share_a_card_from_two_threads(engine):
    with ThreadPoolExecutor(2) as threads, threads.submit(open_card).result() as other:
        pair = Twins(engine, 900), Twins(other, 300, dim=256)
        assert all(threads.map(lambda twins: [twins.check() for _ in range(10)], pair))


def test_the_gil_is_free_while_the_card_works(engine, panel):
    twins = Twins(engine)
    panel.inject("hang")
    with ThreadPoolExecutor(1) as threads:
        search = threads.submit(twins.check)
        wait_for_hang(panel)  # this thread runs, with the search inside a pass
        assert not search.done()
        panel.inject("none")
        assert search.result().engine == "card"


FAULTS = {
    "hang": "did not finish a pass within 0.3 s.*reset",
    "failed_run": "a kernel failed.*reset",
    "corrupt_results": "card fault.*reset",
    "corrupt_rows": r"card fault.*damaged data in HBM\[0\]\..*reset",
    "full_bank": "has no room.*add a card",
    "failed_dma": "a transfer failed.*reset",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_an_error_that_says_what_to_do(fault, panel):
    with open_card(timeout=0.3 if fault == "hang" else None) as engine:
        twins = Twins(engine)
        panel.inject(fault)
        with pytest.raises(fs.EngineError, match=FAULTS[fault]):
            twins.check(twins.queries[:2])
        if fault != "hang":
            panel.inject("none")
            assert twins.check().engine == "card"


@pytest.mark.parametrize("fault", FAULTS)
def test_auto_answers_a_fault_on_the_cpu(fault, panel):
    twins = Twins(AutoEngine(partial(open_card, timeout=0.3 if fault == "hang" else None)))
    panel.inject(fault)
    with pytest.warns(RuntimeWarning, match=FAULTS[fault]) as warned:
        first, second = twins.check(), twins.check()
    said = [str(each.message) for each in warned if each.category is RuntimeWarning]
    assert said[-1] == f"searching on the CPU: {first.fallback}"
    assert [text[:29] for text in said[:-1]] == ["the gallery may remain in HBM"] * (fault == "failed_dma")
    assert first.engine == second.engine == "cpu"
    assert first.fallback == second.fallback


def test_a_failed_transfers_error_keeps_no_buffer(panel):
    engine = open_card()
    Twins(engine).check()
    memories = [weakref.ref(lane.buffer.memory) for lane in engine._cards[0].lanes]
    panel.inject("failed_dma")
    with pytest.raises(fs.EngineError) as failure:
        engine.close()
    assert "a transfer failed" in str(failure.value)
    assert not any(memory() for memory in memories)


def lose_a_lane(panel, _):
    panel.hbm(1)[: 1 << 16] = 0


def lose_the_best_row(panel, _):
    panel.hbm(1)[64:192] = 0


def restore_an_old_lane(panel, old):
    panel.hbm(1)[: len(old)] = old


def lose_every_lane(panel, _):
    for bank in range(3):
        panel.hbm(bank)[: 1 << 16] = 0


@pytest.mark.parametrize("damage", [lose_a_lane, lose_the_best_row, restore_an_old_lane, lose_every_lane])
def test_damage_that_would_hide_the_best_row_is_a_fault(damage, engine, panel):
    twins = Twins(engine, 1000)
    twins.check()
    old = panel.hbm(1)[: 1 << 16].copy()
    twins.add(twins.queries[:1])  # row 1000, which like row 1 is in lane 1
    queries = np.vstack([twins.queries[0], features(1000, seed=2)[1]])
    twins.check(queries, k=1)
    damage(panel, old)
    banks = r"HBM\[0\], HBM\[1\], HBM\[2\]" if damage is lose_every_lane else r"HBM\[1\]"
    with pytest.raises(fs.EngineError, match=rf"damaged data in {banks}\."):
        twins.check(queries, k=1)
    twins.check(queries, k=1)


@pytest.fixture
def small_banks(tmp_path):
    """A bitstream whose banks are quick to erase. It cannot run a pass, and no shell may parse its name."""
    build, path = replace(Bitstream.read(XCLBIN).build, bank_mib=1), tmp_path / "a $(b); 'c.xclbin"
    path.write_bytes(package(sections(build, (BUILT / "small/libcard.so").read_bytes()), shell(build)))
    return path


LOAD = """
import atexit, os, numpy as np
from facesieve.sieve import Rows
from facesieve.standard import Space
engine.load(Rows.of(Space(128, "int8"), fs.Features(np.full((99, 128), 127, np.int8))))
if not os.fork():
    atexit._run_exitfuncs()  # a child that leaves must not dismiss the guard
    os._exit(0)
os.wait()
print(flush=True)
input()
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, None])
def test_a_process_leaves_no_rows_however_it_ends(ending, small_banks, panel):
    def has_rows():
        return [b"\x7f" * 128 in panel.hbm(bank)[: 1 << 20].tobytes() for bank in range(3)]

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with python(LOAD, small_banks, start_new_session=True, **pipes) as program:
        program.stdout.readline()
        assert has_rows() == [True] * 3
        if ending:
            os.killpg(program.pid, ending)
        # The guard shares the standard error, so this waits for it too.
        allocations = change(panel, lambda: program.communicate("\n", timeout=60))["allocations"]
    assert has_rows() == [False] * 3
    assert allocations == (5 if ending else 0)
    if ending:  # the virtual card fills a new buffer with junk, so the rows would go even with no erasure
        assert not any(panel.hbm(bank)[: 1 << 20].any() for bank in range(5))


def test_the_guard_finds_a_driver_that_only_sys_path_has(small_banks):
    first = "import os; del os.environ['PYTHONPATH']\n"
    assert (
        "not erased" not in python("os._exit(0)", small_banks, first, stderr=subprocess.PIPE).communicate()[1]
    )


def test_a_card_that_another_process_has_taken_is_not_erased(engine, small_banks):
    twins = Twins(engine)
    twins.check()
    code = "from facesieve.engines.card import erase; erase.main()"
    for xclbin in (XCLBIN, small_banks):
        command = [sys.executable, "-c", code, f"--driver={DRIVER}", "--wait=0", xclbin, "0"]
        assert "Another process holds it" in subprocess.run(command, capture_output=True, text=True).stderr
    twins.check()


def test_a_card_that_cannot_be_erased_is_reported(small_banks, panel):
    panel.inject("failed_dma")
    said = python("import os; os._exit(0)", small_banks, stderr=subprocess.PIPE).communicate()[1]
    assert "card 0 is not erased, so features may remain in its HBM: card 0: a transfer failed" in said


def test_a_hung_card_is_refused_here_and_in_other_processes(panel):
    with open_card(timeout=0.1) as engine:
        panel.inject("hang")
        with pytest.raises(fs.EngineError, match="did not finish"):
            Twins(engine).check()
    with pytest.raises(fs.EngineError, match=r"still not finished.*reset"):
        open_card()
    assert "A kernel has hung on it" in python("", stderr=subprocess.PIPE).communicate()[1]
    with pytest.warns(RuntimeWarning, match="without one card"), open_card(devices=None) as engine:
        assert Twins(engine).check().engine == "card"


def test_a_card_that_another_process_holds():
    with python("print(flush=True); input()", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        for xclbin in (XCLBIN, FULL_XCLBIN):  # the same bitstream is refused later than another
            with pytest.raises(fs.EngineError, match="Another process holds it"):
                fs.CardEngine(xclbin, [0], DRIVER)
        with pytest.warns(RuntimeWarning, match="Another process holds it"):
            assert "Another process" in Twins(AutoEngine(open_card)).check().fallback
        holder.communicate("\n")
    assert holder.returncode == 0


def test_closing_frees_the_card_for_another_process():
    with open_card() as engine:
        twins = Twins(engine)
        twins.check()
    assert python("").wait() == 0


def test_a_wrong_bitstream(tmp_path):
    build, path = Bitstream.read(XCLBIN).build, tmp_path / "wrong.xclbin"
    contents = sections(build, (BUILT / "small/libcard.so").read_bytes())
    for platform, message in [
        ("xilinx_u55c_gen3x16_xdma_3_202210_1", "is for a u55c and the card is a virtual-u280"),
        (shell(build) + "0", "shell is not the one"),
    ]:
        path.write_bytes(package(contents, platform))
        with pytest.raises(fs.EngineError, match=message):
            fs.CardEngine(path, [0], DRIVER)
        with pytest.warns(RuntimeWarning, match=message):
            assert message in Twins(AutoEngine(partial(fs.CardEngine, path, [0], DRIVER))).check().fallback


def test_logic_that_is_not_what_its_bitstream_describes(tmp_path):
    build, path = replace(Bitstream.read(XCLBIN).build, name="other"), tmp_path / "other.xclbin"
    path.write_bytes(package(sections(build, (BUILT / "small/libcard.so").read_bytes()), shell(build)))
    with fs.CardEngine(path, [0], DRIVER) as engine:
        with pytest.raises(fs.EngineError, match="card fault"):
            Twins(engine).check()
        with pytest.raises(fs.EngineError, match="another bitstream"):
            open_card()


@pytest.mark.parametrize(
    ("devices", "error"), [([2], fs.EngineError), ([0, 0], fs.InputError), ("0", fs.InputError)]
)
def test_devices_that_are_not_there(devices, error):
    with pytest.raises(error, match="card"):
        open_card(devices=devices)


def test_ctrl_c_in_mid_pass_leaves_the_engine_usable(engine, panel):
    twins = Twins(engine)
    panel.inject("hang")
    with ThreadPoolExecutor(1) as threads:
        threads.submit(lambda: (wait_for_hang(panel), os.kill(os.getpid(), signal.SIGINT)))
        with pytest.raises(KeyboardInterrupt):
            twins.check()
    panel.inject("none")
    assert twins.check(features(5, seed=9)).engine == "card"


def test_ctrl_c_between_two_kernels_starts(monkeypatch):
    with open_card(timeout=5) as engine:
        twins, launch = Twins(engine), sys.modules[f"facesieve.engines.card.{DRIVER}"]
        launch = getattr(launch, f"{DRIVER.title()}Launch")
        start = launch.start
        with monkeypatch.context() as patch:
            patch.setattr(launch, "start", lambda self: (start(self), signal.raise_signal(signal.SIGINT)))
            with pytest.raises(KeyboardInterrupt):
                twins.check()
        assert twins.check().engine == "card"


def test_ctrl_c_ends_a_program_whose_pass_never_would(panel):
    panel.inject("hang")
    code = "g = fs.Gallery(128, 'int8', engine=engine); g.add([[1] * 128]); g.search([1] * 128)"
    with python(code, stderr=subprocess.PIPE) as program:
        try:
            wait_for_hang(panel)
            program.send_signal(signal.SIGINT)
            assert program.communicate(timeout=20)[1].endswith("KeyboardInterrupt\n")
        finally:
            program.kill()
    assert program.returncode == -signal.SIGINT


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on(engine):
    twins = Twins(engine, 2001)
    twins.check()
    if not (child := os.fork()):
        try:
            twins.check()
        except fs.EngineError as error:
            engine.close()  # which would erase the rows, if the child could reach them
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    twins.add(features(1, seed=3))  # sends a tile again, from the memory that the child was given
    twins.check(features(2001, seed=2)[1995:])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_open_its_parents_card_again(engine):
    if not (child := os.fork()):
        try:
            open_card().devices[0].check()
        except fs.EngineError as error:
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
