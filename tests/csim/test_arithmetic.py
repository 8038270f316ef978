"""The golden model's arithmetic against exact fractions: the bounds that docs/kernels.md proves."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from facesieve.golden.kernel import dots, keys
from facesieve.golden.sorter import KEY_MAX, KEY_MIN
from sim.csim.simulator import build_named
from tests.csim.passes import draw_factors, draw_terms, draw_values


@pytest.mark.parametrize("exponent", [3, 127, 250])
def test_a_key_is_never_below_its_exact_value(exponent):
    random = np.random.default_rng(exponent)
    terms, factors = draw_terms(random, 300, exponent), draw_factors(random, 8, exponent).astype(np.int64)
    dot = random.integers(-(2**26) + 1, 2**26, (300, 8))
    floats = np.column_stack([terms[:, :3], terms[:, 3] << 16, terms[:, 3] & 0xFFFF0000]).view(np.float32)
    seen = Counter()
    for (row, query), key in np.ndenumerate(keys(terms, dot, factors)):
        key = int(key)
        if np.isinf(floats[row, 3]):
            assert key == KEY_MAX
            continue
        mantissas = [int(dot[row, query]), *factors[query, 1:, 0].tolist()]
        powers = [Fraction(2) ** (150 + power) for power in factors[query, :, 1].tolist()]
        exact = sum(
            Fraction(t) * m * p for t, m, p in zip(floats[row].tolist(), mantissas, powers, strict=True)
        )
        assert key == KEY_MAX or key >= exact
        steps = np.spacing(np.abs(floats[row])).tolist()
        fine = all(Fraction(step) * power <= 1 for step, power in zip(steps, powers, strict=True))
        if fine and KEY_MIN <= exact < KEY_MAX - 5:
            assert key <= exact + 5
        seen["coarse" if not fine else {KEY_MAX: "high", KEY_MIN: "low"}.get(key, "in range")] += 1
    assert len(seen) == 4, seen


def test_a_half_precision_dot_product_is_rounded_up():
    values, codes = draw_values(np.random.default_rng(0), build_named("u280-fp16"), 10, 3, 1024)
    values[~np.isfinite(values)] = 0
    for (row, query), dot in np.ndenumerate(dots(values, codes)):
        fixed = [int(Fraction(value) * 1024) for value in values[row].tolist()]
        exact = Fraction(sum(x * code for x, code in zip(fixed, codes[query].tolist(), strict=True)), 2**25)
        assert exact < int(dot) <= exact + 1
        assert abs(dot) < 2**26
