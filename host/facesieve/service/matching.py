"""What holds a match token back.

About d exact distances to one row are enough to solve for its feature. So a match token learns nothing of
rows beyond its threshold, only a coarse distance within it, and only so many times a minute.
"""

import math
import time
from typing import Any

from facesieve.errors import InputError
from facesieve.gallery import Gallery, Match
from facesieve.gallery.base import distance_limit
from facesieve.service.limits import Refusal
from facesieve.service.tokens import USUAL_RATE, Token

_STEPS = 5  # coarse distances, from the gallery's least to the token's threshold


class Blur:
    """One request's view of the matches."""

    def __init__(self, token: Token, gallery: Gallery, asked: float | None) -> None:
        self.limit = distance_limit(gallery.metric, token.max_distance, token.min_similarity)
        self._asked = self.limit if asked is None else asked
        # One threshold differs in its last bits when it is given as a similarity and as a distance.
        if math.isclose(self._asked, self.limit):
            self._asked = self.limit
        if self._asked > self.limit:
            raise Refusal(403, f"this token's threshold is a distance of {self.limit:g}, and no looser")
        least = gallery.c + (1 - gallery.s if gallery.metric == "cosine" else 0)  # from a face to itself
        step = (self.limit - least) / _STEPS
        self._edges = [least + step * number for number in range(1, _STEPS)] + [self.limit]

    def __call__(self, match: Match | None) -> dict[str, Any] | None:
        """The distance is rounded up before a tighter threshold sees it, or thresholds could measure it."""
        if match is None:
            return None
        coarse = next(edge for edge in self._edges if match.distance <= edge)
        if coarse > self._asked and not math.isclose(coarse, self._asked):
            return None
        id = match.id if match.subject is None else None  # ids tell one person's rows apart
        return {"subject": match.subject, "id": id, "distance": float(f"{coarse:.12g}")}


class Rates:
    """A bucket for each token, which holds a minute's faces and fills evenly."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}  # the faces that were left, and when

    def spend(self, token: Token, faces: int) -> None:
        rate, now = token.rate or USUAL_RATE, time.monotonic()
        if faces > rate:
            raise InputError(f"a batch of {faces} is over this token's rate of {rate} faces a minute")
        left, then = self._buckets.get(token.name, (rate, now))
        left = min(rate, left + (now - then) * rate / 60)
        if faces > left:
            wait = math.ceil((faces - left) * 60 / rate)
            raise Refusal(429, f"this token is over its rate of {rate} faces a minute", wait)
        self._buckets[token.name] = left - faces, now
