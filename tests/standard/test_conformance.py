"""DB4403/T 165—2021, clause by clause."""

import math
import re
import struct
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import facesieve as fs
from facesieve.golden import search as golden
from facesieve.standard import METRICS, padded_dim
from tests.cases import TYPES

A, B = [3.0, 4.0, 0.0], [0.0, 12.0, 5.0]  # norms 5 and 13, dot product 48


def test_5_1_vendors_share_one_distance_function():
    x, y = np.random.default_rng(0).normal(size=(2, 512))
    encodings = [fs.quantize(y, dtype) for dtype in TYPES] + [fs.quantize(y, "int8", scalars=2)]
    for encoded in encodings:
        assert fs.compare(x, encoded) == fs.compare(x, encoded.restore())
    with pytest.raises(fs.InputError, match="different models: 'one' and 'two'"):
        fs.compare(fs.Features(x, model="one"), fs.Features(y, model="two"))


def test_5_2_every_dimension_is_carried_in_the_next_standard_one():
    carriers = [padded_dim(dim) for dim in range(1, 1025)]
    assert carriers == [128] * 128 + [256] * 128 + [512] * 256 + [1024] * 512
    with pytest.raises(fs.InputError, match="dimension 129, but 128"):
        fs.Gallery(128).add(np.ones(129))


