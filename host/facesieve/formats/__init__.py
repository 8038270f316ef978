"""Features in files: `Source` streams them in, and `export` streams a gallery out."""

from facesieve.formats.columns import Hints
from facesieve.formats.source import Source, read_features
from facesieve.formats.writing import export, write

__all__ = ["Hints", "Source", "export", "read_features", "write"]
