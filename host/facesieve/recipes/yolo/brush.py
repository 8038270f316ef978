"""The strokes that scenes are painted with. A picture is uint8 RGB, and a place is x and y in pixels."""

import string
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

SKINS = np.array([[240, 200, 175], [205, 150, 120], [150, 100, 75], [85, 55, 42]])
TILT = 0.17  # radians: the spread of most pasted things, and a third of the spread of the rest


def paste(
    canvas: np.ndarray,
    picture: np.ndarray,
    region: np.ndarray,
    at: np.ndarray,
    radius: float,
    random: Generator,
    quarter_turns: int = 0,
) -> np.ndarray:
    """Blend the disc within the square `region` in at `at`. Returns the map from picture to canvas."""
    side = region[2] - region[0]
    scale = 2 * radius / side
    turn = quarter_turns * np.pi / 2 + random.normal(0, TILT if random.random() < 0.85 else 3 * TILT)
    linear = scale * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    linear[:, 0] *= random.choice([-1, 1]) * random.uniform(0.85, 1.1)
    matrix = np.c_[linear, at - linear @ (region[:2] + region[2:]) / 2]

    first = (region[:2] - 0.15 * side).clip(0).astype(int)
    last = (region[2:] + 0.15 * side).clip(0).astype(int)
    part = picture[first[1] : last[1] + 1, first[0] : last[0] + 1]
    # Warping alone would alias. Shrinking by more than `scale` blurs, as a poor lens would.
    sharpness = random.uniform(0.7, 1.5) if random.random() < 0.8 else random.uniform(0.3, 0.7)
    shrink = np.clip(scale * sharpness, 1 / min(part.shape[:2]), 1)
    part = relit(cv2.resize(part, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA), random)

    left, top = np.maximum(at - radius, 0).astype(int)
    target = canvas[top : int(at[1] + radius) + 1, left : int(at[0] + radius) + 1]
    origin = matrix @ [*first + 0.5 / shrink, 1] - [left + 0.5, top + 0.5]
    patch = cv2.warpAffine(
        part, np.c_[linear / shrink, origin], target.shape[1::-1], borderMode=cv2.BORDER_REPLICATE
    )
    y, x = (np.arange(length, dtype=np.float32) for length in target.shape[:2])
    away = np.hypot(x + np.float32(left - at[0]), y[:, None] + np.float32(top - at[1])) / np.float32(radius)
    alpha = ((1 - away) * np.float32(random.uniform(3, 10))).clip(0, 1)
    target[:] = cv2.blendLinear(patch, target, alpha, 1 - alpha)
    return matrix


def colour(random: Generator) -> list[float]:
    """As often skin or a grey as anything else, since those are what pass for faces."""
    choices = [
        SKINS[random.integers(len(SKINS))],
        np.full(3, random.uniform(0, 255)),
        random.uniform(0, 255, 3),
    ]
    return (choices[random.integers(3)] * random.uniform(0.8, 1.05)).clip(0, 255).tolist()


def oval(canvas: np.ndarray, at: np.ndarray, radii: np.ndarray, degrees: float, shade: list[float]) -> None:
    cv2.ellipse(canvas, (at.tolist(), (2 * radii).tolist(), degrees), shade, cv2.FILLED, cv2.LINE_AA)


def scribble(canvas: np.ndarray, at: np.ndarray, radius: float, random: Generator) -> None:
    """A blob, some fingers or railings, a wheel or some lettering: what the portraits have too few of."""
    shade = colour(random)
    corner = at.astype(int).tolist()
    thickness = 1 + int(radius * random.uniform(0.03, 0.2))
    match random.integers(4):
        case 0:
            oval(canvas, at, radius * random.uniform(0.3, 1, 2), random.uniform(0, 180), shade)
        case 1:
            degrees = random.uniform(0, 180)
            apart = 0.3 * radius * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
            for finger in range(-2, 2):
                oval(
                    canvas,
                    at + finger * apart,
                    radius * np.array([0.14, random.uniform(0.6, 1)]),
                    degrees,
                    shade,
                )
        case 2:
            cv2.circle(canvas, corner, int(radius), shade, thickness, cv2.LINE_AA)
        case _:
            text = "".join(random.choice(list(string.ascii_letters + string.digits), 5))
            cv2.putText(
                canvas, text, corner, cv2.FONT_HERSHEY_SIMPLEX, radius / 25, shade, thickness, cv2.LINE_AA
            )


def relit(picture: np.ndarray, random: Generator) -> np.ndarray:
    """The picture under other light: its gamma, brightness, haze and tint."""
    levels = np.linspace(0, 1, 256)[:, None] ** random.lognormal(0, 0.25)
    brightness = random.uniform(0.7, 1.25) if random.random() < 0.85 else random.uniform(0.35, 0.7)
    levels = levels * brightness * random.lognormal(0, 0.06, 3) + random.uniform(-0.03, 0.08)
    return cv2.LUT(picture, (255 * levels).clip(0, 255).astype(np.uint8)[None])


def photographed(picture: np.ndarray, random: Generator) -> np.ndarray:
    """The picture with patches of shadow, and at times a camera's shake or grain."""
    cells = random.integers(3, 24)
    shadows = random.lognormal(0, random.uniform(0, 0.4), (cells, cells)).astype(np.float32)
    values = picture * cv2.resize(shadows, picture.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]
    if random.random() < 0.2:
        values = cv2.blur(values, random.integers(1, 5, 2).tolist())
    if random.random() < 0.3:
        values += random.uniform(2, 10) * random.standard_normal(values.shape, np.float32)
    return values.clip(0, 255).astype(np.uint8)


def grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def save(picture: np.ndarray, path: Path, quality: int) -> None:
    _, encoded = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    path.write_bytes(encoded.tobytes())
