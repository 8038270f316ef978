"""Reading a photo as it looks in a viewer."""

import io
import os
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from facesieve.errors import InputError

register_heif_opener()

PhotoLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray

MAX_PIXELS = 178_956_970  # Pillow opens no file with more
# None of these starts a program, as Pillow's reader of PostScript does.
_FORMATS = ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000"]
_SIDE = 2000  # a photo is shrunk by a whole factor, to no less than this on its longer side
# Some cameras leave out the marker that ends a JPEG, and the decoder then waits for the bytes that it reads
# ahead. These are enough for that, and too few to complete a file that was really cut short.
_JPEG_READ_AHEAD = bytes(16)


class TooManyPixelsError(InputError):
    """A photo is larger than the caller allows."""


def is_photo(value: object) -> bool:
    """Whether `value` is one photo, as against a collection of them."""
    if isinstance(value, np.ndarray):
        return value.ndim < 4 and value.dtype.kind not in "OU"  # those two hold paths
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview | Image.Image) or hasattr(
        value, "read"
    )


def read_picture(photo: PhotoLike, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """A photo as uint8 RGB: turned as EXIF says, on white if transparent, and under 4,000 pixels a side."""
    if not is_photo(photo):
        kinds = "a path, bytes, a binary file, a PIL image or an array"
        raise InputError(f"a photo must be {kinds}, not {type(photo).__name__}")
    try:
        return np.asarray(_shrunk(_rgb(_image(photo, max_pixels))))
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("damaged, or not a photo") from None
    except Image.DecompressionBombError:
        raise TooManyPixelsError(f"over the limit of {_megapixels(min(max_pixels, MAX_PIXELS))}") from None
    except MemoryError:
        raise InputError("too large for the memory that is free") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(getattr(error, "strerror", None) or f"damaged: {error}".strip()) from None


def _image(photo: PhotoLike, max_pixels: int) -> Image.Image:
    if isinstance(photo, np.ndarray):
        return _from_array(photo, max_pixels)
    if isinstance(photo, Image.Image):
        _check_size(photo.size, max_pixels)
        return _oriented(photo.copy())
    if isinstance(photo, bytes | bytearray | memoryview):
        return _decoded(io.BytesIO(photo), max_pixels)
    if isinstance(photo, str | os.PathLike):
        # Given the path itself, Pillow maps a grey TIFF into memory, in the wrong shape if it is rotated.
        with Path(photo).open("rb") as file:
            return _decoded(file, max_pixels)
    if isinstance(photo, io.TextIOBase):
        raise InputError("the file is open as text: open it in binary mode")
    return _decoded(photo, max_pixels)


def _from_array(array: np.ndarray, max_pixels: int) -> Image.Image:
    if array.dtype != np.uint8:
        raise InputError(f"an array of pixels must be uint8, not {array.dtype}")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"an array of pixels must be (height, width) or (height, width, 3), not {array.shape}"
        )
    _check_size((array.shape[1], array.shape[0]), max_pixels)
    return Image.fromarray(array)


def _decoded(file: IO[bytes], max_pixels: int) -> Image.Image:
    image: Image.Image = Image.open(file, formats=_FORMATS)  # this reads only the header
    _check_size(image.size, max_pixels)
    if image.format == "JPEG":
        source = image.fp  # type: ignore[attr-defined]
        source.seek(0)
        image = Image.open(io.BytesIO(source.read() + _JPEG_READ_AHEAD), formats=["JPEG"])
    if (factor := max(image.size) // _SIDE) > 1:  # JPEG can skip most of the decoding
        image.draft(None, (max(1, image.width // factor), max(1, image.height // factor)))
    return _oriented(image)


def _check_size(size: tuple[int, int], max_pixels: int) -> None:
    width, height = size
    if width * height > max_pixels:
        raise TooManyPixelsError(f"{width} × {height} pixels is over the limit of {_megapixels(max_pixels)}")
    if width * height == 0:
        raise InputError("it has no pixels")


def _megapixels(pixels: int) -> str:
    return f"{pixels / 1e6:.4g} megapixels"


def _oriented(image: Image.Image) -> Image.Image:
    """`image` itself, loaded and turned as its EXIF says."""
    image.getexif()
    image.info.pop("exif", None)  # or Pillow writes it anew, which any one malformed tag prevents
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":  # white is 1 in some programs' files, and 255 or more in others'
        levels = np.nan_to_num(np.asarray(image)).clip(0, 65535)
        scale = 255 if levels.max() < 2 else 1
        image = Image.fromarray((levels * scale).round().astype(np.uint16))
    if image.mode.startswith("I"):  # Pillow would clip deep grey at 255; cameras fill 10 to 16 of its bits
        levels = np.asarray(image).clip(0)
        extra_bits = max(0, int(levels.max()).bit_length() - 8)
        image = Image.fromarray((levels >> extra_bits).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _shrunk(image: Image.Image) -> Image.Image:
    factor = max(image.size) // _SIDE
    return image.reduce(factor) if factor > 1 else image
