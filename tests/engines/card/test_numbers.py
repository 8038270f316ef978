"""Each of the host's roundings goes the way that the proof needs, and no further than it says."""

from fractions import Fraction

import numpy as np
import pytest

from facesieve import Features
from facesieve.engines.card.numbers import KEY_MAX, KEY_MIN, Queries, pack_terms
from facesieve.sieve import bound_queries
from facesieve.sieve.terms import CODE_SUM, ERROR, LENGTH, MISS, RADIUS, STEP
from sim.csim.simulator import build_named
from tests.engines.card.helpers import noise, rows_of


def test_terms():
    terms = (2 ** np.random.default_rng(0).uniform(-60, 50, (5, 2000))).astype(np.float32)
    terms[ERROR, 0], terms[RADIUS, 0] = np.inf, 0
    packed = pack_terms(terms)
    np.testing.assert_array_equal(packed[:, :2].view(np.float32), terms[:2].T)
    exact, square = terms[RADIUS].astype(float) ** 2 / 2, packed[:, 2].view(np.float32)
    assert ((exact * (1 - 2**-23) <= square) & (square <= exact)).all()
    for term, bits in ((ERROR, packed[:, 3] << 16), (RADIUS, packed[:, 3] & 0xFFFF0000)):
        rounded = bits.view(np.float32)
        assert ((terms[term] <= rounded) & (rounded <= terms[term].astype(float) * (1 + 2**-7))).all()


@pytest.mark.parametrize(("name", "levels", "dot_bits"), [("small", 127, 0), ("u280-fp16", 32767, 15)])
def test_factors(name, levels, dot_bits):
    rows = rows_of(noise(5, 1024), metric="euclidean")
    queries = Features(np.vstack([noise(50, 1024) * np.logspace(-9, 12, 50)[:, None], np.ones(1024)]))
    encoded = Queries.encode(build_named(name), rows, queries, 1.0, np.ones(4))
    every_term = bound_queries(rows.space, rows.centre, queries, levels).terms
    for terms, factors, unit in zip(
        every_term.tolist(), encoded.factors.tolist(), encoded.units, strict=True
    ):
        step, unit = Fraction(terms[STEP]), Fraction(unit)
        assert Fraction(2) ** (factors[0][1] + 150 - dot_bits) == step / unit
        offset, *others = (mantissa * Fraction(2) ** (exponent + 150) for mantissa, exponent in factors[1:])
        assert offset == int(terms[CODE_SUM]) * step / unit
        for factor, wanted in zip(others, (-1, terms[LENGTH], terms[MISS]), strict=True):
            exact = Fraction(wanted) / unit
            assert exact <= factor <= exact + abs(exact) / 2**23
    assert np.abs(encoded.factors[..., 0]).max() < 2**26
    assert np.abs(encoded.factors[..., 1]).max() <= 1024


def test_a_floor_drops_only_keys_that_lose():
    queries, which = Features(noise(200, 64)), np.arange(200)
    encoded = Queries.encode(build_named("small"), rows_of(noise(5, 64)), queries, 1.0, np.ones(4))
    floors = -np.random.default_rng(0).random(200)
    keys = encoded.floor_keys(which, floors)
    assert (encoded.closeness(which, keys[:, None] - 1)[:, 0] < floors).all()
    assert (encoded.closeness(which, keys[:, None] + 3)[:, 0] > floors).all()
    assert encoded.floor_keys(which[:2], np.array([-np.inf, 1e308])).tolist() == [KEY_MIN, KEY_MAX]
    assert encoded.closeness(which[:1], np.array([[KEY_MAX]])) == np.inf
