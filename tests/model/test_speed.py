import dataclasses

import numpy as np
import pytest

from facesieve.engines.card.model import pass_seconds, round_clocks, rows_per_second
from sim.csim.simulator import build_named
from sim.rtl.stalls import play, random_keys

pytestmark = pytest.mark.xdist_group("player")  # they compile into one folder
FULL = build_named("u280-int8")


def test_the_full_build_scans_700_million_rows_a_second():
    assert (FULL.queries, FULL.clock_mhz) == (6, 250)
    assert rows_per_second(FULL, 512) == pytest.approx(29 * 13.1e9 / 528)
    assert rows_per_second(FULL, 512) >= 0.7e9


def test_the_slowest_stage_sets_the_pace():
    assert round_clocks(FULL, 128) == 6  # a key a clock
    assert round_clocks(FULL, 128, queries=1) == pytest.approx(144 / 13.1 / 4)  # HBM
    assert round_clocks(dataclasses.replace(FULL, clock_mhz=150), 512) == 8.25  # a word a clock


def test_a_million_random_rows_cause_under_two_percent_of_stalls():
    assert 0 < play(FULL, random_keys(6, 1_000_000), 512).stalled < 0.02


@pytest.mark.parametrize(("rows", "dim", "queries"), [(20_000, 512, 6), (100_000, 128, 6), (50_000, 1024, 1)])
def test_the_formula_follows_the_rtl(rows, dim, queries):
    scanning = pass_seconds(FULL, rows, dim, queries) - pass_seconds(FULL, 0, dim, queries)
    clocks = play(FULL, random_keys(queries, rows), dim).clocks
    assert scanning * 250e6 == pytest.approx(clocks, rel=0.1)


def test_the_worst_order_costs_about_a_clock_a_key():
    keys = np.sort(random_keys(6, 10_000))
    assert keys.size * 0.99 < play(FULL, keys, 512).clocks < keys.size * 1.1
