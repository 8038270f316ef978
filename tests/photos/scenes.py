"""Clips in which LFW's heads move about, with the truth of who is where."""

import time
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np

from facesieve.photos import read_picture
from facesieve.photos.video import Frame, recording

SIZE, RATE = (640, 480), 25
_HEAD = cv2.GaussianBlur(
    cv2.ellipse(np.zeros((250, 250), "f4"), (125, 122), (62, 84), 0, 0, 360, 1, -1), (0, 0), 4
)


class Walk(NamedTuple):
    photo: object  # a path in its subject's folder
    frames: range
    start: tuple
    end: tuple
    scales: tuple = (0.9, 0.9)
    fade: int = 0  # frames that it takes to appear


def render(walks, count, seed=0):
    """For each frame, its picture and the (subject, centre) of each head, the frontmost first."""
    rng = np.random.default_rng(seed)
    wall = cv2.resize(rng.uniform(60, 190, (6, 8, 3)).astype("f4"), SIZE, interpolation=cv2.INTER_CUBIC)
    grain = rng.normal(0, 3, (SIZE[1] + 64, SIZE[0], 3)).astype("f4")
    photos = [read_picture(walk.photo).astype("f4") for walk in walks]
    for number in range(count):
        picture, truth = wall, []
        for place, (walk, photo) in enumerate(zip(walks, photos, strict=True)):
            if number not in walk.frames:
                continue
            age = number - walk.frames.start
            along, sway = age / len(walk.frames), np.sin(number / 6 + place)
            centre = np.array(walk.start) + along * np.subtract(walk.end, walk.start) + [0, 5 * sway]
            matrix = cv2.getRotationMatrix2D((125, 125), 8 * sway, np.interp(along, [0, 1], walk.scales))
            matrix[:, 2] += centre - 125
            mask = cv2.warpAffine(_HEAD, matrix, SIZE) * min(1, (age + 1) / (walk.fade + 1))
            head = cv2.warpAffine(photo * (1 + 0.1 * np.sin(number / 11 + place)).item(), matrix, SIZE)
            picture = cv2.blendLinear(head, picture, mask, 1 - mask)
            truth.insert(0, (walk.photo.parent.name, centre))
        yield (picture + grain[rng.integers(64) :][: SIZE[1]]).clip(0, 255).astype("u1"), truth


def write(path, walks, count, seed=0):
    """Save the clip, and return each frame's truth."""
    truths = []
    with path.open("wb") as file, recording(file, Fraction(RATE)) as append:
        for number, (picture, truth) in enumerate(render(walks, count, seed)):
            append(Frame(number, number / RATE, picture))
            truths.append(truth)
    return truths


def encode(target, pictures, form=None, rate=100, pause=0, prepare=None):
    """Save `pictures` as H.264. `prepare` may change the container and its stream first."""
    with av.open(str(target), "w", form, container_options={"flush_packets": "1"}) as container:
        stream = container.add_stream("h264", rate, {"tune": "zerolatency", "crf": "15"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        if prepare:
            prepare(container, stream)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))
            time.sleep(pause)


def who(box, truth):
    """Whose face `box` is on: the nearest head, or one in front of it that hides it."""
    away = [np.hypot(*((np.add(box[:2], box[2:]) / 2) - centre)) for _, centre in truth]
    return next((name for (name, _), each in zip(truth, away, strict=True) if each < min(away) + 12), None)
