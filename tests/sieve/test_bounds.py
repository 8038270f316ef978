"""The key itself, on every row: a search can be right by luck while its bound is wrong."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from facesieve.golden import search as golden
from facesieve.native.jit import kernel
from facesieve.native.memory import pointer
from facesieve.sieve import Axes, Rows, fit_axes, project
from facesieve.sieve.axes import LARGE_ROWS
from facesieve.sieve.bound import QueryTerms
from facesieve.sieve.encode import coarse_queries, fine_query
from facesieve.sieve.layout import MAX_STOPS, FineTerms, Shape
from facesieve.sieve.projection import rotate
from facesieve.standard import METRICS, Features, Space
from tests import cases
from tests.bench import data

ZERO = 128


@kernel
def fine_queries(shape, queries, rotation, levels, codes, terms):
    for i in range(len(codes)):
        own = pointer(codes, np.int8) + i * codes.shape[1]
        fine_query(Shape(shape), queries, rotation, i, levels, np.int64(ZERO), own, QueryTerms(terms)[i])


def column(rows, name, part=0):
    """(rows, numbers), whatever the column's interleaving."""
    stored = rows.segments[0].sketch.parts[name][part]
    return np.ascontiguousarray(stored.transpose(0, 2, 1)).reshape(-1, stored.shape[1])[: len(rows)]


def short(rows, name, part=0):
    return (column(rows, name, part)[:, 0].astype(np.uint32) << 16).view(np.float32)


def nibbles(rows, band):
    fours = column(rows, "coarse_codes", band).view(np.uint8).reshape(len(rows), -1, 4)
    return np.concatenate([fours >> 4, fours & 15], axis=2).reshape(len(rows), -1)


def keys(rows, sums, scale, offset, error, tail, asked):
    """The formula of sieve/bound.py in float32, (queries, rows)."""
    radius, asked = column(rows, "radius").view(np.float32)[:, 0], asked[:, None]
    key = scale * (asked["step"] * sums.astype(np.float32) + asked["shift"]) + offset * asked["total"]
    key += error * asked["length"] + radius * asked["miss"] + tail * asked["tail"] - radius * radius / 2
    assert key.dtype == np.float32
    return key + asked["bias"]


def fine_keys(rows, queries, levels=127):
    layout, packed = rows.layout, queries.packed()
    codes, asked = (
        np.empty((len(queries), layout.fine_width), np.int8),
        np.empty(len(queries), QueryTerms.dtype),
    )
    rotation = rotate(rows.space, rows.axes, packed, 1)
    fine_queries(layout.shape, packed, rotation, levels, codes, asked.view(np.uint8))
    own = (
        rows.segments[0].values[: len(rows)] if layout.own_codes else column(rows, "fine_codes").view(np.int8)
    )
    terms = column(rows, "fine_terms").view(FineTerms.dtype)[:, 0]
    sums = codes.astype(float) @ (own.astype(float) + ZERO).T
    return keys(rows, sums, terms["scale"], terms["offset"], terms["error"], terms["tail"], asked)


def coarse_keys(rows, queries):
    """The keys at each stop."""
    layout, packed = rows.layout, queries.packed()
    codes = np.empty((len(queries), layout.stops[-1]), np.int8)
    asked = np.empty((len(queries), MAX_STOPS), QueryTerms.dtype)
    rotation = rotate(rows.space, rows.axes, packed, 1)
    coarse_queries(layout.shape, packed, rotation, codes, asked.reshape(-1).view(np.uint8))
    sums = np.float32(0)
    for band, own in enumerate(np.split(codes, layout.stops[:-1], axis=1)):
        sums = sums + layout.weights[band] * (own.astype(float) @ nibbles(rows, band).T).astype(np.float32)
        error, tail = short(rows, "coarse_error", band), short(rows, "coarse_tail", band)
        yield keys(rows, sums, short(rows, "coarse_scale"), 0, error, tail, asked[:, band])


def closeness(gallery, queries, metric):
    distances = golden.distances(gallery, queries, metric)
    return -(distances if metric == "cosine" else distances**2 / 2)


def assert_bounded(gallery, queries, metric, axes):
    rows, truth = (
        Rows.of(Space(gallery.dim, gallery.dtype, metric), gallery, axes),
        closeness(gallery, queries, metric),
    )
    for found in (fine_keys(rows, queries), fine_keys(rows, queries, 64), *coarse_keys(rows, queries)):
        assert (found >= truth).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", cases.TYPES)
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_the_key_is_never_below_the_closeness(shape, dtype, metric):
    # In one or two dimensions Cauchy–Schwarz is tight, so only the slack for rounding is left. So it is for
    # the tails where one or no dimension is left out, and for a query that is one of the rows.
    sizes = [
        (1100, 1, ()),
        (200, 2, ()),
        (1100, 3, ()),
        (200, 33, (32,)),
        (1100, 64, (32, 64)),
        (200, 150, (32, 64, 96)),
    ]
    for seed, (count, dim, stops) in enumerate(sizes):
        if not (dim == 1 and shape == "worst first"):
            gallery, queries = cases.make(shape, dtype, count, dim, 6, seed)
            assert_bounded(
                gallery, queries, metric, cases.any_axes(Space(dim, dtype, metric), gallery, stops, seed)
            )


