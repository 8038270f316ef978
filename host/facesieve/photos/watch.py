"""Naming the faces in a video. Each track is recognised on a thread of its own, not in each frame."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facesieve.gallery import BaseGallery, Match
from facesieve.photos.faces import Face
from facesieve.photos.pipeline import Pipeline, ahead
from facesieve.photos.tracks import Follower, Track, likeness, qualities
from facesieve.photos.video import Frame, Video
from facesieve.standard import Features

Event = dict[str, Any]

_CONFIRMED = 3  # sightings that make a track; fewer are a detector's slip
_BETTER = 1.5  # times the quality of the recognised view
_CHANGED = 0.5  # likeness to the recognised view, below which it may be someone else, as after a dissolve
_REST = 12  # sightings between recognitions of a track
_LAG = 3  # frames after which a file waits for an answer, so that its events do not depend on timing


class Sighting(NamedTuple):
    track: int
    box: list[int]
    match: Match | None


class Step(NamedTuple):
    frame: Frame
    sightings: list[Sighting]
    events: list[Event]


@dataclass
class _Person:
    number: int
    match: Match | None = None
    answered: bool = False
    named: bool = False  # ever
    pending: Future[Match | None] | None = None
    # Of the last recognition: its frame, the track's sightings by then, and the view.
    frame: int = 0
    sightings: int = 0
    quality: float = 0.0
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
        self._pipeline = pipeline
        self._identify: Callable[[Features], Any] = partial(
            gallery.identify, max_distance=max_distance, min_similarity=min_similarity, where=where
        )
        # A wrong model or threshold fails now, not at the first face, and the search kernels get loaded.
        self._recognise(
            np.random.default_rng(0).integers(0, 256, (*pipeline.embedder.crop.size[::-1], 3), "u1")
        )
        self.video = Video(source)
        self.frames = self.faces = self.tracks = self.embedded = 0
        self._people: dict[Track, _Person] = {}
        self._last: Frame
        self._follower = Follower()
        self._pool = ThreadPoolExecutor(1, "facesieve-recognise")

    def __iter__(self) -> Iterator[Step]:
        def detect(frame: Frame) -> tuple[Frame, list[Face]]:
            return frame, self._pipeline.detector.detect(frame.picture)

        with self._pool:
            for frame, faces in map(detect, self.video) if self.video.live else ahead(detect, self.video):
                yield self._step(frame, faces)

    def finish(self) -> list[Event]:
        """The events that end the tracks still open after the last step."""
        return [event for track in list(self._people) for event in self._leave(track, self._last)]

    def _step(self, frame: Frame, faces: list[Face]) -> Step:
        seen, ended = self._follower.step(frame, faces)
        self.frames, self.faces, self._last = self.frames + 1, self.faces + len(faces), frame
        events = [event for track in ended if track in self._people for event in self._leave(track, frame)]
        for track, person in self._people.items():
            if person.pending and (
                person.pending.done() if self.video.live else frame.number >= person.frame + _LAG
            ):
                events += self._answer(track, frame)
        sightings = []
        for track, quality in zip(seen, qualities(frame.picture, faces), strict=True):
            if track.sightings < _CONFIRMED:
                continue
            if track not in self._people:
                self._people[track] = _Person(self.tracks)
                self.tracks += 1
                events.append(self._event("enter", track, frame))
            person = self._people[track]
            if _due(person, track, frame, quality):
                crop = self._pipeline.embedder.crop(frame.picture, track.face)
                person.pending = self._pool.submit(self._recognise, crop)
                person.frame, person.sightings = frame.number, track.sightings
                person.quality, person.look = quality, track.look
                self.embedded += 1
            sightings.append(Sighting(person.number, _box(track), person.match))
        return Step(frame, sightings, events)

    def _recognise(self, crop: np.ndarray) -> Match | None:
        embedder = self._pipeline.embedder
        return self._identify(Features(embedder.embed(crop[None])[0], model=embedder.model))

    def _answer(self, track: Track, frame: Frame) -> list[Event]:
        """Take the answer that is pending, if any. It is an event if it is the first or changes the name."""
        person = self._people[track]
        if not person.pending:
            return []
        match = person.pending.result()
        news = not person.answered or name_of(match) != name_of(person.match)
        person.match, person.answered, person.pending = match, True, None
        person.named |= match is not None
        return [self._event("identify", track, frame)] if news else []

    def _leave(self, track: Track, frame: Frame) -> list[Event]:
        events = [*self._answer(track, frame), self._event("leave", track, frame)]
        del self._people[track]
        return events

    def _event(self, kind: str, track: Track, frame: Frame) -> Event:
        person = self._people[track]
        where = {"frame": frame.number, "time": round(frame.time, 3), "box": _box(track)}
        who = person.match._asdict() if person.match else dict.fromkeys(Match._fields)
        return {"event": kind, "track": person.number} | where | who


def _due(person: _Person, track: Track, frame: Frame, quality: float) -> bool:
    if person.look is None:
        return True
    if person.pending or track.sightings < person.sightings + _REST:
        return False
    if quality > _BETTER * person.quality:
        return True
    # A stranger has no name to check, and each try would be one more chance of a false match.
    if not person.named or quality < person.quality / _BETTER:
        return False
    return likeness(person.look, frame.picture, track.face.centre, track.face.size) < _CHANGED


def _box(track: Track) -> list[int]:
    return [round(each) for each in track.face.box.tolist()]


def name_of(match: Match | None) -> Any:
    return match and (match.id if match.subject is None else match.subject)
