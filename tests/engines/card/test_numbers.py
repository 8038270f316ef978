"""The host's encoding and the card's key, against exact fractions: the proof in docs/kernels.md."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from facesieve import Features
from facesieve.engines.card.numbers import ERROR, KEY_MAX, KEY_MIN, STRAY, STRAY_KEY, Codebook
from facesieve.golden import kernel as golden
from facesieve.sieve import Axes
from facesieve.sieve.axes import as_basis
from facesieve.standard import Space
from sim.csim.simulator import build_named
from tests.engines.card.helpers import noise

BUILDS = {"int8": build_named("small"), "float16": build_named("u280-fp16")}


def codebook(values, dim, reach, width=None, spread=2, seed=0):
    """For Euclidean rows. Its axes, if any, fit nothing and are not quite orthogonal."""
    space = Space(dim, "float64", "euclidean")
    axes = Axes.plain(space)
    if width:
        skewed = np.linalg.qr(noise(dim, width, seed=seed))[0].T + 1e-3 * noise(width, dim, seed=seed + 1)
        axes = Axes(axes.centre, as_basis(skewed), (width,), (0.5,))
    return Codebook(BUILDS[values], space, axes, width, reach, reach / spread)


def card_keys(book, rows, queries):
    """(encoded queries, terms, keys (queries, rows)), by the golden model."""
    codes, terms, extremes = book.encode_rows(Features(rows))
    encoded = book.encode_queries(Features(queries), extremes)
    dots = golden.dots(codes.view(book.build.values), encoded.codes)
    return encoded, terms, golden.keys(terms, dots, encoded.factors.astype(np.int64)).T.astype(np.int32)


def closeness(row, query):
    return -sum((Fraction(a) - Fraction(b)) ** 2 for a, b in zip(row, query, strict=True)) / 2


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    values=st.sampled_from(list(BUILDS)),
    form=st.sampled_from([(1, None), (3, None), (40, None), (40, 32)]),
    power=st.sampled_from([-190, -20, 0, 30, 200]),
    spread=st.sampled_from([2, 16]),
    seed=st.integers(0, 1000),
)
@example("int8", (1024, None), 0, 16, 0)
@example("float16", (1024, None), 0, 16, 0)
def test_every_key_bounds_its_closeness_and_is_within_its_width(values, form, power, spread, seed):
    dim, width = form
    random = np.random.default_rng(seed)
    count = 4 if dim == 1024 else 14

    def draw(*sizes):
        directions = np.sign(noise(count, dim, seed=seed)) if seed % 2 else random.normal(size=(count, dim))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return directions * np.resize(sizes, (count, 1)) * 2.0**power

    rows = draw(0.5, 0.9999, 1e-3, 0, 0.06, 1.0001, 1e9)
    queries = np.vstack([rows[:2], -rows[:1], draw(0, 1e-6, 0.3, 3, 1e12)[:5]])
    encoded, _, keys = card_keys(codebook(values, dim, 2.0**power, width, spread, seed), rows, queries)
    assert np.abs(encoded.factors).max() < 2**26, "a factor must fit a DSP's wide port"
    for (query, row), key in np.ndenumerate(keys):
        bounds, widths = encoded.bounds(np.array([query]), np.int32([[key]]), np.array([1]))
        if key < KEY_MAX:
            excess = Fraction(bounds[0, 0]) - closeness(rows[row], queries[query])
            assert 0 <= excess <= widths[0]


@pytest.mark.parametrize(("values", "most"), [("int8", 0.017), ("float16", 0.0009)])
def test_keys_of_unit_rows_are_tight(values, most):
    rows = noise(500, 192)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    encoded, _, keys = card_keys(codebook(values, 192, 2.0), rows, rows[:6])
    bounds, _ = encoded.bounds(np.arange(6), np.ascontiguousarray(keys), np.full(6, 500))
    assert 0 < np.mean(bounds - (rows[:6] @ rows.T - 1)) < most


def test_a_stray_survives_unless_the_query_is_provably_far_from_it():
    direction = np.eye(1, 8)
    rows, queries = direction * [[0.5], [3], [4]], direction * [[0.1], [2.9], [3], [1e6]]
    encoded, terms, keys = card_keys(codebook("int8", 8, 1.0), rows, queries)
    assert terms[:, ERROR].tolist()[1:] == [STRAY, STRAY]
    assert (keys[:, 1:] == encoded.factors[:, STRAY_KEY, None]).all()
    assert keys[0, 1] < keys[0, 0]
    assert keys[1, 1] > keys[1, 0]
    assert keys[2:, 1].tolist() == [KEY_MAX, KEY_MAX]


def test_a_floor_drops_only_keys_that_lose():
    queries, which, one_each = noise(200, 64) / 8, np.arange(200), np.ones(200, np.int64)
    encoded, _, _ = card_keys(codebook("int8", 64, 2.0), queries[:1], queries)
    floors = -np.random.default_rng(0).random(200)
    keys = encoded.floor_keys(which, floors)[:, None]
    assert (encoded.bounds(which, keys - 1, one_each)[0][:, 0] < floors).all()
    assert (encoded.bounds(which, keys + 1, one_each)[0][:, 0] > floors).all()
    assert encoded.floor_keys(which[:2], np.array([-np.inf, 1e308])).tolist() == [KEY_MIN, KEY_MAX]
    assert encoded.bounds(which[:1], np.int32([[KEY_MAX]]), one_each)[0] == np.inf
