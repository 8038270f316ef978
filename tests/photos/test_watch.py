from collections import defaultdict
from itertools import chain, repeat

import av
import numpy as np
import pytest

from facesieve import Gallery
from facesieve.photos import Crop, Face, Pipeline, Watch, read_picture
from facesieve.photos.models import load_detector
from facesieve.photos.video import Video
from tests.photos import scenes
from tests.photos.scenes import Walk, encode


@pytest.fixture(scope="module")
def gallery(pipeline, lfw):
    """The first three people; the fourth is a stranger."""
    gallery = Gallery(512)
    gallery.add(
        pipeline.features([each / "1.jpg" for each in lfw[:3]]), subjects=[each.name for each in lfw[:3]]
    )
    return gallery


@pytest.fixture
def watched(gallery, pipeline, tmp_path):
    """For some walks: the Watch, and (frame, who it is, the name given) for each sighting, by track."""

    def watch(walks, count):
        truths = scenes.write(tmp_path / "clip.mp4", walks, count)
        watch, tracks = Watch(gallery, tmp_path / "clip.mp4", pipeline, min_similarity=0.4), defaultdict(list)
        for step, truth in zip(watch, truths, strict=True):
            for track, box, match in step.sightings:
                tracks[track].append((step.frame.number, scenes.who(box, truth), match and match.subject))
        return watch, list(tracks.values())

    return watch


