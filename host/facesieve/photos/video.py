"""Frames from a file, a camera or a stream, and frames into a file."""

import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from queue import Empty, Queue
from typing import IO, Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from facesieve.errors import FacesieveError, InputError

_SILENCE = 10  # seconds after which a silent stream counts as dropped
_PATIENCE = 60  # seconds for which a dropped stream is tried again
_RETRY = 1  # seconds between tries
_RESTART = 0.5  # seconds; timestamps that go back further than this have started again
_USUAL_RATE = Fraction(25)  # frames a second, for a source that states none or an absurd one
_MOST_RATE = 1000
_MOST_STRETCH = 8  # a pixel that is said to be more oblong than this is taken as square
_NO_TIMESTAMPS = 0x80  # FFmpeg's flag for a format such as a webcam's Motion JPEG
_OVER_TCP = {"rtsp_flags": "prefer_tcp"}  # UDP loses packets, which smears faces
_TICK = Fraction(1, 90_000)
# Before version 19, PyAV fails on a title that is not UTF-8 unless told not to. Later it rejects the option.
_LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class Frame(NamedTuple):
    number: int  # dropped frames count too
    time: float  # seconds since the first frame
    picture: np.ndarray


class _Clock:
    """Seconds since the first frame. It never goes back, though a source's timestamps may."""

    def __init__(self, interval: float) -> None:
        self._interval = interval  # between frames
        self._origin: float | None = None  # the timestamp that stands for time 0
        self._next = 0.0  # the time of a frame that follows a restart
        self.time = 0.0

    def tick(self, stamp: float | None) -> None:
        if stamp is None:
            self.time = self._next
        else:
            if self._origin is None or stamp - self._origin < self.time - _RESTART:
                self._origin = stamp - self._next
            self.time = max(self.time, stamp - self._origin)
        self._next = self.time + self._interval

    def resume(self, seconds_lost: float) -> None:
        """The next timestamp comes from a new connection."""
        self._origin = None
        self._next += seconds_lost


class Video:
    """Iterate once for frames as a player shows them.

    A source with no known end is `live`. It gives its newest frame, and if it is a camera or a URL, it is
    opened again when it drops.
    """

    def __init__(self, source: str | Path) -> None:
        self.name = re.sub(r"(?<=://)[^/]*@|(?<=/)([^/?]*)\?.*", r"\1", str(source))  # no password or token
        self._path = Path(source)
        self._url = str(source) if "://" in str(source) else None
        self._camera = not self._url and self._path.is_char_device()
        self._container = self._open()
        rate = _pictures_of(self._container).guessed_rate
        self.rate = _fraction(rate) if rate and 0 < rate <= _MOST_RATE else _USUAL_RATE
        self.seconds = max(0, self._container.duration or 0) / av.time_base
        self.live = not self.seconds and (self._container.size or 0) <= 0
        self._clock = _Clock(float(1 / self.rate))
        self._count = 0
        self._arrived = time.monotonic()  # when the last frame did

    def __iter__(self) -> Iterator[Frame]:
        reopens = self.live and (self._url or self._camera)
        decoded = self._decoded_across_drops() if reopens else self._decoded()
        for number, seconds, frame, pixel_aspect in _newest(decoded) if self.live else decoded:
            yield Frame(number, seconds, _as_shown(frame, pixel_aspect))
        if not self._count:
            raise InputError(f"{self.name}: it holds no frames")
        end = self._clock.time
        if self.seconds > end + 2 / self.rate + 1:  # some formats just stop where a file was cut
            warnings.warn(f"{self.name}: its pictures end at {end:.1f} of {self.seconds:.1f} s", stacklevel=2)

    def _open(self) -> InputContainer:
        try:
            container = av.open(
                self._url or str(self._path.absolute()),  # so 12:30.mp4 is not taken for a protocol
                format="v4l2" if self._camera else None,
                container_options=_OVER_TCP if (self._url or "").lower().startswith("rtsp") else None,
                timeout=None if not self._url and self._path.is_file() else _SILENCE,
                **_LENIENT,
            )
        except av.FFmpegError as error:
            raise InputError(f"{self.name}: cannot be read as video: {error.strerror}") from None
        if not container.streams.video:
            container.close()
            raise InputError(f"{self.name}: it holds no video")
        return container

    def _decoded(self) -> Iterator[tuple[int, float, av.VideoFrame, Fraction]]:
        """The open container's frames, each with its number, its time and the shape of its pixels."""
        stream = _pictures_of(self._container)
        # FFmpeg makes up 25 frames a second for these, whatever the camera sends.
        untimed = self.live and self._container.format.flags & _NO_TIMESTAMPS
        # A stream is joined between key frames and loses packets; a file has no such excuse.
        excused = [av.InvalidDataError] if self.live else []
        try:
            with self._container:
                for packet in self._container.demux(stream):
                    with suppress(*excused):
                        for frame in packet.decode():
                            self._arrived = time.monotonic()
                            self._clock.tick(self._arrived if untimed else frame.time)
                            self._count += 1
                            pixel_aspect = _fraction(stream.sample_aspect_ratio or 1)
                            yield self._count - 1, self._clock.time, frame, pixel_aspect
        except av.FFmpegError as error:
            raise InputError(
                f"{self.name}: unreadable after {self._count} frames: {error.strerror}"
            ) from None

    def _decoded_across_drops(self) -> Iterator[tuple[int, float, av.VideoFrame, Fraction]]:
        """A camera has no end, and most protocols report a lost connection as one."""
        while True:
            with suppress(InputError):
                yield from self._decoded()
            warnings.warn(f"{self.name}: it dropped at {self._clock.time:.1f} s; trying again", stacklevel=2)
            self._container = self._reopen()
            self._clock.resume(time.monotonic() - self._arrived)

    def _reopen(self) -> InputContainer:
        while time.monotonic() - self._arrived < _PATIENCE:
            time.sleep(_RETRY)
            with suppress(InputError):
                return self._open()
        raise FacesieveError(f"{self.name}: it dropped, and has sent no frame for {_PATIENCE} s")


