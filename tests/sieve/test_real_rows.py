"""Real features have outliers and clusters, which Gaussian rows lack."""

import numpy as np
import pytest

from facesieve import CpuEngine
from facesieve.golden import search as golden
from facesieve.sieve import Rows, fit, fit_axes
from facesieve.sieve.axes import LARGE_ROWS
from facesieve.standard import Features, Space, quantize
from tests import cases


@pytest.mark.parametrize(
    "name", ["lfw4800_mbf512", "lfw1580_arcface512", "lfw4000_espmbf512", "lfw4000_dlib128"]
)
def test_real_rows_along_their_own_axes_give_the_golden_answer(shared_data, name, monkeypatch):
    real = np.random.default_rng(0).permutation(np.load(shared_data / f"embeddings/{name}.npy"))
    gallery, queries = quantize(real[8:], "int8"), Features(real[:8])
    space = Space(gallery.dim, "int8")
    # These files are too small to be given axes, so the fit is shown all of one as if it were a sample.
    monkeypatch.setattr(fit, "_without_neighbours", lambda directions: np.ones(len(directions), bool))
    axes = fit_axes(space, LARGE_ROWS, lambda _: gallery, np.random.default_rng(0))
    assert axes.rank
    rows, table = Rows.of(space, gallery, axes), golden.distances(gallery, queries)

    cases.never_climb(monkeypatch)
    hits = CpuEngine(1).search(rows, queries, 10, np.inf, None, None)
    cases.assert_exact(hits, table, 10)
    print(f"{name}: {hits.stats.refined / table.size:.2%} of the rows were refined")
    assert hits.stats.refined < 0.05 * table.size
    limit = np.quantile(table, 0.001)
    cases.assert_exact(CpuEngine(1).search(rows, queries, None, limit, None, None), table, None, limit)
