"""Following faces from frame to frame.

Between frames that are close in time, a face is near where it was expected and looks almost the same, which
is cheap to test. Any face that this leaves unlinked is embedded, and linked by its feature. A link in doubt
is not made: that costs a new track, where a wrong link would hand one person another's name.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from facesieve.gallery import Match
from facesieve.photos.faces import Face, covered, square
from facesieve.photos.video import Frame

# On real footage a face's likeness to itself a frame later was at least 0.78, and among 1,560 pairs of
# different people in LFW and ORL, at most 0.71.
_ALIKE = 0.72
_CLOSE = 0.3  # seconds between sightings, beyond which a face's place and look say too little
_REACH = 0.75  # how far a face may be from where it was expected, in face sizes
_GROWTH = 1.5  # how many times larger or smaller it may have become
_WAIT = 0.5  # seconds that an unseen face is waited for, and at least for one frame
_LONGEST_WAIT = 5.0  # seconds, however few the frames
_ANSWERS = 4  # that a track keeps
_SIDE, _SLACK = 32, 6  # of a look, and how far it slides to fit, in its pixels


class Answer(NamedTuple):
    """What recognising a face gave."""

    frame: int
    feature: np.ndarray
    match: Match | None


Recognise = Callable[[Frame, Face], Answer | None]  # None for a face that cannot be embedded
Closeness = Callable[[Answer, Answer], float]  # positive only for answers about one person


@dataclass(eq=False)
class Track:
    face: Face
    look: np.ndarray
    first_seen: float  # in seconds
    last_seen: float
    sightings: int = 0
    misses: int = 0  # frames since it was last seen
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # pixels a second
    answers: deque[Answer] = field(default_factory=lambda: deque(maxlen=_ANSWERS))  # the newest last

    def see(self, frame: Frame, face: Face) -> None:
        if (elapsed := frame.time - self.last_seen) > 0:
            velocity = (face.centre - self.face.centre) / elapsed
            self.velocity += (velocity - self.velocity) / 3  # smoothed, since boxes jitter
        self.face = face
        self.look = _look(frame.picture, face.centre, face.size, _SIDE)
        self.last_seen = frame.time
        self.sightings += 1
        self.misses = 0

    def has_ended(self, time: float) -> bool:
        unseen = time - self.last_seen
        return unseen > _LONGEST_WAIT or (unseen > _WAIT and self.misses > 1)


class Follower:
    def __init__(self, recognise: Recognise, closeness: Closeness) -> None:
        self._recognise = recognise
        self._closeness = closeness
        self._tracks: list[Track] = []

    def step(self, frame: Frame, faces: list[Face]) -> tuple[list[Track], list[Track]]:
        """The tracks that are seen in this frame, and those that have ended."""
        for track in self._tracks:
            track.misses += 1  # until it is seen
        waiting = [track for track in self._tracks if frame.time - track.last_seen <= _LONGEST_WAIT]
        links = _links(dict(enumerate(faces)), waiting, partial(_fit_by_look, frame))

        answers = {}
        for row, face in enumerate(faces):
            if row not in links and (answer := self._recognise(frame, face)):
                answers[row] = answer
        waiting = [track for track in waiting if track not in links.values()]
        links |= _links(answers, waiting, self._fit_by_feature)
        for row, answer in answers.items():
            if row not in links:
                links[row] = Track(faces[row], np.empty(0), frame.time, frame.time)
                self._tracks.append(links[row])
            links[row].answers.append(answer)

        for row, track in links.items():
            track.see(frame, faces[row])
        ended = [track for track in self._tracks if track.has_ended(frame.time)]
        self._tracks = [track for track in self._tracks if track not in ended]
        return [links[row] for row in sorted(links)], ended

    def _fit_by_feature(self, answer: Answer, track: Track) -> float:
        return max(self._closeness(answer, earlier) for earlier in track.answers)


def _links(
    items: dict[int, Any], tracks: list[Track], fit: Callable[[Any, Track], float]
) -> dict[int, Track]:
    """A track for each key of `items` that gets one, with the greatest sum of fits. Each fit is positive."""
    from scipy.optimize import linear_sum_assignment  # slow to load, and photos do not need it

    fits = np.array([[max(0, fit(item, track)) for track in tracks] for item in items.values()])
    fits = fits.reshape(len(items), len(tracks))
    keys = list(items)
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return {keys[row]: tracks[column] for row, column in pairs if fits[row, column]}


def _fit_by_look(frame: Frame, face: Face, track: Track) -> float:
    """Positive if `face` may continue `track`, and larger the surer that is."""
    elapsed = frame.time - track.last_seen
    size = track.face.size
    expected = track.face.centre + track.velocity * elapsed
    away = math.dist(face.centre, expected) / size
    if elapsed > _CLOSE or away > _REACH or not 1 / _GROWTH < face.size / size < _GROWTH:
        return 0
    # At the track's last size, since a detector's boxes jitter more than faces grow.
    alike = likeness(track.look, frame.picture, face.centre, size)
    return alike - away / 4 if alike >= _ALIKE else 0


def likeness(look: np.ndarray, picture: np.ndarray, centre: np.ndarray, size: float) -> float:
    """The correlation of `look` with the face at `centre`, where they fit best."""
    around = _look(picture, centre, size, _SIDE + 2 * _SLACK)
    return float(cv2.matchTemplate(around, look, cv2.TM_CCOEFF_NORMED).max())


def _look(picture: np.ndarray, centre: np.ndarray, size: float, side: int) -> np.ndarray:
    """A face's middle frequencies. The lower are the light and what all faces share; the higher are noise."""
    patch = square(picture, centre, size * side / _SIDE, side)
    grey = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 2)


def clear_shares(picture: np.ndarray, faces: list[Face]) -> list[float]:
    """How much of each face's box lies within the picture, and outside the other faces' boxes."""
    boxes = np.array([face.box for face in faces]).reshape(-1, 4)
    inside = covered(boxes, np.array([[0, 0, picture.shape[1], picture.shape[0]]]))[:, 0]
    hidden = (covered(boxes, boxes) - np.eye(len(faces))).max(1, initial=0)
    return (inside * (1 - hidden)).tolist()


def quality_of(face: Face, clear_share: float) -> float:
    """From 0 to 1: how large, how frontal and how clear a face is."""
    left, right, nose = face.landmarks[:3] @ [1, 1j]
    turned = abs(((nose - left) / (right - left)).real - 0.5)  # 0.5 when the nose is under an eye
    return min(1, face.size / 112) * face.score * max(0.1, 1 - 1.5 * turned) * clear_share**2
