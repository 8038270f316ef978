import dataclasses

import pytest

from facesieve.engines.card.build import SORTER
from facesieve.errors import EngineError
from sim.csim.simulator import BUILDS, build_named
from sim.model import estimate
from sim.model.boards import Area, board_of
from sim.model.floor_plan import place, sorter_area

pytestmark = pytest.mark.xdist_group("yosys")  # they share one synthesis
FULL = build_named("u280-int8")


def plan_of(build):
    """With the largest sorter of any build."""
    return place(build, {**estimate.kernels(build), SORTER: sorter_area(FULL)})


@pytest.mark.parametrize("name", BUILDS)
def test_every_build_is_within_budget(name):
    assert list(plan_of(build_named(name)).overruns()) == []


def test_the_sorter_keeps_its_entries_in_lut_ram():
    area = sorter_area(FULL)
    assert 100 < area.lut / FULL.depth < 180
    assert 64 < area.ff / FULL.depth < 100  # one token a cell, not an entry for each query
    assert (area.dsp, area.bram) == (0, 1)


def test_the_report_checks_sorter_is_the_size_that_yosys_counts():
    counted = dataclasses.astuple(sorter_area(FULL))
    assert dataclasses.astuple(estimate.sorter(FULL)) == pytest.approx(counted, rel=0.15)


def test_a_crowded_slr_is_named():
    overruns = list(plan_of(dataclasses.replace(FULL, lanes=(14, 8, 8))).overruns())
    assert {overrun.split()[0] for overrun in overruns} == {"SLR0"}
    assert "SLR0 uses 105.2% of its DSPs, and the budget is 75%" in overruns


def test_a_lane_far_from_hbm_crosses_every_boundary_on_the_way():
    before, after = (plan_of(dataclasses.replace(FULL, lanes=(4, 4, lanes))) for lanes in (4, 5))
    assert after.masters == before.masters + 1 == 15
    assert [new - old for new, old in zip(after.wires, before.wires, strict=True)] == [614, 614]


def test_areas_add_and_scale():
    assert Area(1, 2, 3, 4) * 2 + Area(lut=1) == Area(3, 4, 6, 8)


def test_an_unknown_card_says_where_to_add_it():
    with pytest.raises(EngineError, match="xilinx_u50_gen3x16 to BOARDS"):
        board_of(dataclasses.replace(FULL, platform="xilinx_u50_gen3x16"))
