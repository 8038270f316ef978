import dataclasses

import pytest

from facesieve.engines.card.boards import BOARDS
from facesieve.engines.card.build import SORTER
from sim.csim.simulator import BUILDS, build_named
from sim.model import estimate
from sim.model.boards import PLATFORM_WIRES, Area
from sim.model.floor_plan import place, sorter_area

pytestmark = pytest.mark.xdist_group("yosys")  # they share one synthesis
FULL = build_named("u280-int8")


def plan_of(build):
    """With the largest sorter of any build."""
    return place(build, {**estimate.kernels(build), SORTER: sorter_area(FULL)})


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("name", BUILDS)
def test_every_build_is_within_budget_on_every_board(name, board):
    assert list(plan_of(build_named(name, board)).overruns()) == []


def test_the_default_build_has_room_for_lanes_half_as_large_again(monkeypatch):
    def larger(build, lane=estimate.lane):
        return {part: dataclasses.replace(area, lut=1.5 * area.lut) for part, area in lane(build).items()}

    monkeypatch.setattr(estimate, "lane", larger)
    assert list(plan_of(build_named("u280-int8-24")).overruns()) == []
    assert list(plan_of(FULL).overruns()), "the full build has no such room"


def test_the_middle_build_crosses_no_boundary():
    plan = plan_of(build_named("one-slr"))
    assert plan.wires == [PLATFORM_WIRES, PLATFORM_WIRES]
    assert plan.slrs[1:] == [Area(), Area()]


def test_the_sorter_keeps_its_entries_in_lut_ram():
    area = sorter_area(FULL)
    assert 100 < area.lut / FULL.depth < 180
    assert 64 < area.ff / FULL.depth < 100  # one token a cell, not an entry for each query
    assert (area.dsp, area.bram) == (0, 1)


def test_the_report_checks_sorter_is_the_size_that_yosys_counts():
    counted = dataclasses.astuple(sorter_area(FULL))
    assert dataclasses.astuple(estimate.sorter(FULL)) == pytest.approx(counted, rel=0.15)


def test_a_crowded_slr_is_named():
    overruns = list(plan_of(dataclasses.replace(FULL, lanes=(10, 8, 8))).overruns())
    assert overruns == ["SLR0 uses 76.7% of its DSPs, and the budget is 75%"]


def test_a_lane_far_from_hbm_crosses_every_boundary_on_the_way():
    before, after = (plan_of(dataclasses.replace(FULL, lanes=(4, 4, lanes))) for lanes in (4, 5))
    assert after.masters == before.masters + 1 == 15
    assert [new - old for new, old in zip(after.wires, before.wires, strict=True)] == [614, 614]


def test_areas_add_and_scale():
    assert Area(1, 2, 3, 4) * 2 + Area(lut=1) == Area(3, 4, 6, 8)
