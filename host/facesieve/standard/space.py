"""What features must have in common to be compared, and the check that they do."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from facesieve.errors import InputError
from facesieve.native.cores import cores
from facesieve.native.jit import inline, kernel
from facesieve.native.memory import scratch
from facesieve.native.threads import Threads, claim, collect, share, this_call, up_to
from facesieve.standard.distance import EUCLIDEAN, Rule, restore_row
from facesieve.standard.features import MAX_DIM, Features, Packed, feature_dtype, padded_dim

METRICS = ("cosine", "euclidean", "normalized_euclidean")
LIMIT = 1e75  # of norms, S and C, so that the product of two squared norms stays within float64
MOST_CALIBRATION = 10  # of s, under the normalised metrics. Quantisers multiply by 64 or more.
_PIECE = 256  # rows that a thread claims


@dataclass(frozen=True)
class Space:
    """A dimension, a stored type, a metric, and the calibration `s` and `c` of the distance."""

    dim: int
    dtype: np.dtype
    metric: str = "cosine"
    s: float = 1.0
    c: float = 0.0

    def __post_init__(self) -> None:
        padded_dim(self.dim)
        if not isinstance(self.metric, str) or self.metric not in METRICS:
            raise InputError(f"metric must be one of {', '.join(METRICS)}, not {self.metric!r}")
        if not isinstance(self.s, Real) or not 1 / LIMIT <= _plain(self.s) <= LIMIT:
            raise InputError(f"s must be a positive number from {1 / LIMIT:g} to {LIMIT:g}, not {self.s!r}")
        if not isinstance(self.c, Real) or not abs(_plain(self.c)) <= LIMIT:
            raise InputError(f"c must be a number from {-LIMIT:g} to {LIMIT:g}, not {self.c!r}")
        for name, kind in (("dim", int), ("dtype", feature_dtype), ("s", float), ("c", float)):
            object.__setattr__(self, name, kind(getattr(self, name)))

    @property
    def padded(self) -> int:
        """The standard's dimension for these features."""
        return padded_dim(self.dim)

    @cached_property
    def width(self) -> int:
        """The dimension as the sieve stores it: the next multiple of 128."""
        return math.ceil(self.dim / 128) * 128

    @cached_property
    def rule(self) -> Rule:
        return Rule(METRICS.index(self.metric), self.s, self.c, self.dim, self.width)

    def check(self, features: Features, what: str = "row", first: int = 0, threads: int = 0) -> None:
        """Raise unless all `features` have a distance here. Errors count `what`s from `first`."""
        if features.dim != self.dim:
            raise InputError(f"{what} {first} has dimension {features.dim}, but {self.dim} is expected")
        count = len(features)
        if count <= _PIECE and not _up_to_fault(self.rule, features.packed(), up_to(1)):
            return
        for start, chunk in features.chunks(features.kernel_step()):
            if _up_to_fault(
                self.rule, packed := chunk.packed(), up_to(min(threads or cores(), count // _PIECE))
            ):
                row = _up_to_fault(self.rule, packed, up_to(1)) - 1
                raise InputError(f"{what} {first + start + row} {self._fault(chunk[row])}")

    def _fault(self, feature: Features) -> str:
        for name, test in (("NaN", np.isnan), ("infinity", np.isinf)):
            if (found := test(feature.values)).any():
                return f"holds {name}, at place {found.argmax()}"
        with np.errstate(over="ignore"):
            peak = np.abs(feature.restore()).max()
        if peak == 0:
            return f"is a zero vector, which has no direction for the {self.metric} metric"
        return f"has a norm above {LIMIT:g}" if peak > 1 else f"has a norm below {1 / LIMIT:g}"


def check_calibration(metric: str, s: float) -> None:
    """Refuse an `s` that can only be the standard's S, which undoes quantisation, in the wrong place.

    Normalising has undone that already, so it would shrink every distance until strangers matched. Plain
    Euclidean distances have no natural size, and any `s` may be meant.
    """
    if metric != "euclidean" and not 1 / MOST_CALIBRATION <= s <= MOST_CALIBRATION:
        raise InputError(
            f"s = {s:g} would distort every {metric} distance, and it must be from 1/{MOST_CALIBRATION} to "
            f"{MOST_CALIBRATION}. The standard's S, which undoes quantisation, belongs to the features",
            python="give it as Features(values, scale)",
            shell="leave out --s, and give it in the file as the scale",
            http="leave out s, and send it as the features' scale",
        )


def _plain(number: Any) -> Any:
    """A Python number, which compares with any float without overflowing."""
    return number.item() if isinstance(number, np.generic) else number


@inline
def in_range(rule: Rule, square: float) -> bool:
    """Whether a feature with this squared norm has distances. NaN and infinity show in the norm."""
    return square <= LIMIT**2 and (rule.metric == EUCLIDEAN or square >= LIMIT**-2)


@kernel
def _up_to_fault(rule: Rule, features: Packed, threads: Threads) -> int:
    """0 if all rows have distances. Otherwise, on one thread, 1 more than the first row that has none."""
    restored, job, count = scratch(np.float64, MAX_DIM), share(threads, this_call()), features.values.shape[0]
    start = claim(job) * _PIECE
    while start < count:
        for row in range(start, min(start + _PIECE, count)):
            if not in_range(rule, restore_row(rule, features, row, restored)):
                return collect(threads, job, row + 1)
        start = claim(job) * _PIECE
    return collect(threads, job, np.int64(0))
