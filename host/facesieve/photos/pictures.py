"""Reading a photo as it looks in a viewer."""

import os

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from facesieve.errors import InputError

register_heif_opener()

_FORMATS = ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM"]  # none starts a program
_SIDE = 2000  # a photo is shrunk by a whole factor, to no less than this on its longer side


def read_picture(path: str | os.PathLike[str]) -> np.ndarray:
    """A photo as uint8 RGB, upright, on white if it is transparent, and under 4,000 pixels a side."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if (factor := max(image.size) // _SIDE) > 1:  # JPEG can skip most of the decoding
                image.draft(None, (max(1, image.width // factor), max(1, image.height // factor)))
            image.getexif()
            image.info.pop("exif", None)  # or Pillow writes it anew, which any one malformed tag prevents
            ImageOps.exif_transpose(image, in_place=True)
            rgb = _rgb(image)
            return np.asarray(rgb.reduce(factor) if (factor := max(rgb.size) // _SIDE) > 1 else rgb)
    except UnidentifiedImageError:
        raise InputError("damaged, or not a photo") from None
    except Image.DecompressionBombError:
        raise InputError(
            f"over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6} megapixels"
        ) from None
    except MemoryError:
        raise InputError("too large for the memory that is free") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(getattr(error, "strerror", None) or f"damaged: {error}".strip()) from None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip deep grey at 255; cameras fill 10 to 16 of its bits
        deep = np.asarray(image).clip(0)
        image = Image.fromarray((deep >> max(0, int(deep.max()).bit_length() - 8)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
