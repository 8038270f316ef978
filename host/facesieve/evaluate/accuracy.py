"""Rank-N, verification and open-set identification, in the terms of ISO/IEC 19795."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from facesieve.errors import InputError
from facesieve.evaluate.pairs import pair_distances
from facesieve.evaluate.tail import extrapolated_threshold
from facesieve.gallery import Gallery
from facesieve.gallery.labels import clean_name, is_missing, listed
from facesieve.standard import Features, Space, as_features

MAX_RANK = 20
MIN_ERRORS = 10  # a rate that rests on fewer false matches is not reported
_TAIL = 200  # false matches enough to place a threshold within a sample


class Point(NamedTuple):
    """A rate, and the threshold that gives it."""

    rate: float
    max_distance: float


class Estimate(Point):
    """A `Point` whose threshold is extrapolated, since the data is too small to measure it."""

    __slots__ = ()


class Evaluation:
    """The accuracy of `features`, where `subjects` names the person in each row.

    Identification enrols each subject's first row and searches for the others. Verification takes pairs of
    rows, whose sorted distances are `genuine` and `impostor`.
    """

    def __init__(
        self,
        features: Features | ArrayLike,
        subjects: Sequence[Any],
        metric: str = "cosine",
        s: float = 1.0,
        c: float = 0.0,
        engine: Any = "auto",
    ) -> None:
        self._features = features = as_features(features)
        self._people = people = _numbered(subjects, len(features))
        space = Space(features.dim, features.dtype, metric, s, c)
        space.check(features)
        self._gallery = lambda: Gallery(features.dim, metric=metric, s=s, c=c, engine=engine)
        _, firsts, sizes = np.unique(people, return_index=True, return_counts=True)
        self.subjects, self.probes = len(firsts), len(people) - len(firsts)
        if self.subjects < 2 or not self.probes:
            raise InputError("evaluating takes two subjects or more, and a subject with two features or more")
        self.genuine, self.impostor = pair_distances(space, features, people)
        self._stranger_pairs = (len(people) ** 2 - int((sizes**2).sum())) // 2

        with self._gallery() as gallery:
            gallery.add(features[firsts])  # so a row's id is its subject's number
            matches = gallery.search(features, k=min(MAX_RANK, self.subjects))
        mate = matches.ids == people[:, None]
        # Every row also plays a stranger, in a search that leaves its own subject out.
        self._strangers = np.sort(np.where(mate[:, 0], matches.distances[:, 1], matches.distances[:, 0]))
        found = np.delete(np.where(mate[:, 0], matches.distances[:, 0], np.inf), firsts)
        self._found = np.sort(found)
        self.cmc: np.ndarray = np.delete(mate, firsts, 0).sum(axis=0).cumsum() / self.probes  # from rank 1

    def roc(self, thresholds: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """FAR and TAR at each threshold."""
        return _within(self.impostor, thresholds), _within(self.genuine, thresholds)

    def open_set(self, thresholds: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """FPIR and FNIR at each threshold. A probe is found if its subject is first and within it."""
        return _within(self._strangers, thresholds), 1 - _within(self._found, thresholds)

    def tar(self, far: float) -> Point | None:
        """The share of genuine pairs accepted at this FAR, or None if there are too few pairs to tell."""
        threshold = _threshold(self.impostor, _checked(far) * len(self.impostor))
        return None if threshold is None else Point(float(self.roc(threshold)[1]), threshold)

    def fnir(self, fpir: float) -> Point | None:
        """The share of probes missed at this FPIR among these subjects, or None if there are too few."""
        threshold = _threshold(self._strangers, _checked(fpir) * len(self._strangers))
        return None if threshold is None else Point(float(self.open_set(threshold)[1]), threshold)

    def for_gallery(self, fpir: float, size: int) -> Point | None:
        """FNIR and the threshold at which a stranger matches any of `size` faces at most `fpir` of the time.

        A stranger's chance of any match is at most the sum over the faces, so this sets FAR to fpir / size.
        With fewer than `subjects_needed` subjects it is an `Estimate`, and with fewer than 30 it is None.
        """
        if self.subjects < subjects_needed(fpir, size):
            guess = extrapolated_threshold(self.impostor, self.subjects, fpir / size)
            return None if guess is None else Estimate(float(self.open_set(guess)[1]), guess)
        far, tail, pairs = fpir / size, self.impostor, len(self.impostor)
        # A rate too rare for the sample needs a search of all pairs.
        if pairs < self._stranger_pairs and far * pairs < _TAIL:
            with self._gallery() as gallery:
                gallery.add(self._features, subjects=self._people.astype(str).tolist())
                close = gallery.duplicates(max_distance=tail[_TAIL], across_subjects=True)
                tail, pairs = np.sort([distance for *_, distance in close]), self._stranger_pairs
        threshold = _threshold(tail, far * pairs)
        return None if threshold is None else Point(float(self.open_set(threshold)[1]), threshold)


def subjects_needed(fpir: float, size: int) -> int:
    """The fewest subjects that can measure a threshold for `size` faces.

    It counts pairs of people, since more photos of the same two say little about a third.
    """
    if size < 1:
        raise InputError(f"the gallery size must be at least 1, not {size}")
    return math.ceil(0.5 + math.sqrt(0.25 + 2 * min(MIN_ERRORS * size / _checked(fpir), 1e300)))


def _checked(rate: float) -> float:
    if not 0 < rate < 1:
        raise InputError(f"a false match rate must be between 0 and 1, not {rate}")
    return rate


def _threshold(false: np.ndarray, errors: float) -> float | None:
    """The loosest threshold that admits at most `errors` of these sorted distances."""
    allowed = math.floor(errors + 1e-6)  # 0.001 × 10,000 must be 10, however it rounds
    if allowed < MIN_ERRORS:
        return None
    return float(np.nextafter(false[min(allowed, len(false) - 1)], -np.inf))


def _within(distances: np.ndarray, thresholds: Any) -> np.ndarray:
    return np.searchsorted(distances, thresholds, "right") / len(distances)


def _numbered(subjects: Sequence[Any], count: int) -> np.ndarray:
    """A number for each row's subject, in order of first appearance."""
    if len(subjects) != count:
        raise InputError(f"there are {len(subjects)} subjects for {count} features")
    numbers: dict[Any, int] = {}
    people = np.empty(count, np.int64)
    for row, subject in enumerate(listed(subjects, "subjects")):
        if is_missing(subject):
            raise InputError(f"row {row} has no subject")
        name = clean_name(subject) if isinstance(subject, str) else subject
        people[row] = numbers.setdefault(name, len(numbers))
    return people
