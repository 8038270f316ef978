"""Clause 6.2's comparison: two features in, a distance out."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from facesieve.errors import InputError
from facesieve.native.cores import cores
from facesieve.native.jit import inline, kernel
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.native.threads import Threads, claim, collect, share, this_call, up_to
from facesieve.standard.distance import Rule, correct, measure, restore, restore_row
from facesieve.standard.features import DTYPES, KINDS, MAX_DIM, Features, Packed, as_features
from facesieve.standard.space import Space, check_calibration, in_range

_PIECE = 128  # pairs that a thread claims


def compare(
    a: Features | ArrayLike, b: Features | ArrayLike, metric: str = "cosine", s: float = 1.0, c: float = 0.0
) -> Any:
    """The distance between two features, each of shape (d,), as a float.

    Two (n, d) arrays are compared row by row, and one feature with every row of the other side; both give
    an (n,) array. `s` and `c` calibrate the distance. A factor that undoes quantisation is not one of
    them, but the `scale` of `Features`.
    """
    if type(a) is type(b) is np.ndarray and a.ndim == 1 and a.shape == b.shape:
        try:  # checking a pair would take longer than comparing it, so only a failure is looked into
            rule, kinds = _plain_rule(len(a), metric, s, c), (KINDS[a.dtype], KINDS[b.dtype])
        except (KeyError, TypeError, InputError):
            pass
        else:
            if not math.isnan(distance := _compare_pair(rule, a.tobytes(), b.tobytes(), kinds)):
                return distance
    a, b = as_features(a), as_features(b)
    if a.dim != b.dim:
        raise InputError(f"the features have different dimensions: {a.dim} and {b.dim}")
    if a.model and b.model and a.model != b.model:
        raise InputError(f"the features come from different models: {a.model!r} and {b.model!r}")
    if len(a) != len(b) and 1 not in (len(a), len(b)):
        raise InputError(f"rows are compared in pairs, but one side has {len(a)} and the other {len(b)}")
    try:
        space = _space(a.dim, metric, s, c)
    except TypeError:  # unhashable, and so not valid either: let Space say why
        space = _new_space(a.dim, metric, s, c)
    return compare_in(space, a, b)


def compare_in(space: Space, a: Features, b: Features) -> Any:
    """`compare` under the settings of a gallery, for features of its dimension that pair up."""
    distances = np.empty(len(a) if len(b) == 1 else len(b))
    if not _compare_all(space.rule, a, b, distances):
        space.check(a, "in the first features, row")
        space.check(b, "in the second features, row")
    return float(distances[0]) if a.values.ndim == b.values.ndim == 1 else distances


def _new_space(dim: int, metric: str, s: float, c: float) -> Space:
    space = Space(dim, DTYPES[0], metric, s, c)
    check_calibration(metric, s)
    return space


_space = lru_cache(32)(_new_space)


@lru_cache(32)
def _plain_rule(dim: int, metric: str, s: float, c: float) -> tuple[Any, ...]:
    return tuple(_space(dim, metric, s, c).rule)  # Numba takes a named tuple more slowly


def _compare_all(rule: Rule, a: Features, b: Features, out: np.ndarray) -> bool:
    step = min(a.kernel_step(), b.kernel_step())
    if len(out) <= step:
        return not _compare(rule, a.packed(), b.packed(), out, up_to(min(cores(), len(out) // _PIECE)))
    pieces = [slice(start, start + step) for start in range(0, len(out), step)]
    return all(
        _compare_all(rule, a if len(a) == 1 else a[x], b if len(b) == 1 else b[x], out[x]) for x in pieces
    )


@inline
def _distance(rule: Rule, x: Pointer, x_square: float, y: Pointer, y_square: float) -> float:
    """NaN, if either feature has no distances."""
    fit = in_range(rule, x_square) and in_range(rule, y_square)
    return correct(rule, measure(rule, x, x_square, y, y_square)) if fit else np.nan


@kernel
def _compare_pair(fields: tuple[Any, ...], a: bytes, b: bytes, kinds: tuple[int, int]) -> float:
    rule, x, y = Rule(*fields), scratch(np.float64, MAX_DIM), scratch(np.float64, MAX_DIM)
    first, second = pointer(a, np.uint8), pointer(b, np.uint8)
    x_square = restore(rule, first, kinds[0], 1.0, 0.0, x, second)
    return _distance(rule, x, x_square, y, restore(rule, second, kinds[1], 1.0, 0.0, y, second))


@kernel
def _compare(rule: Rule, a: Packed, b: Packed, out: np.ndarray, threads: Threads) -> int:
    """Fill `out`, and return how many pairs have a feature that has no distance."""
    x, y, job = scratch(np.float64, MAX_DIM), scratch(np.float64, MAX_DIM), share(threads, this_call())
    x_square = y_square = 0.0
    bad, start = 0, claim(job) * _PIECE
    while start < out.size:
        for row in range(start, min(start + _PIECE, out.size)):
            if row == start or a.values.shape[0] > 1:
                x_square = restore_row(rule, a, min(row, a.values.shape[0] - 1), x)
            if row == start or b.values.shape[0] > 1:
                y_square = restore_row(rule, b, min(row, b.values.shape[0] - 1), y)
            out[row] = _distance(rule, x, x_square, y, y_square)
            bad += math.isnan(out[row])
        start = claim(job) * _PIECE
    return collect(threads, job, bad)
