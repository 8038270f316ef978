"""Features in files: `Source` streams them in, and `export` streams a gallery out.

A reader finds a file's names and cells. `roles` says what each column means, `vectors` turns a cell into
features, and `chunks` makes of the result what a gallery takes.
"""

from facesieve.formats.hints import Hints
from facesieve.formats.source import Source, read_features
from facesieve.formats.writing import export, write

__all__ = ["Hints", "Source", "export", "read_features", "write"]
