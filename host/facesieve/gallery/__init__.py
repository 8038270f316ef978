"""Galleries, in memory and on disk. docs/storage.md explains how the parts fit."""

from facesieve.gallery.base import BaseGallery, Info
from facesieve.gallery.duplicates import DuplicateBatch
from facesieve.gallery.gallery import Gallery
from facesieve.gallery.labels import Chunk
from facesieve.gallery.matches import Match, Matches, Ranking
from facesieve.gallery.storage.files import ReplacedError

__all__ = [
    "BaseGallery",
    "Chunk",
    "DuplicateBatch",
    "Gallery",
    "Info",
    "Match",
    "Matches",
    "Ranking",
    "ReplacedError",
]
