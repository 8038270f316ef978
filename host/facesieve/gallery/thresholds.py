"""The warning for a threshold that lets strangers through."""

import logging
import math

import numpy as np

from facesieve.gallery.storage.snapshot import Snapshot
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

    def check(self, snapshot: Snapshot, limit: float) -> None:
        if self._warned or limit == math.inf:
            return
        if not self._sampled_at / 2 <= snapshot.state.rows <= self._sampled_at * 1.5:
            self._sampled_at = snapshot.state.rows
            self._sample(snapshot)
        if limit >= self._loose:
            self._warned = True
            logging.getLogger("facesieve").warning(
                "a distance of %.4g admits %.0f%% of this gallery's unrelated pairs, whose typical %s "
                "distance is %.3g, so strangers will match. Is the threshold meant for another metric or "
                "model? `facesieve evaluate` finds one.",
                limit,
                100 * np.mean(self._distances <= limit),
                snapshot.space.metric,
                np.median(self._distances),
            )

    def _sample(self, snapshot: Snapshot) -> None:
        space, count = snapshot.space, snapshot.state.rows
        rows = np.linspace(0, count, min(count, _SAMPLE), endpoint=False).astype(np.int64)
        features = snapshot.unverified_features(rows)
        groups = snapshot.entries(rows)[1]["group"]
        # Damage is for a search to report, if it matters.
        sound = snapshot.is_live(rows) & ~np.any(snapshot.damage(rows), axis=0)
        features, groups = features[sound], groups[sound]
        first, second = np.triu_indices(len(groups), 1)
        a, b = groups[first], groups[second]
        unrelated, share = (a != b) & (a != 0) & (b != 0), _LARGE_SHARE
        if unrelated.sum() < _FEWEST_PAIRS:
            unrelated, share = (a != b) | (a == 0), _LARGE_SHARE_UNNAMED
        if unrelated.sum() >= _FEWEST_PAIRS:
            pairs = features[first[unrelated]], features[second[unrelated]]
            self._distances = np.sort(compare_in(space, *pairs))
            self._loose = float(self._distances[int(share * len(self._distances))])
