import os
import socket
import struct
import threading
import time
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import pytest

from facesieve import FacesieveError, InputError
from facesieve.photos import video
from facesieve.photos.video import Video
from tests.photos.scenes import encode

# Six patches of different greys, so each turn and mirror of it is another picture.
SHOWN = np.kron(np.arange(6).reshape(2, 3, 1) * 45 + 10, np.ones((32, 32, 3))).astype("u1")


def first_picture(path):
    return next(iter(Video(path))).picture.astype(int)


@pytest.mark.parametrize(
    ("a", "b", "c", "d"),
    [(x, 0, 0, y) for x in (1, -1) for y in (1, -1)] + [(0, x, y, 0) for x in (1, -1) for y in (1, -1)],
)
def test_a_video_is_turned_and_mirrored_as_its_matrix_says(a, b, c, d, tmp_path):
    path = tmp_path / "12:30.mp4"
    encode(path, [SHOWN])
    data = bytearray(path.read_bytes())
    matrix = np.array([a, b, 0, c, d, 0, 0, 0, 1 << 14]) << 16
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, *matrix)
    path.write_bytes(data)
    # ISO 14496-12 shows the stored point (p, q) at (a·p + c·q, b·p + d·q).
    q, p = np.indices(SHOWN.shape[:2])
    x, y = a * p + c * q, b * p + d * q
    wanted = np.empty((np.ptp(y) + 1, np.ptp(x) + 1, 3))
    wanted[y - y.min(), x - x.min()] = SHOWN
    assert np.abs(first_picture(path) - wanted).mean() < 3


@pytest.mark.parametrize(("aspect", "stored"), [("2", SHOWN[:, ::2]), ("1/2", SHOWN[::2]), ("1000", SHOWN)])
def test_oblong_pixels_are_made_square(aspect, stored, tmp_path):
    def prepare(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)

    encode(tmp_path / "a.mp4", [stored], prepare=prepare)
    assert np.abs(first_picture(tmp_path / "a.mp4") - SHOWN).mean() < 3


def test_a_title_that_is_not_utf8_does_not_matter(tmp_path):
    path = tmp_path / "a.mp4"
    encode(path, [SHOWN], prepare=lambda container, _: container.metadata.update(title="cafe door"))
    path.write_bytes(path.read_bytes().replace(b"cafe door", b"caf\xe9 door"))
    assert first_picture(path).shape == SHOWN.shape


def test_time_goes_on_where_timestamps_start_again(tmp_path):
    encode(tmp_path / "part.ts", [SHOWN] * 20, rate=10)
    (tmp_path / "joined.ts").write_bytes((tmp_path / "part.ts").read_bytes() * 2)
    assert [frame.time for frame in Video(tmp_path / "joined.ts")] == pytest.approx(np.arange(40) / 10)


@contextmanager
def serving(replies):
    """A URL on this machine. Each connection gets the next reply and is dropped. Then it closes."""

    def serve():
        with listener:
            for reply in replies:
                with listener.accept()[0] as connection:
                    connection.recv(1 << 16)
                    connection.sendall(reply)

    listener = socket.create_server(("127.0.0.1", 0))
    server = threading.Thread(target=serve, daemon=True)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/door"
    server.start()
    yield url
    server.join(5)


def test_a_stream_that_drops_is_opened_again_until_it_stays_away(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(video, "_RETRY", 0.05)
    monkeypatch.setattr(video, "_PATIENCE", 1.5)
    encode(tmp_path / "a.nut", [SHOWN] * 10, rate=10)
    stream = b"HTTP/1.0 200 OK\r\n\r\n" + (tmp_path / "a.nut").read_bytes()
    frames = []
    with (
        serving([stream, b"HTTP/1.0 503 Busy\r\n\r\n", stream]) as url,
        pytest.warns(UserWarning, match="it dropped at"),
        pytest.raises(FacesieveError, match="it dropped, and has sent no frame") as failure,
    ):
        frames.extend(Video(url))
    assert not isinstance(failure.value, InputError)  # so that systemd starts `track` again
    assert frames[-1].number == 19
    assert frames[-1].time > 1.9 + 0.05  # the time that it was away counts


def test_a_file_behind_a_url_is_read_once_and_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    encode(tmp_path / "a.h264", [SHOWN] * 10)  # this format states no duration
    body = (tmp_path / "a.h264").read_bytes()
    with serving([b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body]) as url:
        assert [frame.number for frame in Video(url)] == list(range(10))


def test_a_live_source_drops_frames_and_a_file_does_not(tmp_path):
    pictures = [np.full((64, 64, 3), 2 * number, "u1") for number in range(100)]
    encode(tmp_path / "file.nut", pictures)
    assert [frame.number for frame in Video(tmp_path / "file.nut")] == list(range(100))
    os.mkfifo(tmp_path / "camera")
    camera = threading.Thread(
        target=encode, args=(tmp_path / "camera", pictures, "nut", 100, 0.005), daemon=True
    )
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
