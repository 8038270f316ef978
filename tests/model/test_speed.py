"""The model of speed, against the sorter's RTL under Verilator."""

import numpy as np
import pytest

from facesieve.engines.card.build import Shape
from facesieve.engines.card.model import Pace
from sim.csim.simulator import build_named
from sim.rtl.stalls import play, random_keys

pytestmark = pytest.mark.xdist_group("player")  # they compile into one folder
FULL = build_named("u280-int8")


def pace_of(axes, queries=None, **clocks):
    return Pace.of(Shape.holding(FULL, axes), queries, **clocks)


def test_a_million_compact_rows_pass_the_sorter_at_1_8_billion_a_second():
    pace = pace_of(192)
    scan = play(pace, random_keys(6, 1_000_000))
    assert 1_000_000 / scan.clocks * 250e6 >= 1.8e9
    assert 0 < scan.lost < scan.refusals, "the lanes' FIFOs hide some of the stalls"


def test_six_queries_scan_the_standards_shortest_rows_as_fast_as_one():
    alone, six = (play(pace_of(128, queries), random_keys(queries, 200_000)) for queries in (1, 6))
    assert six.clocks - six.lost == alone.clocks - alone.lost
    assert six.lost < 0.4 * six.clocks


@pytest.mark.parametrize(
    ("rows", "pace"),
    [
        (5_000, pace_of(192)),
        (100_000, pace_of(64)),
        (100_000, pace_of(192)),
        (50_000, pace_of(1024, 1)),
        (50_000, pace_of(448, hbm_mhz=300)),
    ],
)
def test_the_formula_follows_the_rtl(rows, pace):
    assert pace.scan_clocks(rows) == pytest.approx(
        play(pace, random_keys(pace.queries, rows)).clocks, rel=0.1
    )


def test_each_clock_matters_only_while_it_sets_the_pace():
    full_rate = pace_of(192).rows_per_second
    assert pace_of(192, kernel_mhz=210).rows_per_second == pytest.approx(full_rate)
    assert pace_of(192, kernel_mhz=150).rows_per_second < 0.75 * full_rate
    assert pace_of(192, hbm_mhz=360).rows_per_second == pytest.approx(0.8 * full_rate)
    assert pace_of(192, kernel_mhz=150, hbm_mhz=360).rows_per_second < 0.75 * full_rate


def test_rows_that_all_tie_cost_about_a_clock_a_key():
    keys = np.zeros((6, 10_000), np.int32)
    assert keys.size * 0.99 < play(pace_of(192), keys).clocks < keys.size * 1.1
