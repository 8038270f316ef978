import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from facesieve.native.memory import pointer
from facesieve.sieve import order

SHAPES = {
    "spread": lambda random, count: random.normal(size=count),
    "sorted": lambda random, count: np.arange(count, dtype=float),
    "few values": lambda random, count: random.integers(0, 3, count).astype(float),
    "one outlier": lambda random, count: np.append(1 + 1e-12 * random.normal(size=count - 1), -1e150),
    "denormal": lambda random, count: 5e-324 * random.integers(0, 99, count),
    "wild": lambda random, count: 10 ** random.uniform(-30, 30, count),
}
draws = given(
    st.sampled_from(list(SHAPES)), st.sampled_from([1, 2, 15, 16, 17, 200, 5000]), st.integers(0, 99)
)


def pairs(shape, count, seed):
    random = np.random.default_rng(seed)
    values, labels = SHAPES[shape](random, count), random.permutation(count) << 32
    ranks = np.lexsort((labels, values))
    return values, labels, values[ranks], labels[ranks], random.integers(count)


@njit
def sort(values, labels):
    spare_values, spare_labels = values.copy(), labels.copy()
    spares = pointer(spare_values, np.float64), pointer(spare_labels, np.int64)
    order.sort(pointer(values, np.float64), pointer(labels, np.int64), values.size, *spares)
    return spare_values, spare_labels  # which keeps them alive until now


@njit
def select(values, labels, place):
    order.select(pointer(values, np.float64), pointer(labels, np.int64), values.size, place)


@njit
def cut(keys, count, wanted):
    return order.cut(pointer(keys, np.float32), count, wanted)


@draws
def test_sort(shape, count, seed):
    values, labels, sorted_values, sorted_labels, _ = pairs(shape, count, seed)
    sort(values, labels)
    np.testing.assert_array_equal(values, sorted_values)
    np.testing.assert_array_equal(labels, sorted_labels)


@draws
def test_select(shape, count, seed):
    values, labels, sorted_values, sorted_labels, place = pairs(shape, count, seed)
    select(values, labels, place)
    assert (values[place], labels[place]) == (sorted_values[place], sorted_labels[place])
    assert set(zip(values[:place], labels[:place], strict=True)) == set(
        zip(sorted_values[:place], sorted_labels[:place], strict=True)
    )


@draws
def test_a_cut_never_leaves_too_few(shape, count, seed):
    values, *_, place = pairs(shape, count, seed)
    with np.errstate(over="ignore"):
        keys = np.append(values, np.zeros(order.KEY_LANES)).astype(np.float32)
    least = cut(keys, count, place + 1)
    reached = (keys[:count] >= least).sum()
    assert reached > place
    if shape in ("spread", "sorted"):
        assert reached <= 2 + 1.07 * (place + 1)
