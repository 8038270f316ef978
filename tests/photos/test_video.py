import os
import threading
import time
from collections import defaultdict

import av
import numpy as np
import pytest

from facesieve import Gallery, InputError
from facesieve.photos import Watch, read_picture
from facesieve.photos.video import Video
from tests.photos import scenes
from tests.photos.scenes import Walk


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
    assert len(tracks) <= 6
    assert watch.embedded <= watch.faces / 10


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


@pytest.mark.parametrize(("scales", "times"), [((0.9, 0.9), 1), ((0.55, 1.1), 2)])
def test_only_a_better_view_is_recognised_again(scales, times, watched, lfw):
    watch, tracks = watched([Walk(lfw[0] / "2.jpg", range(30), (300, 240), (340, 240), scales)], 30)
    assert (len(tracks), watch.embedded) == (1, times)


def test_the_command_follows_real_footage_and_annotates_it(command, shared_data, tmp_path):
    clip = shared_data / "video" / "carphone_pristine.mp4"
    av.VideoFrame.from_ndarray(next(iter(Video(clip))).picture, "rgb24").to_image().save("first.png")
    command("add", "g", "first.png", "--subject", "driver")
    status, events, _ = command("track", "g", clip, "--min-similarity", 0.4, "--annotate", "out.mp4")
    assert status == 0
    assert [(each["event"], each["track"], each["frame"], each["subject"]) for each in events] == [
        ("enter", 0, 2, None),
        ("identify", 0, 5, "driver"),
        ("leave", 0, 119, "driver"),
    ]
    frames = list(Video("out.mp4"))
    assert [frame.time for frame in frames] == pytest.approx([frame.time for frame in Video(clip)], abs=1e-3)
    left, top, _, bottom = events[-1]["box"]
    red, green, _ = frames[-1].picture[top:bottom, left].mean(0)
    assert green > red + 40


def test_sigterm_keeps_the_annotated_video(command, staff, lfw, monkeypatch):
    def terminated(events):
        if any(event["event"] == "enter" for event in events):
            raise SystemExit(143)

    monkeypatch.setattr("facesieve.cli.track._print", terminated)
    encode("door.mp4", [read_picture(lfw[0] / "2.jpg")] * 5)
    with pytest.raises(SystemExit):
        command("track", staff, "door.mp4", "--max-distance", 0.6, "--annotate", "named.mp4")
    assert len(list(Video("named.mp4"))) == 2


def encode(target, pictures, form=None, pause=0, rotation=0):
    with av.open(str(target), "w", form, container_options={"flush_packets": "1"}) as container:
        stream = container.add_stream("h264", 100, {"tune": "zerolatency"})
        stream.height, stream.width = pictures[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            time.sleep(pause)


def test_a_phone_video_is_turned_upright(lfw, tmp_path):
    upright = read_picture(lfw[0] / "1.jpg")[:200]
    encode(tmp_path / "12:30.mp4", [np.rot90(upright).copy()] * 2, rotation=-90)
    assert np.abs(next(iter(Video(tmp_path / "12:30.mp4"))).picture - upright.astype(int)).mean() < 8


def test_a_live_source_drops_frames_and_a_file_does_not(tmp_path):
    pictures = [np.full((64, 64, 3), 2 * number, "u1") for number in range(100)]
    encode(tmp_path / "file.nut", pictures)
    assert [frame.number for frame in Video(tmp_path / "file.nut")] == list(range(100))
    os.mkfifo(tmp_path / "camera")
    camera = threading.Thread(target=encode, args=(tmp_path / "camera", pictures, "nut", 0.005), daemon=True)
    camera.start()
    numbers = []
    for frame in Video(tmp_path / "camera"):
        numbers.append(frame.number)
        camera.join()  # so slow a reader that the camera finishes meanwhile
        time.sleep(0.2)
    assert len(numbers) < 20
    assert numbers[-1] == 99


def test_a_file_cut_short_is_reported(tmp_path):
    path = tmp_path / "cut.mkv"
    encode(path, np.random.default_rng(0).integers(0, 256, (300, 32, 32, 3), "u1"))
    os.truncate(path, path.stat().st_size // 3)
    with pytest.warns(UserWarning, match=r"cut.mkv: its pictures end at .* of 3.0 s"):
        assert 0 < len(list(Video(path))) < 200


def test_what_is_not_video_is_refused_by_name(tmp_path):
    (tmp_path / "notes.mp4").write_text("not video")
    for name in ("notes.mp4", "gone.mp4"):
        with pytest.raises(InputError, match=f"{name}: cannot be read as video"):
            Video(tmp_path / name)
    with pytest.raises(InputError, match=r"^nothing://camera/door: "):
        Video("nothing://admin:secret@camera/door?token=secret")