@pytest.mark.parametrize("metric", METRICS)
def test_5_2_padding_is_zero_after_restoring(metric):
    random = np.random.default_rng(1)
    a, b = (fs.Features(random.integers(-128, 128, 100, np.int8), 0.5, 7) for _ in range(2))
    padded = [np.pad(x.restore(), (0, 156)) for x in (a, b)]
    assert fs.compare(a, b, metric) == fs.compare(*padded, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_5_2_a_reader_at_the_padded_dimension_gets_the_same_distances(metric):
    x = np.random.default_rng(5).normal(1, size=(20, 130))
    for features in fs.quantize(x, scalars=2), fs.Features(x.astype(np.float32), 3, -2):
        data = features.to_bytes()
        padded, own = (fs.Features.from_bytes(data, dim, features.dtype, 2) for dim in (256, 130))
        assert np.array_equal(own.restore(), features.restore())
        assert fs.compare(padded, padded[0], metric) == pytest.approx(
            fs.compare(own, own[0], metric), rel=1e-6
        )


@pytest.mark.parametrize(("dtype", "size"), [("fp64", 8), ("fp32", 4), ("fp16", 2), ("int8", 1)])
def test_5_3_a_vector_takes_d_times_b_bytes(dtype, size):
    features = fs.Features(fs.quantize(np.arange(400).reshape(2, 200) % 99, dtype).values)
    data = features.to_bytes()
    assert len(data) == 2 * 256 * size
    np.testing.assert_array_equal(
        fs.Features.from_bytes(data, 200, dtype).values, features.values, strict=True
    )


def test_5_3_int8_comes_with_one_or_two_float32_scalars():
    values, record = np.array([-128, 127], np.int8), b"\x80\x7f" + bytes(126)
    assert fs.Features(values, 0.5).to_bytes() == record + struct.pack("<f", 0.5)
    assert fs.Features(values, 0.5, 3).to_bytes() == b"\x80\x7f" + struct.pack("<126bff", *[-6] * 126, 0.5, 3)
    restored = fs.Features.from_bytes(record + struct.pack("<ff", 0.5, 3), 2, "int8", 2).restore()
    assert restored.tolist() == [[-61, 66.5]]


@pytest.mark.parametrize("metric", ["cosine", "normalized_euclidean"])
def test_6_1_1_normalising_removes_length(metric):
    assert fs.compare(np.multiply(A, 1024), np.divide(B, 64), metric) == fs.compare(A, B, metric)
    with pytest.raises(fs.InputError, match="zero vector"):
        fs.compare(A, [0, 0, 0], metric)


def test_6_1_2_formulas_4_to_6():
    assert fs.compare(A, B, "cosine") == 1 - 48 / 65
    assert fs.compare(A, B, "euclidean") == math.sqrt(98)
    assert fs.compare(A, B, "normalized_euclidean") == pytest.approx(math.sqrt(2 - 2 * 48 / 65), rel=1e-15)
    assert fs.compare(A, [0, 0, 0], "euclidean") == 5


@pytest.mark.parametrize("metric", METRICS)
def test_6_1_3_every_dimension(metric):
    a, b = np.random.default_rng(2).normal(size=(2, 4096))
    for dim in [*range(1, 1025), 1025, 4095, 4096]:
        assert fs.compare(a[:dim], b[:dim], metric) == golden.distances(a[:dim], b[:dim], metric).item()


def test_6_1_4_formulas_7_to_9():
    """A vendor normalises, multiplies by its own factor and rounds. The formulas take its int8 values."""
    x = np.random.default_rng(4).normal(size=(2, 512))
    step = 2.0**-9
    p, q = np.rint(x / np.linalg.norm(x, axis=1, keepdims=True) / step)
    a, b = fs.Features(p.astype(np.int8), step), fs.Features(q.astype(np.int8), step)
    rounding = 0.005  # the rounded vectors are not quite of unit length, and we normalise them again
    assert fs.compare(a, b, "cosine") == pytest.approx(1 - step**2 * (p @ q), abs=rounding)
    assert fs.compare(a, b, "euclidean") == step * np.linalg.norm(p - q)
    assert fs.compare(a, b, "normalized_euclidean") == pytest.approx(
        step * np.linalg.norm(p - q), abs=rounding
    )


@pytest.mark.parametrize("metric", ["cosine", "normalized_euclidean"])
@pytest.mark.parametrize("s", [1 / 127, 1 / 127**2, 127])
def test_6_1_4_s_is_not_the_calibration(metric, s):
    a, b = np.eye(2)
    for call in (fs.compare, a, b), (fs.compare, A, B), (fs.Gallery, 2, None):
        with pytest.raises(fs.InputError, match=r"Features\(values, scale\)"):
            call[0](*call[1:], metric=metric, s=s)


def test_the_calibration_has_the_form_of_formulas_7_to_9():
    assert fs.compare(A, B, "cosine", s=0.5, c=0.25) == 1 - 0.5 * (48 / 65) + 0.25
    assert fs.compare(A, B, "euclidean", s=3, c=-1) == 3 * math.sqrt(98) - 1
    plain = fs.compare(A, B, "normalized_euclidean")
    assert fs.compare(A, B, "normalized_euclidean", s=3, c=-1) == 3 * plain - 1


def test_6_2_comparison_and_retrieval():
    gallery = fs.Gallery(3, metric="euclidean", s=2, c=1)
    gallery.add([B, A, [3, 4, 1]])
    found = gallery.search([A, B], k=2)
    assert found.ids.tolist() == [[1, 2], [0, 2]]
    assert found.distances.tolist() == [[1, 3], [1, fs.compare(B, [3, 4, 1], "euclidean", 2, 1)]]


def test_distances_agree_with_exact_arithmetic():
    a, b = np.random.default_rng(3).normal(size=(2, 1024)) + 0.5
    x, y = [Fraction(v) for v in a], [Fraction(v) for v in b]
    dot, xx, yy = (sum(p * q for p, q in zip(u, v, strict=True)) for u, v in ((x, y), (x, x), (y, y)))
    assert fs.compare(a, b) == pytest.approx(1 - math.sqrt(dot * dot / (xx * yy)), abs=1e-15)
    assert fs.compare(a, b, "euclidean") == pytest.approx(math.sqrt(xx + yy - 2 * dot), rel=1e-15)


def test_each_clause_on_the_conformance_page_has_a_test():
    page = (Path(__file__).parents[2] / "docs/conformance.md").read_text(encoding="utf-8")
    tested = {
        found[1].replace("_", ".") for name in globals() if (found := re.match(r"test_([\d_]+)_", name))
    }
    assert set(re.findall(r"^\| ([\d.]+) \|", page, re.MULTILINE)) == tested
