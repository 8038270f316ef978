"""A card that fails gives an error that says what to do, and never a wrong answer."""

from functools import partial

import numpy as np
import pytest

import facesieve as fs
from facesieve.engines.auto import AutoEngine
from tests.engines.card.virtual.helpers import Twins, features

FAULTS = {
    "hang": "did not finish a pass within 0.3 s.*reset",
    "failed_run": "a kernel failed.*reset",
    "corrupt_results": "card fault.*reset",
    "corrupt_rows": r"card fault.*damaged data in HBM\[0\]\..*reset",
    "full_bank": "has no room.*add a card",
    "failed_dma": "a transfer failed.*reset",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_an_error_that_says_what_to_do(fault, panel, open_card):
    with open_card(timeout=0.3 if fault == "hang" else None) as engine:
        twins = Twins(engine)
        panel.inject(fault)
        with pytest.raises(fs.EngineError, match=FAULTS[fault]):
            twins.check(twins.queries[:2])
        if fault != "hang":
            panel.inject("none")
            assert twins.check().engine == "card"


@pytest.mark.parametrize("fault", FAULTS)
def test_auto_answers_a_fault_on_the_cpu(fault, panel, open_card):
    twins = Twins(AutoEngine(partial(open_card, timeout=0.3 if fault == "hang" else None)))
    panel.inject(fault)
    with pytest.warns(RuntimeWarning, match=FAULTS[fault]) as warned:
        first, second = twins.check(), twins.check()
    said = [str(each.message) for each in warned if each.category is RuntimeWarning]
    assert said == [f"searching on the CPU: {first.fallback}"]
    assert first.engine == second.engine == "cpu"
    assert first.fallback == second.fallback


def test_auto_warns_of_rows_that_it_cannot_erase(panel, open_card):
    twins = Twins(AutoEngine(open_card))
    twins.check()
    panel.inject("failed_dma")
    with pytest.warns(RuntimeWarning) as warned:
        assert twins.check().engine == "cpu"
    assert any("the gallery may remain in HBM" in str(each.message) for each in warned)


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


def test_a_hung_card_is_refused_and_the_other_is_used(panel, open_card):
    with open_card(timeout=0.1) as engine:
        panel.inject("hang")
        with pytest.raises(fs.EngineError, match="did not finish"):
            Twins(engine).check()
    with pytest.raises(fs.EngineError, match=r"still not finished.*reset"):
        open_card()
    with pytest.warns(RuntimeWarning, match="without one card"), open_card(devices=None) as engine:
        assert Twins(engine).check().engine == "card"
