"""Naming the faces in a video. A track is recognised a few times, not in each frame."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facesieve.gallery import BaseGallery, Match
from facesieve.gallery.base import distance_limit
from facesieve.photos.faces import Face
from facesieve.photos.pipeline import Pipeline, ahead
from facesieve.photos.tracks import Answer, Follower, Track, clear_shares, likeness, quality_of
from facesieve.photos.upright import InDoubtError
from facesieve.photos.video import Frame, Video
from facesieve.standard import Features, compare

Event = dict[str, Any]

# A face with no name may be a detector's slip, until it has been seen in this many frames or for this long.
_SURE_SIGHTINGS = 3
_SURE_SECONDS = 0.2
_REST = 0.2  # seconds between recognitions of a track, at the least
_STALE = 2.0  # seconds after which a name is checked anyway, since its owner may have been erased
_BETTER = 1.25  # times the quality of the best view so far, above which a track is recognised again
_VOTES = 4  # recent answers that decide a track's name
_INCUMBENT = 1.5  # times the weight of a vote for the name that the track has, so that it does not flicker
_CLEAR = 0.95  # the share of a face that must show, if one view is to name it
_TOUCHING = 1.5  # face sizes between two faces' centres, within which one's crop may show the other
_CHANGED = 0.5  # likeness to the last view, below which it may be someone else, as after a dissolve


class Sighting(NamedTuple):
    track: int
    box: list[int]
    match: Match | None


class Step(NamedTuple):
    frame: Frame
    sightings: list[Sighting]
    events: list[Event]


class _Vote(NamedTuple):
    answer: Answer
    quality: float
    is_clear: bool


@dataclass
class _Person:
    number: int | None = None  # none until the track has entered
    claim: Match | None = None  # what its views vote for
    match: Match | None = None  # the same, once it is sure
    reported: Any = None  # the name in its last event
    votes: deque[_Vote] = field(default_factory=lambda: deque(maxlen=_VOTES))  # the newest last
    last_named: float = 0.0  # in seconds
    best_quality: float = 0.0  # of the views that were recognised
    # The time and the look of the last of those views.
    time: float = 0.0
    look: Any = None


class Watch:
    """Iterate once, for a `Step` a frame. `frames`, `faces`, `tracks` and `embedded` count the work."""

    def __init__(
        self,
        gallery: BaseGallery,
        source: str | Path,
        pipeline: Pipeline,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        where: Any = None,
    ) -> None:
        self._gallery = gallery
        self._pipeline = pipeline
        self._identify = partial(
            gallery.identify, max_distance=max_distance, min_similarity=min_similarity, where=where
        )
        # A wrong model or threshold fails now, not at the first face, and the search kernels get loaded.
        noise = np.random.default_rng(0).integers(0, 256, (1, *pipeline.embedder.crop.size[::-1], 3), "u1")
        self._match(pipeline.embedder.embed(noise)[0])
        self._limit = distance_limit(gallery.metric, max_distance, min_similarity)
        self.video = Video(source)
        self.frames = self.faces = self.tracks = self.embedded = 0
        self._follower = Follower(self._recognise, self._closeness)
        self._people: dict[Track, _Person] = defaultdict(_Person)
        self._last: Frame | None = None

    def __iter__(self) -> Iterator[Step]:
        def detect(frame: Frame) -> tuple[Frame, list[Face]]:
            return frame, self._pipeline.detector.detect(frame.picture)

        for frame, faces in map(detect, self.video) if self.video.live else ahead(detect, self.video):
            yield self._step(frame, faces)

    def finish(self) -> list[Event]:
        """The events that end the tracks still open after the last step."""
        return self._leave(list(self._people), self._last) if self._last else []

    def _step(self, frame: Frame, faces: list[Face]) -> Step:
        interval = frame.time - self._last.time if self._last else float(1 / self.video.rate)
        self._last = frame
        self.frames += 1
        self.faces += len(faces)
        seen, ended = self._follower.step(frame, faces)
        events = self._leave(ended, frame)
        shares = clear_shares(frame.picture, [each.face for each in seen])
        for track, clear_share in zip(seen, shares, strict=True):
            self._update(self._people[track], track, frame, clear_share)
        self._settle_rivals()

        sightings = []
        for track in seen:
            person = self._people[track]
            if person.match:
                person.last_named = frame.time
            events += self._news(person, track, frame, interval)
            if person.number is not None:
                sightings.append(Sighting(person.number, _box(track), person.match))
        return Step(frame, sightings, events)

    def _news(self, person: _Person, track: Track, frame: Frame, interval: float) -> list[Event]:
        """The events of a track that is seen in this frame, `interval` seconds after the frame before."""
        events = []
        if person.number is None:
            sure = track.sightings >= _SURE_SIGHTINGS or track.sightings * interval >= _SURE_SECONDS
            if not (sure or person.match):
                return []
            person.number = self.tracks
            self.tracks += 1
            events.append(_event("enter", person.number, track, frame, None))
        if events or name_of(person.match) != person.reported:
            person.reported = name_of(person.match)
            events.append(_event("identify", person.number, track, frame, person.match))
        return events

    def _update(self, person: _Person, track: Track, frame: Frame, clear_share: float) -> None:
        """Take in the answer for this frame, if the track has one or is due for one."""
        quality = quality_of(track.face, clear_share)
        answer = track.answers[-1]
        if answer.frame != frame.number:
            fresh = self._recognise(frame, track.face) if _is_due(person, track, frame, quality) else None
            if fresh is None:
                return
            answer = fresh
            track.answers.append(answer)
        person.time, person.look = frame.time, track.look
        person.best_quality = max(person.best_quality, quality)
        person.votes.append(_Vote(answer, quality, is_clear=clear_share >= _CLEAR))
        winning = self._elect(person)
        person.claim = winning[-1].answer.match
        # A face that is partly hidden can resemble anyone, so one such view does not give a name.
        is_sure = len(winning) > 1 or winning[0].is_clear or name_of(person.claim) == name_of(person.match)
        person.match = person.claim if is_sure else None

    def _elect(self, person: _Person) -> list[_Vote]:
        """The votes for the name that most recent views of the newest face gave, weighted by their quality.

        So one poor view does not lose a name, and a stranger does not gain one by being tried many times.
        """
        *earlier, newest = person.votes
        votes = [vote for vote in earlier if self._closeness(vote.answer, newest.answer) > 0] + [newest]
        by_name: dict[Any, list[_Vote]] = defaultdict(list)
        for vote in votes:
            by_name[name_of(vote.answer.match)].append(vote)

        def weight(name: Any) -> float:
            favour = _INCUMBENT if name == name_of(person.match) else 1
            return favour * sum(vote.quality**2 for vote in by_name[name])

        return by_name[max(by_name, key=weight)]

    def _settle_rivals(self) -> None:
        """The crop of a half-hidden face can get the name of the face in front. The closer match keeps it."""
        named = [(person.claim, track) for track, person in self._people.items() if person.claim]
        named.sort(key=lambda each: each[0].distance)
        for (match, track), (rival_match, rival) in combinations(named, 2):
            touching = math.dist(track.face.centre, rival.face.centre) < _TOUCHING * track.face.size
            if touching and name_of(match) == name_of(rival_match):
                loser = self._people[rival]
                loser.claim = loser.match = None
                loser.votes.clear()
                rival.answers[-1] = rival.answers[-1]._replace(match=None)

    def _recognise(self, frame: Frame, face: Face) -> Answer | None:
        try:
            crop = self._pipeline.straight_crop(frame.picture, face)
        except InDoubtError:
            return None
        self.embedded += 1
        feature = self._pipeline.embedder.embed(crop[None])[0]
        return Answer(frame.number, feature, self._match(feature))

    def _match(self, feature: np.ndarray) -> Any:
        return self._identify(Features(feature, model=self._pipeline.embedder.model))

    def _closeness(self, a: Answer, b: Answer) -> float:
        """Two views are of one person if they got one name or, failing names, pass the threshold for one."""
        distance = compare(a.feature, b.feature, self._gallery.metric, self._gallery.s, self._gallery.c)
        both_named = a.match and b.match
        same = name_of(a.match) == name_of(b.match) if both_named else distance <= self._limit
        return 1 / (1 + abs(distance)) if same else 0

    def _leave(self, tracks: list[Track], frame: Frame) -> list[Event]:
        events = []
        for track in tracks:
            person = self._people.pop(track)
            if person.number is not None:
                events.append(_event("leave", person.number, track, frame, person.match))
        return events


def _is_due(person: _Person, track: Track, frame: Frame, quality: float) -> bool:
    """Whether to recognise a track again."""
    rested = frame.time - person.time
    if rested < _REST:
        return False
    if name_of(track.answers[-1].match) != name_of(person.match):  # it was outvoted: ask until they agree
        return True
    if quality > _BETTER * person.best_quality:
        return True
    if person.match is None:  # tries grow ever further apart, from when it came or lost its name
        return rested > person.time - max(track.first_seen, person.last_named)
    if rested > _STALE:
        return True
    return likeness(person.look, frame.picture, track.face.centre, track.face.size) < _CHANGED


def _event(kind: str, number: int, track: Track, frame: Frame, match: Match | None) -> Event:
    where = {"frame": frame.number, "time": round(frame.time, 3), "box": _box(track)}
    who = match._asdict() if match else dict.fromkeys(Match._fields)
    return {"event": kind, "track": number} | where | who


def _box(track: Track) -> list[int]:
    return [round(each) for each in track.face.box.tolist()]


def name_of(match: Match | None) -> Any:
    return match and (match.id if match.subject is None else match.subject)
