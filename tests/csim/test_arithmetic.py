"""The golden model's arithmetic against exact fractions: the bounds that docs/kernels.md proves."""

from collections import Counter
from fractions import Fraction

import numpy as np

from facesieve.golden.kernel import KEY_MAX, KEY_MIN, dots, keys
from sim.csim.simulator import build_named
from tests.csim.passes import draw_factors, draw_terms, draw_values


def test_a_key_is_never_below_its_exact_value_and_in_range_is_the_next_whole_number():
    random = np.random.default_rng(0)
    terms, factors = draw_terms(random, 500), draw_factors(random, 6)
    dot = random.integers(-(2**25), 2**25, (500, 6)) >> random.integers(0, 20, (500, 6))
    seen = Counter()
    for (row, query), key in np.ndenumerate(keys(terms, dot, factors.astype(np.int64))):
        key = int(key)
        *multipliers, stray_key = int(dot[row, query]), *factors[query].tolist()
        exact = Fraction(sum(t * m for t, m in zip(terms[row].tolist(), multipliers, strict=True)), 2**18)
        if terms[row, 3] >> 15:
            seen["stray"] += 1
            assert key == stray_key
        elif exact > KEY_MAX:
            seen["infinite"] += 1
            assert key == KEY_MAX
        elif exact < KEY_MIN:
            seen["lowest"] += 1
            assert key == KEY_MIN
        else:
            seen["in range"] += 1
            assert exact <= key < exact + 1
    assert len(seen) == 4, seen


def test_a_half_precision_dot_product_is_rounded_up():
    values, codes = draw_values(np.random.default_rng(0), build_named("u280-fp16"), 10, 3, 1024)
    values[~np.isfinite(values)] = 0
    for (row, query), dot in np.ndenumerate(dots(values, codes)):
        fixed = [int(Fraction(value) * 1024) for value in values[row].tolist()]
        exact = Fraction(sum(x * code for x, code in zip(fixed, codes[query].tolist(), strict=True)), 2**26)
        assert exact < int(dot) <= exact + 1
        assert abs(dot) < 2**25
