"""The quick reader of JSON against the plain one."""

import numpy as np
import orjson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from facesieve.service.arrays import loads

numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**53), 2**53)
names = st.sampled_from(["features", "values", "a", "k", "where", "a\0", "["])
values = st.recursive(
    numbers | st.sampled_from([None, True, "[", "é"]) | st.lists(numbers, min_size=2, max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=2),
    max_leaves=6,
)


def listed(found):
    return orjson.loads(orjson.dumps(found, np.ndarray.tolist))


@settings(max_examples=500)
@given(st.lists(st.tuples(names, values), max_size=3))
@example([("a", [[1, [2]], [3, 4]])])
@example([("a", [[1, 2, 3], [4]])])
@example([("a", [[1, 2], [3, True]])])
@example([("k", 1), ("k", 2)])
@example([("a", 1), ("a\0", 2)])
def test_it_reads_what_orjson_reads(fields):
    text = b"{%b}" % b",".join(orjson.dumps(dict([field]))[1:-1] for field in fields)
    assert listed(loads(text)) == orjson.loads(text)


@pytest.mark.parametrize("shape", [(5,), (1, 5), (3, 5)])
def test_features_come_as_arrays_bit_for_bit(shape):
    rows = np.random.default_rng(0).normal(size=shape)
    found = loads(orjson.dumps({"a": rows.tolist(), "b": {"values": rows.tolist()}, "where": {"a": [1]}}))
    for array in (found["a"], found["b"]["values"]):
        assert (array.shape, array.tobytes()) == (shape, rows.tobytes())
    assert found["where"] == {"a": [1]}