def test_faces_that_cross_leave_and_return_keep_their_names(watched, lfw):
    a, b, _, stranger = lfw[:4]
    walks = [
        Walk(a / "2.jpg", range(50), (120, 130), (520, 130)),
        Walk(b / "2.jpg", range(50), (520, 130), (120, 135)),
        Walk(a / "3.jpg", range(66, 90), (100, 130), (250, 140)),
        Walk(stranger / "2.jpg", range(90), (100, 360), (500, 360)),
    ]
    watch, tracks = watched(walks, 90)
    for track in tracks:
        (person,) = {who for _, who, _ in track}
        assert {name for *_, name in track} <= {None, person}
    last = {(who, frame // 60): name for track in tracks for frame, who, name in track}
    assert last == {(a.name, 0): a.name, (a.name, 1): a.name, (b.name, 0): b.name} | {
        (stranger.name, each): None for each in (0, 1)
    }
    known = [name for track in tracks for _, who, name in track if who != stranger.name]
    assert known.count(None) <= len(known) / 10
    assert len(tracks) <= 6
    assert watch.embedded <= watch.faces / 8


@pytest.mark.parametrize(("fade", "settled"), [(0, 20), (20, 50)])
def test_a_stranger_who_takes_a_known_faces_place_does_not_take_the_name(fade, settled, watched, lfw):
    here = (320, 240), (320, 240)
    walks = [
        Walk(lfw[0] / "2.jpg", range(20 + fade), *here),
        Walk(lfw[3] / "2.jpg", range(20, 56), *here, fade=fade),
    ]
    names = {frame: name for track in watched(walks, 56)[1] for frame, _, name in track}
    assert names[19] == lfw[0].name
    assert {name for frame, name in names.items() if frame >= settled} == {None}


@pytest.mark.parametrize(("scales", "times"), [((0.9, 0.9), {1}), ((0.55, 1.1), {2, 3, 4})])
def test_only_a_better_view_is_recognised_again(scales, times, watched, lfw):
    watch, tracks = watched([Walk(lfw[0] / "2.jpg", range(20), (300, 240), (340, 240), scales)], 20)
    assert len(tracks) == 1
    assert watch.embedded in times


def story(watch):
    events = [event for step in watch for event in step.events] + watch.finish()
    return [(event["event"], event["track"], event["subject"]) for event in events]


@pytest.mark.parametrize(("rate", "start"), [(1, 0), (1, 17), (1, 119), (2, 60), (5, 75)])
def test_frames_far_apart_give_one_named_track(rate, start, each_pipeline, shared_data, tmp_path):
    pictures = [frame.picture[:, :192] for frame in Video(shared_data / "video" / "carphone_pristine.mp4")]
    gallery = Gallery(512)
    gallery.add(each_pipeline.features(pictures[0]), subjects="driver")
    encode(tmp_path / "slow.mp4", pictures[start :: 30 // rate], rate=rate)
    assert story(Watch(gallery, tmp_path / "slow.mp4", each_pipeline, min_similarity=0.4)) == [
        ("enter", 0, None),
        ("identify", 0, "driver"),
        ("leave", 0, "driver"),
    ]


def test_a_face_that_jumps_about_at_one_frame_a_second_is_one_named_track(pipeline, portrait, tmp_path):
    picture = read_picture(portrait)
    gallery = Gallery(512)
    gallery.add(pipeline.features(picture), subjects="Eileen")
    frames = [np.pad(picture, [(0, 0), (left, 300 - left), (0, 0)]) for left in (0, 300, 100)]
    encode(tmp_path / "slow.mp4", frames, rate=1)
    events = story(Watch(gallery, tmp_path / "slow.mp4", pipeline, min_similarity=0.4))
    assert events == [("enter", 0, None), ("identify", 0, "Eileen"), ("leave", 0, "Eileen")]


def test_a_video_of_aligned_crops_needs_no_detector(pipeline, lfw, tmp_path):
    picture = read_picture(lfw[0] / "1.jpg")
    crop = pipeline.embedder.crop(picture, *pipeline.faces(picture))
    gallery = Gallery(512)
    gallery.add(pipeline.features(picture), subjects="Ana")
    encode(tmp_path / "crops.mp4", [crop])
    whole = Pipeline(load_detector("none"), pipeline.embedder)
    assert story(Watch(gallery, tmp_path / "crops.mp4", whole, min_similarity=0.4))[-1] == ("leave", 0, "Ana")


def test_people_who_change_places_between_far_frames_keep_their_tracks(gallery, pipeline, lfw, tmp_path):
    known, stranger = ([read_picture(each / f"{n}.jpg") for n in (1, 2)] for each in (lfw[0], lfw[3]))
    pictures = [np.hstack([known[0], stranger[0]]), np.hstack([stranger[1], known[1]])]
    encode(tmp_path / "slow.mp4", pictures, rate=1)
    steps = Watch(gallery, tmp_path / "slow.mp4", pipeline, min_similarity=0.4)
    seen = [
        sorted((box[0] > 250, n, match and match.subject) for n, box, match in s.sightings) for s in steps
    ]
    (_, left, _), (_, right, _) = seen[0]
    assert seen == [
        [(False, left, lfw[0].name), (True, right, None)],
        [(False, right, None), (True, left, lfw[0].name)],
    ]


class Scripted:
    """A pipeline whose faces stay where they are put, and give the features in their scripts."""

    model, crop = None, Crop((8, 8), "box")

    def __init__(self, scripts):
        self.detector = self.embedder = self
        self.scripts = {left: iter(features) for left, features in scripts.items()}

    def detect(self, picture):
        return [Face(np.array([left, 10.0, left + 40, 50]), 1) for left in self.scripts]

    def straight_crop(self, picture, face):
        return np.array(next(self.scripts[face.box[0]]), "f4")

    def embed(self, crops):
        return crops if crops.ndim == 2 else np.ones((1, 2), "f4")


def names_given(similarities, tmp_path):
    """Each frame's names, when the face at each place has those similarities to Ana, a frame a second."""
    gallery = Gallery(2)
    gallery.add([1.0, 0], subjects="Ana")
    scripts = {left: [(x, (1 - x * x) ** 0.5) for x in each] for left, each in similarities.items()}
    encode(tmp_path / "a.mp4", [np.zeros((64, 256, 3), "u1")] * max(map(len, scripts.values())), rate=1)
    watch = Watch(gallery, tmp_path / "a.mp4", Scripted(scripts), min_similarity=0.4)
    return [[match and match.subject for *_, match in step.sightings] for step in watch]


def test_one_odd_view_neither_gives_nor_takes_a_name(tmp_path):
    assert names_given({0: [0.35, 0.39, 0.41, 0.38, 0.41]}, tmp_path) == [[None]] * 5
    assert names_given({0: [0.6, 0.3, 0.6, 0.3, 0.3, 0.3]}, tmp_path) == [["Ana"]] * 4 + [[None]] * 2


def test_a_name_that_one_bad_view_took_comes_back_soon(tmp_path):
    """Ana stands still. At the second routine check, 4.2 s in, someone's arm is in the way."""
    gallery = Gallery(2)
    gallery.add([1.0, 0], subjects="Ana")
    texture = np.random.default_rng(0).integers(0, 256, (64, 64, 3), "u1")
    encode(tmp_path / "a.mp4", [texture] * 60, rate=10)
    views = chain([(1, 0), (1, 0), (0, 1)], repeat((1, 0)))
    watch = Watch(gallery, tmp_path / "a.mp4", Scripted({0: views}), min_similarity=0.4)
    unnamed = [step.frame.number for step in watch if not step.sightings[0].match]
    assert 1 <= len(unnamed) <= 3


def test_someone_who_is_erased_while_standing_still_loses_their_name(pipeline, lfw, tmp_path):
    picture = read_picture(lfw[0] / "1.jpg")
    gallery = Gallery(512)
    gallery.add(pipeline.features(picture), subjects="Ana")
    encode(tmp_path / "still.mp4", [picture] * 14, rate=4)
    names = []
    for step in Watch(gallery, tmp_path / "still.mp4", pipeline, min_similarity=0.4):
        names += [match and match.subject for *_, match in step.sightings]
        gallery.remove(subjects="Ana")
    assert (names[0], names[-1]) == ("Ana", None)


def test_a_half_hidden_face_does_not_take_the_name_of_the_one_in_front(tmp_path):
    names = names_given({0: [0.5] * 2, 25: [0.8] * 2, 200: [0.6] * 2}, tmp_path)
    assert names[-1] == [None, "Ana", "Ana"]


def test_a_name_that_is_withheld_from_a_cut_face_does_not_go_to_its_neighbour(tmp_path):
    assert names_given({-5: [0.8] * 2, 34: [0.5] * 2}, tmp_path) == [[None, None], ["Ana", None]]


def test_a_stranger_whose_look_drifts_is_tried_ever_more_rarely(tmp_path):
    gallery = Gallery(2)
    gallery.add([1.0, 0], subjects="Ana")
    textures = np.random.default_rng(0).normal(0, 40, (104, 64, 64, 3))
    drifting = [(128 + textures[at : at + 8].sum(0) / 3).clip(0, 255).astype("u1") for at in range(96)]
    encode(tmp_path / "a.mp4", drifting, rate=10)
    watch = Watch(gallery, tmp_path / "a.mp4", Scripted({12: repeat((0, 1))}), min_similarity=0.4)
    assert len(story(watch)) == 3
    assert watch.embedded <= 7


def test_one_view_of_a_half_hidden_or_cut_face_gives_no_name(tmp_path):
    assert names_given({0: [-0.5, -0.5], 30: [0.45, 0.2]}, tmp_path) == [[None, None]] * 2
    assert names_given({0: [-0.5, -0.5], 30: [0.45, 0.45]}, tmp_path) == [[None, None], [None, "Ana"]]
    assert names_given({0: [-0.5, -0.5], 230: [0.45, 0.45]}, tmp_path) == [[None, None], [None, "Ana"]]


def test_the_command_follows_real_footage_and_annotates_it(command, shared_data, tmp_path):
    clip = shared_data / "video" / "carphone_pristine.mp4"
    av.VideoFrame.from_ndarray(next(iter(Video(clip))).picture, "rgb24").to_image().save("first.png")
    command("add", "g", "first.png", "--subject", "driver")
    status, events, _ = command("track", "g", clip, "--min-similarity", 0.4, "--annotate", "out.mp4")
    assert status == 0
    assert [(each["event"], each["track"], each["frame"], each["subject"]) for each in events] == [
        ("enter", 0, 0, None),
        ("identify", 0, 0, "driver"),
        ("leave", 0, 119, "driver"),
    ]
    frames = list(Video("out.mp4"))
    assert [frame.time for frame in frames] == pytest.approx([frame.time for frame in Video(clip)], abs=1e-3)
    left, top, _, bottom = events[-1]["box"]
    red, green, _ = frames[-1].picture[top:bottom, left].mean(0)
    assert green > red + 40


def test_sigterm_keeps_the_annotated_video(command, staff, lfw, monkeypatch):
    steps = []

    def terminated(events):
        steps.append(events)
        if len(steps) == 3:
            raise SystemExit(143)

    monkeypatch.setattr("facesieve.cli.track._print", terminated)
    encode("door.mp4", [read_picture(lfw[0] / "2.jpg")] * 5)
    with pytest.raises(SystemExit):
        command("track", staff, "door.mp4", "--max-distance", 0.6, "--annotate", "named.mp4")
    assert len(list(Video("named.mp4"))) == 2
