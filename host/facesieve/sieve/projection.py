"""Features as the bound sees them: from the centre, along the axes, with a tail for what those leave out.

A feature's *point* is its restored vector, normalised unless the metric is Euclidean. With the centre m,
a row is y = point − m and a query is w = point − m. Every metric then ranks by

    closeness = −‖y − w‖²/2 = y·w − ‖y‖²/2 − ‖w‖²/2.

Let A be the first axes, a = A·y and p = A·w. A lengthens no vector, so I − AᵀA is positive semi-definite,
and Cauchy–Schwarz holds for the product that it defines:

    y·w = a·p + yᵀ(I − AᵀA)w  ≤  a·p + tail(y)·tail(w),     where tail(y)² = ‖y‖² − ‖a‖².

The axes need not be orthogonal, nor fit the rows.

Rounding. The rotation is in float32, of y/‖y‖, so the computed a is within η‖y‖ of the true one, where
η = (d + 2)·√rank·2⁻²⁴. That moves a·p by at most (2η + η²)‖y‖‖w‖, and tail(y)² by as much of ‖y‖². Adding
5η‖y‖² to each squared tail pays for both, by Cauchy–Schwarz again.
"""

import math
from typing import NamedTuple

import numpy as np

from facesieve.native.cores import cores
from facesieve.native.jit import frozen, inline, kernel, routine
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.native.threads import Threads, claim, collect, share, this_call, up_to
from facesieve.native.vector import load, multiply_add, splat, store
from facesieve.sieve.axes import AXIS_STEP, MAX_RANK, PANEL, Axes
from facesieve.standard import MAX_DIM, Features, Space
from facesieve.standard.distance import COSINE, EUCLIDEAN, Rule, dot, restore_row
from facesieve.standard.features import Packed

_GROUP = 6  # features rotated at a time: their sums fill the registers of AVX2
_GROUP_VALUES = _GROUP * MAX_RANK
_PIECE = 4 * _GROUP  # features that a thread claims


class Projection(NamedTuple):
    coordinates: np.ndarray  # float64 (n, width)
    tail: np.ndarray  # float64 (n,)
    radius: np.ndarray  # float64 (n,): ‖y‖


class Rotation(NamedTuple):
    """Features along all of a gallery's axes, as kernels take them. It is empty if there are none."""

    directions: np.ndarray  # float32 (n, rank): A·y/‖y‖
    radii: np.ndarray  # float64 (n,): ‖y‖


NO_ROTATION = Rotation(frozen(np.empty((0, 0), np.float32)), frozen(np.empty(0)))


