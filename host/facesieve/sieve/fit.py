"""Fitting axes to a gallery, so that they describe its crowd and no one in it.

Axes outlive the rows that they came from. Someone who holds the axes and every remaining row could solve
for an erased face if the fit were exact. Four things prevent that:

- The fit sees a secret random sample of at most a quarter of the rows.
- The sample keeps one row of each set of near neighbours, so a person with many rows counts once.
- Each row's weight is bounded, and noise that is never stored is added to the mean and the covariance.
- The axes of each band are mixed at random, so only the space that they span is kept.

Mixing also gives all of a band's coordinates the same spread, so that one step suits all their codes.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from facesieve.sieve.axes import AXIS_STEP, CENTRE_ROWS, LARGE_ROWS, MAX_RANK, Axes, as_basis
from facesieve.standard import Features, Space

_SAMPLE_SHARE = 4  # the sample is one row in this many, or fewer
_SAMPLE_FOR_CENTRE = 1024
_SAMPLE_FOR_AXES = 8192
_LEAST_CROWD = 128  # with fewer different people in the sample, nothing is fitted
_HELD_OUT = 512  # rows of the sample that measure the tails, and are not in the covariance

_NEIGHBOUR_SPREADS = 4.0  # near neighbours are this many times as alike as strangers typically are
_MOST_ALIKE = 0.9  # or have this cosine, in so few dimensions that strangers are that alike
_BLOCK = 512  # rows compared at a time
_CENTRE_NOISE = 2.0  # times the mean's own uncertainty
_COVARIANCE_NOISE = 0.05  # on each entry of the sum of the unit rows' outer products

# A stop is where the axes leave out this share of a row's squared norm. A threshold is met by the first.
_TAIL_SHARES = (0.16, 0.05, 0.008)
_HARMLESS_TAIL_SHARE = 0.02
_WORTH_ROTATING = 0.7  # the first stop must be within this share of the dimension


def fit_axes(
    space: Space,
    count: int,
    read: Callable[[np.ndarray], Features],
    random: np.random.Generator | None = None,
) -> Axes:
    """Axes for `count` rows. `read` gives the rows at some sorted positions below that.

    `random` is for tests. The default draws its seed from the system, and forgets it.
    """
    plain = Axes.plain(space)
    if count < CENTRE_ROWS:
        return plain
    random = random or np.random.default_rng()
    rotating = count >= LARGE_ROWS and 2 * AXIS_STEP <= space.dim <= MAX_RANK
    size = min(count // _SAMPLE_SHARE, _SAMPLE_FOR_AXES if rotating else _SAMPLE_FOR_CENTRE)
    sample = read(np.sort(random.choice(count, size, replace=False)))
    points = random.permutation(_points(space, sample))

    rough_centre = np.median(points[:_SAMPLE_FOR_CENTRE], axis=0)
    crowd = points[_without_neighbours(_directions(points - rough_centre))]
    if len(crowd) < _LEAST_CROWD:
        return Axes(plain.centre, plain.basis, rows=count)
    centre = _noisy_mean(crowd, rough_centre, random)

    basis, stops, tails = plain.basis, plain.stops, plain.tails
    held_out = crowd[:_HELD_OUT] - centre
    if rotating and len(crowd) > 2 * _HELD_OUT:
        principal = _principal_axes(_directions(crowd[_HELD_OUT:] - centre), random)
        stops, tails = _choose_stops(_directions(held_out) @ principal.T)
        basis = _mixed(principal, stops, random) if stops else basis
    padded_centre = np.pad(centre, (0, space.width - space.dim))
    return Axes(padded_centre, basis, stops, tails, _misfit_tail(held_out, basis), count)


def _points(space: Space, features: Features) -> np.ndarray:
    points = features.restore()
    if space.metric != "euclidean":
        points /= _norms(points)[:, None]
    return points


def _norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _directions(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors in float32, and zero for a zero vector."""
    norms = _norms(vectors)
    return (vectors / np.where(norms > 0, norms, 1)[:, None]).astype(np.float32)


def _without_neighbours(directions: np.ndarray) -> np.ndarray:
    """Which rows have no near neighbour before them."""
    first = directions[:_BLOCK]
    # The median ignores the pairs that are one person's. Of a normal variable it is 0.674 deviations.
    spread = np.median(np.abs(first @ first.T)) / 0.674
    alike = min(_NEIGHBOUR_SPREADS * spread, _MOST_ALIKE)
    alone = _norms(directions) > 0  # a row at the very centre is a copy of many
    for start in range(0, len(directions), _BLOCK):
        block = directions[start : start + _BLOCK]
        cosines = block @ directions[: start + _BLOCK].T
        cosines[:, start:] = np.tril(cosines[:, start:], -1)
        alone[start : start + _BLOCK] &= cosines.max(axis=1) <= alike
    return alone


def _noisy_mean(points: np.ndarray, near: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The mean, in which no point counts as more than twice as far from `near` as most are."""
    offsets = points - near
    norms = _norms(offsets)
    typical = np.median(norms)
    weights = 2 * typical / np.maximum(norms, 2 * typical)
    count, dim = points.shape
    noise = random.normal(0, _CENTRE_NOISE * typical / np.sqrt(count * dim), dim)
    return near + weights @ offsets / count + noise


def _principal_axes(directions: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An axis in each row, the one with the most energy first."""
    covariance = (directions.T @ directions).astype(np.float64)
    covariance += random.normal(0, _COVARIANCE_NOISE, covariance.shape)  # `eigh` reads one triangle
    return np.linalg.eigh(covariance)[1].T[::-1]


def _choose_stops(coordinates: np.ndarray) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The stops and their tails, from held-out unit rows along all axes. None, if rotating would not pay."""
    dim = coordinates.shape[1]
    left_out = 1 - np.cumsum(np.mean(coordinates**2, axis=0))
    widths = range(AXIS_STEP, dim + 1, AXIS_STEP)
    enough = ([width for width in widths if left_out[width - 1] <= share] for share in _TAIL_SHARES)
    stops = tuple(sorted({min(found, default=widths[-1]) for found in enough}))
    if stops[0] > _WORTH_ROTATING * dim:
        return (), ()
    return stops, tuple(max(0.0, float(left_out[stop - 1])) for stop in stops)


def _mixed(principal: np.ndarray, stops: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    bands = []
    for start, stop in pairwise((0, *stops)):
        mixing, triangle = np.linalg.qr(random.normal(size=(stop - start, stop - start)))
        mixing *= np.sign(np.diag(triangle))  # or some rotations would be likelier than others
        bands.append(mixing @ principal[start:stop])
    return as_basis(np.vstack(bands))


def _misfit_tail(held_out: np.ndarray, basis: np.ndarray) -> float:
    """A tail that very few rows like these have."""
    squares = _norms(held_out) ** 2
    tail_squares = np.maximum(0, squares - _norms(held_out @ basis.T) ** 2)
    harmless = _HARMLESS_TAIL_SHARE * np.median(squares)
    return float(np.sqrt(2 * np.quantile(tail_squares, 0.99) + harmless))
