"""The host's choice of codes: short rows where one pass is still enough."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from facesieve import Features
from facesieve.engines.auto import AutoEngine
from facesieve.engines.card.survey import survey
from facesieve.sieve import Rows, fit_axes
from facesieve.standard import Space
from sim.csim.simulator import build_named
from tests.bench.data import draw
from tests.cases import in_segments
from tests.engines.card.helpers import golden_engine, noise, rows_of, same_as_cpu

FULL = build_named("u280-int8")


@cache
def gallery(model, dim=512):
    space, features = Space(dim, "float32"), Features(draw(20_000, dim, model))
    return Rows.of(space, features, fit_axes(space, 20_000, features.__getitem__, np.random.default_rng(0)))


@pytest.mark.parametrize(("model", "dim", "most_words"), [("arcface512", 512, 3), ("dlib128", 128, 1)])
def test_a_compact_gallery_takes_short_rows_and_one_pass(model, dim, most_words):
    with golden_engine(queries=6, depth=256) as engine:
        hits = same_as_cpu(engine, gallery(model, dim), draw(60, dim, model, seed=1))
        assert engine.shape.words <= most_words
    assert hits.stats.passes == 10


def test_a_shallow_sorter_gets_longer_rows():
    rows = gallery("dlib128", 128)
    assert survey(replace(FULL, depth=48), rows).shape.words > survey(FULL, rows).shape.words


def test_axes_that_do_not_fit_are_not_used():
    misfits = Rows.of(
        Space(512, "float32"), Features(draw(3000, 512, "noise")), gallery("arcface512", 512).axes
    )
    assert survey(FULL, misfits).width is None


def test_short_rows_let_a_card_hold_more():
    rows = gallery("dlib128", 128)
    with golden_engine(lanes=(2,), depth=256, bank_mib=1) as engine:
        assert engine.capacity(rows.space) < len(rows) == engine.room(rows)
        hits = AutoEngine(lambda: engine).search(rows, rows.read(np.array([19_999])), 1, np.inf, None, None)
    assert (hits.rows.tolist(), hits.stats.fallback) == ([19_999], None)


def test_a_gallery_that_outgrows_its_first_rows_is_surveyed_again():
    values = noise(900, 64) * np.repeat([1e-6, 1], [10, 890])[:, None]
    whole = in_segments(Space(64, "float64", "euclidean"), Features(values), [])
    with golden_engine(depth=64) as engine:
        engine.load(Rows(whole.space, whole.axes, whole.segments, [10]))
        assert same_as_cpu(engine, whole, noise(2, 64, seed=1), 20).stats.passes == 1


def test_a_gallery_of_zeros_has_a_codebook():
    with golden_engine() as engine:
        same_as_cpu(engine, rows_of(np.zeros((5, 8)), metric="euclidean"), noise(2, 8))
