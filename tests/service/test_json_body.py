"""The bounded reader of JSON against the plain one."""

import json

import numpy as np
import orjson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from facesieve.errors import InputError
from facesieve.service.json_body import loads

FIELDS = ("a", "features")

numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**53), 2**53)
names = st.sampled_from(["features", "values", "a", "k", "where", 'x"a', "["])
values = st.recursive(
    numbers | st.sampled_from([None, True, "[", '"a":[1]']) | st.lists(numbers, min_size=2, max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=2),
    max_leaves=6,
)


def listed(found):
    return orjson.loads(orjson.dumps(found, np.ndarray.tolist))


@settings(max_examples=300)
@given(st.lists(st.tuples(names, values), max_size=3))
@example([("a", [[1, [2]], [3, 4]])])
@example([("a", [1, [2]])])
@example([("a", [[1, 2, 3], [4]])])
@example([("a", [[1, 2], [3, True]])])
@example([("a", [1, 2]), ("a", [3, 4])])
@example([("where", {"a": [1, 2]}), ("a", [3, 4])])
def test_it_reads_what_orjson_reads(fields):
    text = b"{%b}" % b",".join(orjson.dumps(dict([field]))[1:-1] for field in fields)
    found, _ = loads(text, FIELDS, 1000)
    assert listed(found) == orjson.loads(text)
    assert orjson.dumps(listed(found)).count(b"true") == orjson.dumps(orjson.loads(text)).count(b"true")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("shape", [(5,), (1, 5), (150, 512)])
def test_features_come_as_arrays_bit_for_bit_and_do_not_count(shape, indent):
    rows = np.random.default_rng(0).normal(size=shape)
    message = {"a": rows.tolist(), "features": {"values": rows.tolist()}, "where": {"a": [1]}}
    found, size = loads(json.dumps(message, indent=indent).encode(), FIELDS, 10)
    for array in (found["a"], found["features"]["values"]):
        assert (array.shape, array.tobytes()) == (shape, rows.tobytes())
    assert found["where"] == {"a": [1]}
    assert size > 2 * rows.nbytes


@pytest.mark.parametrize(
    "text", [b'{"a":[1,2],[3,4]}', b'{"a":[[1,2][3,4]]}', b'{"a":[1,2}', b'{"a":[[1,2],]}']
)
def test_what_is_not_json_is_refused(text):
    with pytest.raises(orjson.JSONDecodeError):
        loads(text, FIELDS, 1000)


@pytest.mark.parametrize("item", [b'"k"', b"[]", b"{}", b"[[[1]]]", b"[1,true]"])
def test_many_values_are_refused(item):
    with pytest.raises(InputError, match="1,000 values"):
        loads(b'{"a":[%b]}' % b",".join([item] * 2000), FIELDS, 1000)