def _fraction(ratio: Any) -> Fraction:
    """PyAV gives a `Fraction` or a type of its own, according to its version."""
    return Fraction(ratio.numerator, ratio.denominator)


def _pictures_of(container: InputContainer) -> av.VideoStream:
    """The first video stream that is not cover art."""
    return min(
        container.streams.video, key=lambda each: av.stream.Disposition.attached_pic in each.disposition
    )


def _as_shown(frame: av.VideoFrame, pixel_aspect: Fraction) -> np.ndarray:
    """With square pixels, and turned and mirrored as the frame's display matrix says."""
    width, height = frame.width, frame.height
    if 1 / _MOST_STRETCH <= pixel_aspect <= _MOST_STRETCH:
        width = round(width * max(1.0, float(pixel_aspect)))
        height = round(height / min(1.0, float(pixel_aspect)))
    picture = frame.to_ndarray(width=width, height=height, format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # It shows the point (x, y) at (a·x + c·y, b·x + d·y). Only right angles are followed.
        (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()  # type: ignore[call-overload]
        across, down = a, d
        if abs(b) > abs(a):
            picture = picture.swapaxes(0, 1)
            across, down = c, b
        picture = picture[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return np.ascontiguousarray(picture)


def _newest(items: Iterator[Any]) -> Iterator[Any]:
    """Drain `items` on another thread, dropping each that is not taken before the next one comes."""
    slot: Queue[Any] = Queue(1)
    stop = threading.Event()

    def drain() -> None:
        last: Exception = StopIteration()
        try:
            for item in items:
                with suppress(Empty):
                    slot.get_nowait()
                if stop.is_set():
                    return
                slot.put(item)
        except Exception as error:
            last = error
        slot.put(last)

    threading.Thread(target=drain, daemon=True).start()
    try:
        while not isinstance(item := slot.get(), Exception):
            yield item
        if not isinstance(item, StopIteration):
            raise item
    finally:
        stop.set()
        with suppress(Empty):
            slot.get_nowait()


@contextmanager
def recording(file: IO[bytes], rate: Fraction) -> Iterator[Callable[[Frame], None]]:
    """A function that appends a frame to an H.264 MP4 file, at the frame's own time."""
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate, {"preset": "veryfast"})
        stream.codec_context.time_base = _TICK
        tick = -1

        def write(frame: Frame) -> None:
            nonlocal tick
            height, width = (side - side % 2 for side in frame.picture.shape[:2])  # as 4:2:0 colour needs
            if tick < 0:
                stream.codec_context.width = width
                stream.codec_context.height = height
            out = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame.picture[:height, :width]), "rgb24")
            tick = max(tick + 1, round(frame.time / _TICK))
            out.pts, out.time_base = tick, _TICK
            container.mux(stream.encode(out))

        yield write
        if tick >= 0:
            container.mux(stream.encode())
