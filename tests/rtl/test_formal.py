import pytest

from sim.rtl.yosys import first_failure

# How many clocks each check covers. With none, it is proved for all time.
BOUNDS = {"array_check": 18, "filter_check": 18, "merge_check": None, "output_check": None}


@pytest.mark.parametrize("check", BOUNDS)
def test_no_input_breaks_the_contract(check):
    assert first_failure(check, BOUNDS[check]) is None


@pytest.mark.parametrize("check", BOUNDS)
def test_the_check_reaches_the_hard_case(check):
    assert first_failure(check, BOUNDS[check] or 18, witness=True) >= 3
