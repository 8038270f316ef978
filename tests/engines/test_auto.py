"""Choosing an engine, and sharing work between a card and the CPU. Faults are in card/virtual/."""

import math
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

import facesieve as fs
from facesieve.engines import auto, resolve
from facesieve.engines.auto import AutoEngine
from facesieve.sieve import Rows
from facesieve.standard import Space
from sim.csim.simulator import GoldenDriver, build_named

TINY = replace(build_named("small"), bank_mib=1)
CAPACITY = TINY.capacity(1024)


def draw(count, dim=1024, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dim), np.float32)


def tiny_card():
    return fs.CardEngine.on([GoldenDriver(TINY)])


def check(engine, values, queries, k=5, max_distance=math.inf, mask=None, groups=None):
    """Require the CPU's answer, and return how the engine got it."""
    rows = Rows.of(Space(values.shape[1], values.dtype), fs.Features(values))
    search = rows, fs.Features(queries), k, max_distance, mask, groups
    found, expected = engine.search(*search), fs.CpuEngine().search(*search)
    for part, expected_part in zip(found[:3], expected[:3], strict=True):
        np.testing.assert_array_equal(part, expected_part)
    return found.stats


def test_names_resolve(monkeypatch):
    monkeypatch.delenv("FACESIEVE_XCLBIN", raising=False)
    assert type(resolve("auto")) is type(resolve("cpu")) is fs.CpuEngine
    assert resolve(engine := fs.CpuEngine()) is engine
    with pytest.raises(fs.EngineError, match="FACESIEVE_XCLBIN"):
        resolve("card")
    for wrong in ("gpu", None, fs.CpuEngine, np.ones(2)):
        with pytest.raises(fs.InputError, match="engine must be"):
            resolve(wrong)


def test_with_no_card_auto_imports_nothing_of_it():
    program = """
import sys, facesieve.engines as engines
engines.card_addresses = list
print(type(engines.resolve("auto", "a.xclbin")).__name__)
print([name for name in sys.modules if name.startswith(("facesieve.engines.card", "facesieve.engines.auto"))])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["CpuEngine", "[]"]
    assert "there is no card for a.xclbin" in done.stderr


def test_the_card_alone_answers_what_it_can():
    stats = check(AutoEngine(tiny_card), draw(CAPACITY), draw(3, seed=1))
    assert (stats.engine, stats.fallback) == ("card", None)


def test_the_cpu_searches_the_rows_that_do_not_fit():
    values, engine, random = draw(CAPACITY + 500), AutoEngine(tiny_card), np.random.default_rng(2)
    values[CAPACITY] = values[-1] = values[CAPACITY - 1]  # a tie across the boundary
    queries = values[[0, CAPACITY, CAPACITY + 7]]
    with pytest.warns(RuntimeWarning, match=f"holds {CAPACITY:,} rows"):
        stats = check(engine, values, queries)
    assert stats.engine == "card+cpu"
    assert f"{CAPACITY:,} rows" in stats.fallback
    mask, groups = random.random(len(values)) < 0.5, random.integers(0, 40, len(values), np.int32)
    assert check(engine, values, queries, mask=mask, groups=groups).engine == "card+cpu"
    assert check(engine, values, queries, None, 0.91).engine == "card+cpu"


@pytest.mark.filterwarnings("ignore:the card holds")
def test_the_rest_is_searched_though_python_begins_to_exit(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't register atexit after shutdown")

    monkeypatch.setattr("concurrent.futures.ThreadPoolExecutor", refuse)
    values = draw(CAPACITY + 5)
    assert check(AutoEngine(tiny_card), values, values[-1:]).engine == "card+cpu"


@pytest.mark.filterwarnings("ignore:the card holds")
def test_the_card_and_the_cpu_work_at_the_same_time(monkeypatch):
    engine, meeting = AutoEngine(tiny_card), threading.Barrier(2, timeout=30)
    for owner, name in ((engine._cpu, "search"), (fs.CardEngine, "search_part")):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, method=method: (meeting.wait(), method(*given))[1])
    assert check(engine, draw(CAPACITY + 1), draw(1, seed=1)).engine == "card+cpu"


def test_a_dimension_too_large_for_the_card_goes_to_the_cpu():
    with pytest.warns(RuntimeWarning, match="0 rows of dimension 2048"):
        assert check(AutoEngine(tiny_card), draw(20, 2048), draw(1, 2048)).engine == "cpu"


def test_the_cpu_finishes_a_query_that_needs_many_passes():
    values, engine = draw(1000, 128), AutoEngine(tiny_card)
    values[100:600] = values[100]
    stats = check(engine, values, values[[5, 100, 7]], k=2)
    assert stats.fallback == "1 of 3 queries needed more than 8 passes"
    assert stats.passes <= auto.MAX_PASSES + 3
    stats = check(engine, values, values[:2], k=500)
    assert (stats.engine, "passes" in stats.fallback) == ("cpu", True)


def test_a_card_that_failed_is_tried_again_after_a_growing_pause(monkeypatch):
    now, attempts = [0], []

    def open_card():
        attempts.append(now[0])
        if len(attempts) < 3:
            raise fs.EngineError("busy")
        return tiny_card()

    monkeypatch.setattr(auto, "monotonic", lambda: now[0])
    engine, values = AutoEngine(open_card), draw(30, 128)
    with pytest.warns(RuntimeWarning, match="busy"):
        used = [check(engine, values, values[:1]).engine for now[0] in (0, 59, 60, 179, 180, 181)]
    assert used == ["cpu"] * 4 + ["card"] * 2
    assert attempts == [0, 60, 180]


def test_a_removal_succeeds_when_the_card_cannot_erase(monkeypatch):
    gallery, values = fs.Gallery(128, engine=AutoEngine(tiny_card)), draw(30, 128)
    gallery.add(values)
    assert gallery.search(values[3], 1).stats.engine == "card"

    def fail(*_):
        raise fs.EngineError("a transfer failed")

    monkeypatch.setattr(fs.CardEngine, "forget", fail)
    with pytest.warns(RuntimeWarning, match="a transfer failed"):
        assert gallery.remove(3) == 1
    matches = gallery.search(values[3], 1)
    assert (matches.ids[0, 0] != 3, matches.stats.fallback) == (True, "a transfer failed")
