"""From photos and video to features and matches. Needs the `photos` extra."""

from facesieve.errors import needs_extra

with needs_extra("photos"):
    from facesieve.photos.description import Part
    from facesieve.photos.faces import Crop, Detector, Embedder, Face, suppress
    from facesieve.photos.pictures import TooManyPixelsError, read_picture
    from facesieve.photos.pipeline import Pipeline
    from facesieve.photos.watch import Watch

__all__ = [
    "Crop",
    "Detector",
    "Embedder",
    "Face",
    "Part",
    "Pipeline",
    "TooManyPixelsError",
    "Watch",
    "read_picture",
    "suppress",
]
