import pytest

from sim.rtl.yosys import first_failure

bounds = pytest.mark.parametrize(
    ("check", "clocks"), [("array_check", 18), ("filter_check", 15), ("output_check", 18)]
)


@bounds
def test_no_input_breaks_the_contract(check, clocks):
    assert first_failure(check, clocks) is None


@bounds
def test_the_bound_reaches_the_hard_case(check, clocks):
    assert first_failure(check, clocks, witness=True) >= 8
