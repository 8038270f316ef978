"""Pictures for people: a sheet of queries beside their matches, and names on a video's frames."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facesieve.photos.description import sha256
from facesieve.photos.faces import square
from facesieve.photos.pictures import read_picture
from facesieve.photos.pipeline import ahead
from facesieve.photos.upright import turned
from facesieve.photos.watch import Step, name_of

_TILE, _GAP, _LINE = 144, 12, 17
_NAMED, _UNNAMED = (0, 140, 70), (110, 110, 110)


class Tile(NamedTuple):
    tags: Mapping[str, Any]  # as enrolment wrote them
    lines: Sequence[str]


def sheet(rows: Sequence[Sequence[Tile]]) -> Image.Image:
    """A row for each query: its own tile, a rule, and then its matches."""
    across, down = _TILE + _GAP, _TILE + 3 * _LINE + _GAP
    page = Image.new("RGB", (max(map(len, rows)) * across + 2 * _GAP, len(rows) * down + _GAP), "white")
    draw = ImageDraw.Draw(page)
    draw.line([(across + _GAP, _GAP), (across + _GAP, page.height - _GAP)], _UNNAMED)
    faces = ahead(_face, (tile.tags for row in rows for tile in row))
    for y, row in enumerate(rows):
        for x, tile in enumerate(row):
            left, top = _GAP + x * across + _GAP * bool(x), _GAP + y * down
            page.paste(next(faces), (left, top))
            for place, line in enumerate(tile.lines):
                text, font = " ".join(line[-60:].split()), _font(line, 13)
                while font.getlength(text) > _TILE:  # a path's end says the most
                    text = "…" + text[2:]
                draw.text((left, top + _TILE + 2 + place * _LINE), text, "black", font)
    return page


def _face(tags: Mapping[str, Any]) -> Image.Image:
    """A gallery holds no pictures, so this reads the photo again, if it is still the same photo."""
    try:
        if Path(tags["photo"]).is_file() and sha256(tags["photo"]) == tags["sha256"]:
            picture = turned(read_picture(tags["photo"]), int(tags.get("turns", 0)))
            corners = np.array(tags["box"].split(), float).reshape(2, 2).clip(0, 1) * picture.shape[1::-1]
            length = 1.3 * np.ptp(corners, axis=0).max()
            return Image.fromarray(square(picture, corners.mean(0), length, _TILE))
    except (KeyError, OSError, ValueError, TypeError, AttributeError):
        pass  # tags of these names may be a user's own
    blank = Image.new("RGB", (_TILE, _TILE), (230, 230, 230))
    ImageDraw.Draw(blank).text((_TILE / 2, _TILE / 2), "no photo", _UNNAMED, _font("", 13), "mm")
    return blank


def annotated(step: Step) -> np.ndarray:
    image = Image.fromarray(step.frame.picture)
    draw, size = ImageDraw.Draw(image), max(12, image.height // 32)
    for track, box, match in step.sightings:
        colour = _NAMED if match else _UNNAMED
        text = " ".join(f"{track} {name_of(match) if match else ''}".split())
        font, corner = _font(text, size), (max(0, box[0]) + 3, max(0, box[1] - size - 4))
        draw.rectangle(box, outline=colour, width=max(2, size // 8))
        draw.rectangle(
            [corner[0] - 3, corner[1], corner[0] + font.getlength(text) + 3, corner[1] + size + 4], colour
        )
        draw.text(corner, text, "white", font)
    return np.asarray(image)


def _font(text: str, size: int) -> Any:
    return _font_with(" ".join(f"{ord(each):x}" for each in sorted(set(text)) if not each.isascii()), size)


@lru_cache(256)
def _font_with(code_points: str, size: int) -> Any:
    """Pillow's own font for ASCII, and for other letters the one that fontconfig finds for them."""
    if code_points and shutil.which("fc-match"):
        found = subprocess.run(
            ["fc-match", "-f", "%{file}", f"sans:charset={code_points}"], capture_output=True
        )
        if found.stdout:
            return ImageFont.truetype(found.stdout, size)
    return ImageFont.load_default(size)
