"""The key itself, on every row: a search can be right by luck while its bound is wrong."""

import numpy as np
import pytest

from facesieve.golden import search as golden
from facesieve.sieve import Rows, bound_queries, choose_centre
from facesieve.standard import METRICS, Features, Space
from tests import cases
from tests.bench import data


def margins(gallery, queries, metric, coarse, precision=np.float64, levels=127):
    """key − closeness, (queries, rows), from the formula in sieve/terms.py evaluated in `precision`."""
    rows = Rows.of(Space(gallery.dim, gallery.dtype, metric), gallery)
    codes = rows.segments[0].codes(0, len(rows))[:, : rows.space.width].astype(float)
    scale, offset, radius, *errors = rows.segments[0].terms(0, len(rows)).astype(precision)
    asked = bound_queries(rows.space, rows.centre, queries, levels)
    step, total, length, miss = asked.terms[:, :4].T[..., None].astype(precision)
    dots = (asked.codes.astype(float) @ (codes // 16 * 16 + 8 if coarse else codes).T).astype(precision)
    keys = (
        dots * scale * step + offset * total + errors[coarse] * length + radius * miss - radius * radius / 2
    )
    distances = golden.distances(gallery, queries, metric)
    return keys + asked.terms[:, 4:5] + (distances if metric == "cosine" else distances**2 / 2)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", cases.TYPES)
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_the_key_is_never_below_the_closeness(shape, dtype, metric):
    # In one or two dimensions Cauchy–Schwarz is tight, so only the slack for rounding is left.
    for seed, (count, dim) in enumerate([(1100, 1), (300, 2), (1100, 3), (1100, 70)]):
        if dim == 1 and shape == "worst first":
            continue
        gallery, queries = cases.make(shape, dtype, count, dim, 6, seed)
        for coarse, precision, levels in [(0, np.float64, 127), (0, np.float32, 64), (1, np.float32, 127)]:
            assert (margins(gallery, queries, metric, coarse, precision, levels) >= 0).all()


@pytest.mark.parametrize("size", [1e-70, 1e-30, 1e-19, 1e14, 1e16, 1e70])
def test_the_key_holds_beyond_float32(size):
    gallery, queries = cases.make("noise", "float64", 200, 5)
    for asked in (queries, Features(queries.values * size)):
        assert (margins(Features(gallery.values * size), asked, "euclidean", 0, np.float32) >= 0).all()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_centring_keeps_the_key_tight_on_features_with_a_common_mean(dtype):
    rows, queries = data.draw(2000, 128, "dlib"), Features(data.draw(4, 128, "dlib", seed=1))
    assert margins(Features(data.as_type(rows, dtype)), queries, "cosine", 0).mean() < 0.005


def test_small_int8_values_still_fill_the_high_plane():
    rows = np.rint(data.draw(200) * 127).astype(np.int8)
    assert margins(Features(rows, 1 / 127), Features(data.draw(2, seed=1)), "cosine", 1).mean() < 0.15


def test_the_centre_hides_its_founders():
    space, founders = Space(128, "float32"), data.draw(1024, 128, "dlib")
    centre = choose_centre(space, Features(founders))
    assert (choose_centre(space, Features(founders[1:])) != centre).sum() <= 2
    for one_face in (founders[0] + 1e-3 * founders, np.tile(founders[0], (1024, 1))):
        assert np.ptp(choose_centre(space, Features(one_face))) == 0
