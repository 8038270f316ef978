"""Choosing a gallery's codebook from a sample of its rows. The choice affects only speed.

Fewer axes make rows shorter, but leave a longer tail, and so more rows have keys above a query's K-th hit.
One pass is enough while those fit the sorter. Closeness to strangers is nearly normal, which gives their
number from the keys' slack and the spread of closeness.
"""

import math
from statistics import NormalDist

import numpy as np

from facesieve.engines.card.build import Build, Shape
from facesieve.engines.card.numbers import CODE_ERROR, Codebook
from facesieve.sieve import Projection, Rows, project

_SAMPLE_ROWS = 2048
_TRIAL_QUERIES = 64
_HARD_QUERY = 0.99  # the share of queries that the axes must serve
_RANK_OF_TENTH = 19  # in 99% of searches, the tenth hit is nearer than the nineteenth typically is
_MARGIN = 1.25  # real faces let through more rows than a normal distribution does
_LEAST_ROWS = 100_000  # a smaller gallery is planned as if it had grown to this
_LEAST_RADIUS = 2.0**-200  # below this, squares of a term's step would soon underflow
_WIDEST_SPREAD = 8  # rows more than this many times the typical radius must not coarsen the others' terms
_NORMAL = NormalDist()


def survey(build: Build, rows: Rows) -> Codebook:
    """The codebook with which a hard top-10 query reads the fewest bytes."""
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False)
    features = rows.read(chosen)
    features = features[features.values.any(axis=1) | (features.offset != 0)]  # without erased rows
    sample = project(rows.space, rows.axes, features, rows.axes.rank or None)

    radii = sample.radius[np.isfinite(sample.radius) & (sample.radius > 0)]
    typical = max(float(np.median(radii)) if len(radii) else 1.0, _LEAST_RADIUS)
    reach = 2 * float(np.clip(radii.max(initial=0), typical, _WIDEST_SPREAD * typical))
    width = None
    if rows.axes.rank and len(radii) > 2 * _TRIAL_QUERIES:
        width = _cheapest_width(build, rows, sample, typical, reach)
    return Codebook(build, rows.space, rows.axes, width, reach, typical)


def suits(old: Codebook, new: Codebook) -> bool:
    """Whether the old one is so near to the new that sending every row again would not pay."""
    return old.width == new.width and 2 / 3 < old.reach / new.reach < 2


def _cheapest_width(build: Build, rows: Rows, sample: Projection, typical: float, reach: float) -> int | None:
    fitting = sample.radius < reach
    coordinates = sample.coordinates[fitting] / typical
    squares = (sample.radius[fitting] / typical) ** 2
    tail_squares = np.maximum(squares[:, None] - np.cumsum(coordinates**2, axis=1), 0)

    # The median passes over the pairs that are one person's.
    products = coordinates[:_TRIAL_QUERIES] @ coordinates[_TRIAL_QUERIES:].T
    spread = max(float(np.median(np.abs(products))) / _NORMAL.inv_cdf(0.75), 1e-9)
    count = max(len(rows), _LEAST_ROWS)
    tenth_hit = _NORMAL.inv_cdf(_RANK_OF_TENTH / count)  # in spreads, and negative

    def cost(width: int | None) -> float:
        slack = 2 * CODE_ERROR[build.values]
        if width:
            left_out = tail_squares[:, width - 1]
            slack += math.sqrt(left_out.mean() * np.quantile(left_out, _HARD_QUERY))
        survivors = _MARGIN * count * _NORMAL.cdf(tenth_hit + slack / spread)
        return math.ceil(survivors / build.depth) * Shape.holding(build, width or rows.space.dim).row_bytes

    # Of equal costs the first wins, and that is the one with the tightest keys.
    whole_words = range(build.word_values, rows.axes.rank, build.word_values)
    return min([None, rows.axes.rank, *reversed(whole_words)], key=cost)