def rotate(space: Space, axes: Axes, features: Packed, threads: int) -> Rotation:
    if not axes.rank:
        return NO_ROTATION
    count = len(features.values)
    directions = np.empty((count, axes.rank), np.float32)
    radii = np.empty(count)
    shared = up_to(min(threads, count // _PIECE))
    _rotate(space.rule, axes.centre, axes.panels, features, directions, radii, shared)
    return Rotation(frozen(directions), frozen(radii))


def project(space: Space, axes: Axes, features: Features, width: int | None) -> Projection:
    """`features` along the first `width` axes, or for None, in their own d coordinates with no tail."""
    if width is not None and width not in range(AXIS_STEP, axes.rank + 1, AXIS_STEP):
        raise ValueError(f"the width must be a multiple of {AXIS_STEP} up to {axes.rank}, not {width}")
    packed, count = features.packed(), len(features)
    rotation = rotate(space, axes, packed, cores()) if width else NO_ROTATION
    projection = Projection(np.empty((count, width or space.dim)), np.empty(count), np.empty(count))
    _project(space.rule, axes.centre, packed, rotation, projection)
    return projection


@inline
def norm(vector: Pointer, width: int) -> float:
    return math.sqrt(dot(vector, vector, width))


@routine
def centred(rule: Rule, centre: Pointer, features: Packed, row: int, out: Pointer) -> float:
    """Put a feature's point less the centre in `out`, and return the factor that normalised it."""
    square = restore_row(rule, features, row, out)
    unit = 1.0 if rule.metric == EUCLIDEAN else 1.0 / math.sqrt(square)
    factor = unit if rule.metric == COSINE else 1.0  # restore_row has normalised for the other metric
    for i in range(rule.dim):
        out[i] = out[i] * factor - centre[i]
    return unit


@routine
def rotated(rule: Rule, rotation: Rotation, row: int, width: int, out: Pointer) -> float:
    """Put a feature's first `width` coordinates along the axes in `out`, and return its tail."""
    rank = rotation.directions.shape[1]
    direction = pointer(rotation.directions, np.float32) + row * rank
    radius = pointer(rotation.radii, np.float64)[row]
    for i in range(width):
        out[i] = direction[i] * radius
    rounding = (rule.dim + 2) * math.sqrt(rank) * 2.0**-24
    return math.sqrt(max(0.0, radius * radius * (1 + 5 * rounding) - dot(out, out, width)))


@inline
def _rotate_group(vectors: Pointer, dim: int, panel: Pointer, out: Pointer) -> None:
    """The coordinates of _GROUP vectors along one panel of axes. Each vector has MAX_RANK places."""
    sums0 = sums1 = sums2 = sums3 = sums4 = sums5 = splat(np.float32(0), PANEL)
    for i in range(dim):
        axes = load(panel + i * PANEL, PANEL)
        sums0 = multiply_add(axes, vectors[i], sums0)
        sums1 = multiply_add(axes, vectors[MAX_RANK + i], sums1)
        sums2 = multiply_add(axes, vectors[2 * MAX_RANK + i], sums2)
        sums3 = multiply_add(axes, vectors[3 * MAX_RANK + i], sums3)
        sums4 = multiply_add(axes, vectors[4 * MAX_RANK + i], sums4)
        sums5 = multiply_add(axes, vectors[5 * MAX_RANK + i], sums5)
    store(out, sums0)
    store(out + MAX_RANK, sums1)
    store(out + 2 * MAX_RANK, sums2)
    store(out + 3 * MAX_RANK, sums3)
    store(out + 4 * MAX_RANK, sums4)
    store(out + 5 * MAX_RANK, sums5)


@kernel
def _rotate(
    rule: Rule,
    centre: np.ndarray,
    panels: np.ndarray,
    features: Packed,
    directions: np.ndarray,
    radii: np.ndarray,
    threads: Threads,
) -> None:
    count, rank = directions.shape
    point = scratch(np.float64, MAX_DIM)
    before = scratch(np.float32, _GROUP_VALUES)
    after = scratch(np.float32, _GROUP_VALUES)
    job = share(threads, this_call())
    start = claim(job) * _PIECE
    while start < count:
        for first in range(start, min(start + _PIECE, count), _GROUP):
            size = min(_GROUP, count - first)
            for member in range(_GROUP):
                if member < size:  # the others repeat the last one
                    centred(rule, pointer(centre, np.float64), features, first + member, point)
                    radii[first + member] = radius = norm(point, rule.width)
                    unit = 1.0 / radius if radius else 0.0
                for i in range(rule.dim):
                    before[member * MAX_RANK + i] = point[i] * unit
            for axis in range(0, rank, PANEL):
                _rotate_group(before, rule.dim, pointer(panels, np.float32) + axis * rule.dim, after + axis)
            for member in range(size):
                direction = pointer(directions, np.float32) + (first + member) * rank
                for i in range(rank):
                    direction[i] = after[member * MAX_RANK + i]
        start = claim(job) * _PIECE
    collect(threads, job, np.int64(0))


@kernel
def _project(rule: Rule, centre: np.ndarray, features: Packed, rotation: Rotation, out: Projection) -> None:
    count, width = out.coordinates.shape
    point = scratch(np.float64, MAX_DIM)
    for row in range(count):
        coordinates = pointer(out.coordinates, np.float64) + row * width
        if rotation.radii.size:
            out.tail[row] = rotated(rule, rotation, row, width, coordinates)
            out.radius[row] = rotation.radii[row]
        else:
            centred(rule, pointer(centre, np.float64), features, row, point)
            for i in range(width):
                coordinates[i] = point[i]
            out.tail[row] = 0.0
            out.radius[row] = norm(point, rule.width)
