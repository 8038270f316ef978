"""The warning for a threshold that lets strangers through."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from facesieve.errors import InputError
from facesieve.standard import Features, Space
from facesieve.standard.comparison import compare_in

_SAMPLE = 48  # rows, which make 1,128 pairs
_FEWEST_PAIRS = 15
_LARGE_SHARE = 0.1  # of the pairs of different subjects
_LARGE_SHARE_UNNAMED = 0.5  # of the pairs of rows with no subject, many of which may be one person


class ThresholdWatch:
    """Warns, once, of a threshold that admits a large share of a gallery's own unrelated pairs.

    Such a threshold is usually one that was published for another metric or model.
    """

    def __init__(self) -> None:
        self._sampled_at = 0  # the gallery's rows at that time
        self._distances = np.empty(0)  # of unrelated pairs, in order
        self._loose = math.inf  # the least threshold that deserves a warning
        self._warned = False

    def check(
        self,
        limit: float,
        space: Space,
        live: np.ndarray,
        groups: np.ndarray,
        read: Callable[[np.ndarray], Features],
    ) -> None:
        """`live` and `groups` have an entry for each row, and `read` gives the features of some rows."""
        if self._warned or limit == math.inf:
            return
        if not self._sampled_at / 2 <= len(live) <= self._sampled_at * 1.5:
            self._sampled_at = len(live)
            with suppress(InputError):  # a sampled row is damaged, which is for a search to say if it matters
                self._sample(space, live, groups, read)
        if limit >= self._loose:
            self._warned = True
            logging.getLogger("facesieve").warning(
                "a distance of %.4g admits %.0f%% of this gallery's unrelated pairs, whose typical %s "
                "distance is %.3g, so strangers will match. Is the threshold meant for another metric or "
                "model? `facesieve evaluate` finds one.",
                limit,
                100 * np.mean(self._distances <= limit),
                space.metric,
                np.median(self._distances),
            )

    def _sample(
        self, space: Space, live: np.ndarray, groups: np.ndarray, read: Callable[[np.ndarray], Features]
    ) -> None:
        rows = np.linspace(0, len(live), min(len(live), _SAMPLE), endpoint=False).astype(np.int64)
        rows = rows[live[rows]]
        first, second = np.triu_indices(len(rows), 1)
        a, b = groups[rows[first]], groups[rows[second]]
        unrelated, share = (a != b) & (a != 0) & (b != 0), _LARGE_SHARE
        if unrelated.sum() < _FEWEST_PAIRS:
            unrelated, share = (a != b) | (a == 0), _LARGE_SHARE_UNNAMED
        if unrelated.sum() >= _FEWEST_PAIRS:
            features = read(rows)
            pairs = features[first[unrelated]], features[second[unrelated]]
            self._distances = np.sort(compare_in(space, *pairs))
            self._loose = float(self._distances[int(share * len(self._distances))])
