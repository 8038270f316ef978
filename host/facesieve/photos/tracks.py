"""Following faces from frame to frame, by position and appearance.

A link in doubt is not made. That costs a new track and one more recognition; a wrong link would hand one
person another's name.
"""

from dataclasses import dataclass, field
from itertools import count

import cv2
import numpy as np

from facesieve.photos.faces import Face, covered, cut
from facesieve.photos.video import Frame

# On real footage a face's likeness to itself a frame later was at least 0.78, and among 1,560 pairs of
# different people in LFW and ORL, at most 0.71.
_ALIKE = 0.72
_REACH = 0.75  # how far a face may be from where it was expected, in face sizes
_GROWTH = 1.5
_MEMORY = 0.5  # seconds that an unseen face is waited for
_SIDE, _SLACK = 32, 6  # of a look, and how far it slides to fit, in its pixels


@dataclass(eq=False)
class Track:
    number: int
    face: Face
    seen: float  # when, in seconds
    look: np.ndarray
    sightings: int = 1
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # pixels a second


class Follower:
    def __init__(self) -> None:
        from scipy.optimize import linear_sum_assignment  # slow to load, and photos do not need it

        self._assign = linear_sum_assignment
        self.tracks: list[Track] = []
        self._numbers = count()

    def step(self, frame: Frame, faces: list[Face]) -> tuple[list[Track], list[Track]]:
        """The track of each of `faces`, and the tracks that have ended."""
        fit = np.array([[_fit(track, frame, face) for track in self.tracks] for face in faces])
        fit = fit.reshape(len(faces), len(self.tracks))
        pairs = zip(*self._assign(fit, maximize=True), strict=True)
        links = {row: self.tracks[column] for row, column in pairs if fit[row, column]}
        seen = []
        for row, face in enumerate(faces):
            look = _look(frame.picture, face.centre, face.size, _SIDE)
            if track := links.get(row):
                if frame.time > track.seen:
                    track.velocity += (
                        (face.centre - track.face.centre) / (frame.time - track.seen) - track.velocity
                    ) / 3
                track.face, track.seen, track.look = face, frame.time, look
                track.sightings += 1
            seen.append(track or Track(next(self._numbers), face, frame.time, look))
        missed = [track for track in self.tracks if track not in seen]
        self.tracks = seen + [track for track in missed if frame.time - track.seen <= _MEMORY]
        return seen, [track for track in missed if track not in self.tracks]


def _fit(track: Track, frame: Frame, face: Face) -> float:
    """Positive if `face` may continue `track`, and larger the surer that is; otherwise 0."""
    size, expected = track.face.size, track.face.centre + track.velocity * (frame.time - track.seen)
    away = float(np.hypot(*(face.centre - expected))) / size
    if away > _REACH or not 1 / _GROWTH < face.size / size < _GROWTH:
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
    half = size * side / _SIDE / 2
    patch = cut(picture, np.concatenate([centre - half, centre + half]), (side, side))
    grey = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 2)


def qualities(picture: np.ndarray, faces: list[Face]) -> list[float]:
    """From 0 to 1 for each face: how large, how frontal, and how clear of the edges and of other faces."""
    boxes = np.array([face.box for face in faces]).reshape(-1, 4)
    inside = covered(boxes, np.array([[0, 0, picture.shape[1], picture.shape[0]]]))[:, 0]
    hidden = (covered(boxes, boxes) - np.eye(len(faces))).max(1, initial=0)
    found = []
    for face, clear in zip(faces, inside * (1 - hidden), strict=True):
        left, right, nose = face.landmarks[:3] @ [1, 1j]
        turned = abs(((nose - left) / (right - left)).real - 0.5)  # 0.5 when the nose is under an eye
        found.append(min(1, face.size / 112) * face.score * max(0.1, 1 - 1.5 * turned) * clear**2)
    return found
