"""Galleries that are hard to search exactly, and the check of an answer against the golden model."""

import numpy as np

from facesieve.engines.cpu import engine
from facesieve.golden import search as golden
from facesieve.sieve import Axes, Rows, Segment, fit_axes
from facesieve.sieve.axes import LARGE_ROWS, as_basis
from facesieve.standard import Features, quantize

TYPES = ("float64", "float32", "float16", "int8")


def _duplicates(random, rows):
    return rows[random.integers(0, 7, len(rows))]


def _ties(random, rows):
    small = random.integers(-1, 2, rows.shape).astype(float)
    small[:, 0] = 1
    return small


def _most_negative(random, rows):
    return random.choice([-128.0, 127.0, -128.0, -1.0], rows.shape)


def _huge_component(random, rows):
    rows[np.arange(len(rows)), random.integers(0, min(3, rows.shape[1]), len(rows))] = 3e4
    return rows


def _worst_first(random, rows):
    """Every row is nearer to the last one, which is a query, than all before it."""
    return rows[-1] + np.linspace(3, 0, len(rows))[:, None] * rows[0]


SHAPES = {
    "noise": lambda random, rows: rows,
    "common mean": lambda random, rows: rows + 2.2 * random.normal(size=rows.shape[1]),
    "duplicates": _duplicates,
    "ties": _ties,
    "minus 128": _most_negative,
    "small integers": lambda random, rows: np.rint(5 * rows) + np.eye(1, rows.shape[1]) * 40,
    "huge component": _huge_component,
    "wild norms": lambda random, rows: rows * 10 ** random.uniform(-20, 20, (len(rows), 1)),
    "offset 1e4": lambda random, rows: rows + 1e4,
    "nearly alike": lambda random, rows: rows[0] + 1e-6 * rows,
    "worst first": _worst_first,
}


def make(shape, dtype, count, dim, queries=3, seed=0):
    """(gallery, queries). The queries are float64, whatever the gallery is, and the first is its last row."""
    random = np.random.default_rng(seed)
    rows = SHAPES[shape](random, random.normal(size=(count + queries - 1, dim)))
    stored = rows[queries - 1 :]
    if dtype == "float16" and shape == "wild norms":  # beyond float16's range, so a scale carries the norm
        scale = np.abs(stored).max(axis=1)
        gallery = Features((stored / scale[:, None]).astype(dtype), scale)
    else:
        gallery = quantize(stored, dtype, scalars=1 + (seed % 2 or shape == "offset 1e4"))
    return gallery, Features(np.vstack([rows[-1:], rows[: queries - 1]]))


def any_axes(space, features, stops, seed=0):
    """A large gallery's axes, which do not fit `features` and are not quite orthogonal."""
    random = np.random.default_rng(seed)
    centre = fit_axes(space, len(features), features.__getitem__, random).centre
    if not stops:
        return Axes(centre, Axes.plain(space).basis, rows=LARGE_ROWS)
    basis = np.linalg.qr(random.normal(size=(space.dim, stops[-1])))[0].T
    basis += random.choice([0, 1e-3]) * random.normal(size=basis.shape)
    tails = tuple(sorted(random.random(len(stops)), reverse=True))
    return Axes(centre, as_basis(basis), stops, tails, rows=LARGE_ROWS)


def in_segments(space, features, cuts, axes=None):
    axes = axes or fit_axes(space, len(features), features.__getitem__, np.random.default_rng(0))
    segments, lengths = [], np.diff([0, *cuts, len(features)])
    for start, length in zip([0, *cuts], lengths, strict=True):
        segments.append(Segment.in_memory(space, axes, length + 1))
        segments[-1].write(0, features[start : start + length])
    return Rows(space, axes, segments, lengths.tolist())


def never_climb(monkeypatch):
    """Have the CPU engine go down its ladder at once, and stay there whatever gets through."""
    plan_for = engine.plan_for

    def stubborn(task):
        plan = plan_for(task)
        few = min(plan.postponed, 50)  # so that the list of postponed rows fills
        return plan._replace(
            hits=0, dense=False, postponed=few, costs=plan.costs._replace(climbs=(np.inf,) * 5)
        )

    monkeypatch.setattr(engine, "plan_for", stubborn)
    monkeypatch.setattr(engine, "_prepare", getattr(engine._prepare, "__wrapped__", engine._prepare))


def assert_exact(hits, table, k, max_distance=np.inf, mask=None, groups=None):
    """`hits` are, bit for bit, what sorting the golden `table` of distances gives."""
    rows, distances = zip(*golden.select(table, k, max_distance, mask, groups), strict=True)
    np.testing.assert_array_equal(hits.counts, [len(each) for each in rows])
    np.testing.assert_array_equal(hits.rows, np.concatenate(rows))
    np.testing.assert_array_equal(hits.distances, np.concatenate(distances))