@pytest.mark.parametrize("size", [1e-70, 1e-30, 1e-19, 1e14, 1e16, 1e70])
@pytest.mark.parametrize(("dim", "stops"), [(5, ()), (64, (32,))])
def test_the_key_holds_beyond_float32(size, dim, stops):
    gallery, queries = cases.make("noise", "float64", 200, dim)
    axes = cases.any_axes(Space(dim, "float64", "euclidean"), gallery, stops)
    for asked in (queries, Features(queries.values * size)):
        assert_bounded(Features(gallery.values * size), asked, "euclidean", axes)


@pytest.mark.parametrize("seed", range(6))
def test_tails_pay_for_all_that_the_axes_and_their_rounding_leave_out(seed):
    space = Space(64, "float64", "euclidean")
    gallery = cases.make("wild norms", "float64", 300, 64, seed=seed)[0]
    axes = cases.any_axes(space, gallery, (32, 64), seed)
    for width in (32, 64, None):
        coordinates, tail, radius = project(space, axes, gallery, width)
        slack = 1e-12 * np.outer(radius, radius)
        assert (
            coordinates @ coordinates.T + np.outer(tail, tail) + slack >= gallery.values @ gallery.values.T
        ).all()


def test_tails_pay_for_rounding_where_the_axes_leave_nothing_out():
    space, gallery = Space(64, "float64", "euclidean"), cases.make("noise", "float64", 300, 64)[0]
    hadamard = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6) / 8  # exactly orthonormal
    coordinates, tail, _ = project(space, Axes(np.zeros(128), hadamard, (64,), (0.0,)), gallery, 64)
    assert (coordinates @ coordinates.T + np.outer(tail, tail) >= gallery.values @ gallery.values.T).all()


def test_a_projection_takes_only_whole_steps_of_axes():
    space, gallery = Space(64, "float64"), cases.make("noise", "float64", 3, 64)[0]
    for width in (0, 10, 64):
        with pytest.raises(ValueError, match="multiple of 32 up to 32"):
            project(space, cases.any_axes(space, gallery, (32,)), gallery, width)


def test_a_coarse_error_is_never_below_what_the_codes_miss():
    space, gallery = Space(64, "float64", "euclidean"), cases.make("noise", "float64", 300, 64)[0]
    rows = Rows.of(space, gallery, replace(Axes.plain(space), rows=LARGE_ROWS))
    decoded = short(rows, "coarse_scale")[:, None] * (nibbles(rows, 0) - 7.5)
    assert (short(rows, "coarse_error") >= np.linalg.norm(gallery.values - decoded, axis=1)).all()


def fitted(model, dtype, dim=512):
    gallery, queries = (
        data.as_type(data.draw(3000, dim, model), dtype),
        Features(data.draw(4, dim, model, seed=1)),
    )
    space, crowd = Space(dim, dtype), Features(data.as_type(data.draw(LARGE_ROWS, dim, model, seed=2), dtype))
    rows = Rows.of(
        space, Features(gallery), fit_axes(space, LARGE_ROWS, crowd.__getitem__, np.random.default_rng(0))
    )
    return rows, queries, closeness(gallery, queries, "cosine")


@pytest.mark.parametrize(
    ("model", "dtype", "dim", "fine", "coarse"),
    [("mbf512", "float32", 512, 0.03, 0.13), ("dlib128", "int8", 128, 0.002, 0.025)],
)
def test_fitted_axes_keep_the_key_tight(model, dtype, dim, fine, coarse):
    rows, queries, truth = fitted(model, dtype, dim)
    assert (fine_keys(rows, queries) - truth).mean() < fine
    assert (list(coarse_keys(rows, queries))[-1] - truth).mean() < coarse


def test_small_int8_values_still_fill_the_coarse_codes():
    space, queries = Space(512, "int8"), Features(data.draw(2, seed=1))
    gallery = Features(np.rint(data.draw(200) * 127).astype(np.int8), 1 / 127)
    (found,) = coarse_keys(Rows.of(space, gallery, replace(Axes.plain(space), rows=LARGE_ROWS)), queries)
    assert (found - closeness(gallery, queries, "cosine")).mean() < 0.125
