import pytest

from sim.mutants import load
from sim.rtl import ROOT


@pytest.mark.parametrize("mutant", load(), ids=lambda mutant: mutant.name)
def test_mutant_still_fits_the_source(mutant):
    """`make mutants` is too slow for every run, but its list must not go stale."""
    source = (ROOT / mutant.file).read_text(encoding="utf-8")
    assert mutant.plant(source) != source
    assert (ROOT / mutant.tests[0].partition("::")[0]).exists()
