"""Frames from a file, a camera or a stream, and frames into a file."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from queue import Empty, Queue
from typing import IO, Any, NamedTuple

import av
import numpy as np

from facesieve.errors import InputError

_PATIENCE = 20  # seconds that a stream may stay silent
_TICK = Fraction(1, 90_000)


class Frame(NamedTuple):
    number: int  # dropped frames count too
    time: float  # seconds since the first frame
    picture: np.ndarray


class Video:
    """Iterate once for upright frames. A source with no known end is `live`, and gives its newest frame."""

    def __init__(self, source: str | Path) -> None:
        self.name = re.sub(r"(?<=://)[^/]*@|(?<=/)([^/?]*)\?.*", r"\1", str(source))  # no password or token
        path = Path(source)
        try:
            # As an absolute path, a file named 12:30.mp4 is not taken for a protocol.
            where = str(source) if "://" in str(source) else str(path.absolute())
            camera = "v4l2" if path.is_char_device() else None
            self._container = av.open(where, format=camera, timeout=None if path.is_file() else _PATIENCE)
        except av.FFmpegError as error:
            raise InputError(f"{self.name}: cannot be read as video: {error.strerror}") from None
        if not self._container.streams.video:
            self._container.close()
            raise InputError(f"{self.name}: it holds no video")
        self._stream = self._container.streams.video[0]
        self.rate = self._stream.guessed_rate or Fraction(25)
        self.seconds = (self._container.duration or 0) / av.time_base
        self.live = not path.is_file() and not self.seconds

    def __iter__(self) -> Iterator[Frame]:
        start, time = None, 0.0
        for number, frame in _newest(self._decoded()) if self.live else self._decoded():
            stamp = float(number / self.rate) if frame.time is None else frame.time
            start = stamp if start is None else start
            time = max(time, stamp - start)
            picture = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            yield Frame(number, time, np.ascontiguousarray(picture))
        if start is None:
            raise InputError(f"{self.name}: it holds no frames")
        if self.seconds > time + 2 / self.rate + 1:  # some formats just stop where a file was cut
            warnings.warn(
                f"{self.name}: its pictures end at {time:.1f} of {self.seconds:.1f} s", stacklevel=2
            )

    def _decoded(self) -> Iterator[tuple[int, av.VideoFrame]]:
        number = 0
        try:
            with self._container:
                for packet in self._container.demux(self._stream):
                    # A stream is joined between key frames and loses packets; a file has no such excuse.
                    with suppress(*[av.InvalidDataError] * self.live):
                        for frame in packet.decode():
                            yield number, frame
                            number += 1
        except av.FFmpegError as error:
            raise InputError(f"{self.name}: unreadable after {number} frames: {error.strerror}") from None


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
                stream.width, stream.height = width, height
            out = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame.picture[:height, :width]), "rgb24")
            tick = max(tick + 1, round(frame.time / _TICK))
            out.pts, out.time_base = tick, _TICK
            container.mux(stream.encode(out))

        yield write
        if tick >= 0:
            container.mux(stream.encode())
