from importlib import import_module

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import facesieve as fs
from facesieve.golden import search as golden
from facesieve.standard import METRICS, convert
from tests import cases

ROWS = np.random.default_rng(0).normal(size=(6, 40))


def read_only(rows):
    rows = rows.copy()
    rows.flags.writeable = False
    return rows


def unaligned(rows):
    return np.frombuffer(b"\0" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


LAYOUTS = {
    "strided": lambda rows: np.repeat(np.repeat(rows, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda rows: rows.astype(rows.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("dtype", cases.TYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_layout_changes_nothing(layout, dtype):
    plain = fs.quantize(ROWS, dtype).values
    odd = LAYOUTS[layout](plain)
    np.testing.assert_array_equal(fs.compare(odd, odd[0]), golden.distances(plain, plain[0])[0])
    assert fs.Features(odd).to_bytes() == fs.Features(plain).to_bytes()
    gallery = fs.Gallery(40)
    np.testing.assert_array_equal(gallery.get(gallery.add(odd)).values, plain, strict=True)
    np.testing.assert_array_equal(gallery.search(odd, 6).distances, np.sort(golden.distances(plain, plain)))


@given(
    st.sampled_from(list(cases.SHAPES)),
    st.sampled_from(cases.TYPES),
    st.sampled_from(METRICS),
    st.integers(2, 300),
)
def test_compare_is_the_golden_distance_either_way_round(shape, dtype, metric, dim):
    rows, queries = cases.make(shape, dtype, 20, dim, seed=dim)
    expected = golden.distances(rows, queries[1], metric, 1.5, -0.25)[0]
    np.testing.assert_array_equal(fs.compare(rows, queries[1], metric, 1.5, -0.25), expected)
    np.testing.assert_array_equal(fs.compare(queries[1], rows, metric, 1.5, -0.25), expected)
    assert not fs.compare(rows, rows, metric).any()


@given(st.sampled_from(cases.TYPES), st.sampled_from([*cases.TYPES, ">f4", "int16"]), st.integers(1, 200))
def test_one_pair_of_arrays_is_compared_like_any_other(first, second, dim):
    a, b = np.random.default_rng(dim).uniform(1, 99, (2, 2 * dim))
    a, b = a.astype(first)[::2], b.astype(second)[:dim]
    for metric in METRICS:
        assert fs.compare(a, b, metric, 2, 0.5) == golden.distances(a, b, metric, 2, 0.5).item()
    with pytest.raises(fs.InputError, match="second features, row 0 is a zero vector"):
        fs.compare(a, b * 0)
    with pytest.raises(fs.InputError, match="metric must be"):
        fs.compare(a, b, ["cosine"])


def test_compare_gives_a_float_or_an_array():
    assert type(fs.compare(ROWS[0], ROWS[1])) is float
    assert fs.compare(ROWS[:1], ROWS[1]).shape == (1,)
    assert fs.compare(ROWS[:0], ROWS[1]).shape == (0,)


def test_many_pairs_are_shared_among_threads_and_errors_still_name_the_row():
    a, b = np.random.default_rng(1).normal(size=(2, 30_000, 40))
    np.testing.assert_array_equal(fs.compare(a, b)[::997], fs.compare(a[::997], b[::997]))
    np.testing.assert_array_equal(fs.compare(a, b[0]), golden.distances(a, b[0])[0])
    b[29_000, 7] = np.nan
    with pytest.raises(fs.InputError, match="second features, row 29000 holds NaN, at place 7"):
        fs.compare(a, b)


def test_every_float16_is_read_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = halves[np.isfinite(halves)][:, None]
    np.testing.assert_array_equal(
        fs.compare(finite, [-65536], "euclidean"), finite[:, 0].astype(float) + 65536
    )


@pytest.mark.parametrize("scalars", [1, 2])
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_int8_is_within_half_a_step(shape, scalars):
    rows = cases.make(shape, "float64", 50, 64)[0].values
    quantised = fs.quantize(rows, "int8", scalars)
    assert (quantised.scalars, quantised.dtype) == (scalars, np.int8)
    assert (np.abs(quantised.restore() - rows) <= 0.5001 * quantised.scale[:, None]).all()
    assert (quantised.scale == 1).all() or np.abs(quantised.values.astype(int)).max(axis=1).min() >= 127


def test_quantize_keeps_shape_model_and_whole_numbers():
    quantised = fs.quantize(fs.Features([1, -128, 3], model="m"))
    assert (quantised.restore().tolist(), quantised.model) == ([1, -128, 3], "m")


def test_an_exact_conversion_refuses_to_round():
    rows = np.array([[1, 2], [0.5, 1 / 3]])
    assert convert(fs.Features(rows[:1]), np.dtype("int8"), exact=True).values.tolist() == [[1, 2]]
    with pytest.raises(fs.InputError, match="row 11 is float64 and would lose precision as float32"):
        convert(fs.Features(rows), np.dtype("float32"), exact=True, first=10)


@pytest.mark.parametrize("spelling", ["%s", "%.6f", "%.8e"])
def test_float32_that_was_saved_as_text_loses_nothing(spelling):
    narrow = (ROWS * np.logspace(-20, -1, 6)[:, None]).astype(np.float32)
    parsed = np.array([[float(spelling % value) for value in row] for row in narrow])
    kept = convert(fs.Features(parsed), narrow.dtype, exact=True)
    assert np.array_equal(kept.values, parsed.astype(np.float32))
    with pytest.raises(fs.InputError, match="lose precision") as raised:
        convert(fs.Features([0.123456789]), narrow.dtype, exact=True)
    assert raised.value.at("a.csv").explain("shell") == (
        "a.csv: row 0 is float64 and would lose precision as float32: --dtype float32 rounds it"
    )


FORMS = {
    "a pandas column of arrays": lambda x: pd.Series(list(x), index=range(9, 3, -1)),
    "a pandas column of lists": lambda x: pd.Series(x.tolist()),
    "a table of one column": lambda x: pd.DataFrame({"face": list(x)}),
    "an Arrow column": lambda x: pa.chunked_array([list(x[:2]), list(x[2:])]),
    "a slice of Arrow's fixed lists": lambda x: pa.array([x[0], *x], pa.list_(pa.float32(), 40))[1:],
    "batches of one": lambda x: x[:, None],
    "a list of batches of one": lambda x: list(x[:, None]),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16),
    "a bfloat16 tensor": lambda x: import_module("torch").tensor(x).bfloat16(),
    "tensors with gradients": lambda x: list(import_module("torch").tensor(x, requires_grad=True)[:, None]),
}


@pytest.mark.parametrize("form", FORMS)
def test_features_as_models_and_tables_hand_them_over(form):
    rows = ROWS.astype(ml_dtypes.bfloat16).astype(np.float32)
    values = fs.Features(FORMS[form](rows)).values
    assert np.array_equal(values, rows)
    assert values.dtype == (np.float64 if form.endswith("column of lists") else np.float32)


def test_a_list_of_features_keeps_each_ones_scalars():
    parts = [fs.quantize(ROWS[0]), fs.quantize(ROWS[1], scalars=2), fs.Features(np.ones(40, np.int8))]
    assert fs.compare(parts, ROWS[2], "euclidean").tolist() == [
        fs.compare(x, ROWS[2], "euclidean") for x in parts
    ]


def test_a_scale_that_is_set_afterwards_serves_every_row():
    features = fs.Features(ROWS)
    features.scale = np.float32(2)
    assert not fs.compare(features, 2 * ROWS, "euclidean").any()


def test_repr_holds_no_values():
    assert repr(fs.Features([0.123456, 2])) == "Features(1 × 2 float64, scalars=0, model=None)"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.compare([1, np.inf], [1, 2]), "first features, row 0 holds infinity, at place 1"),
        (lambda: fs.compare(np.float16([np.nan]), [1]), "holds NaN"),
        (lambda: fs.compare(fs.Features(np.float16([np.inf]), 0), [1], "euclidean"), "holds infinity"),
        (lambda: fs.compare([1e200], [1], "euclidean"), "norm above 1e\\+75"),
        (lambda: fs.compare([1e-200], [1]), "norm below 1e-75"),
        (lambda: fs.compare([1, 2], [1, 2, 3]), "different dimensions: 2 and 3"),
        (lambda: fs.compare(ROWS, ROWS[:2]), "one side has 6 and the other 2"),
        (lambda: fs.compare([1], [1], "l2"), "metric must be one of"),
        (lambda: fs.compare([1], [1], s=0), "s must be a positive"),
        (lambda: fs.compare([1], [1], s=[1]), "s must be a positive"),
        (lambda: fs.compare([1], [1], c=np.nan), "c must be a number"),
        (lambda: fs.Features([[1, 2], [3]]), "all of one length"),
        (lambda: fs.Features(pd.Series([[1, 2], np.nan])), "row 1 is missing"),
        (lambda: fs.Features(pa.array([None, [1, 2]])), "row 0 is missing"),
        (lambda: fs.Features("photo.jpg"), "real numbers.*not str"),
        (lambda: fs.Features(ROWS)[[[0, 1]]], "flat list of rows"),
        (lambda: fs.compare([1], [1], s=10**400), "s must be a positive"),
        (lambda: fs.Features([1j]), "real numbers.*complex"),
        (lambda: fs.Features([2**53 + 1]), "float64 would round"),
        (lambda: fs.Features(np.ma.masked_equal([1.0, 2.0], 2)), "masked"),
        (lambda: fs.Features(np.ones((2, 2, 2))), "shape"),
        (lambda: fs.Features(np.ones(4097)), "d from 1 to 4096"),
        (lambda: fs.Features(ROWS, [1, 2]), "one per row"),
        (lambda: fs.Features(ROWS[:2], [1, 1e39]), "scale of row 1.*fit float32"),
        (lambda: fs.Features(ROWS, -1), "cannot be negative"),
        (
            lambda: fs.Features.from_bytes(bytes(130), 128, "int8", 1),
            "130 bytes are not whole records of 132",
        ),
        (lambda: fs.Features.from_bytes(b"\1" * 128, 100, "int8"), "row 0 has values in its padding"),
        (lambda: fs.quantize([[1], [7e4]], "float16"), "row 1 holds a value that overflows float16"),
        (lambda: fs.quantize([[1], [1e60]]), "row 1 overflows or underflows int8"),
        (lambda: fs.quantize([[1], [np.nan]]), "row 1 holds NaN"),
        (lambda: fs.quantize([1], "uint8"), "the type must be"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message) as raised:
        call()
    assert isinstance(raised.value, fs.FacesieveError)
