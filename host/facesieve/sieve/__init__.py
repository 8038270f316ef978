"""What every engine shares: the rows and their sketch, the bound on each row, top-K, and the answer."""

from facesieve.sieve.axes import SKETCH_VERSION, Axes
from facesieve.sieve.engine import Engine
from facesieve.sieve.fit import fit_axes
from facesieve.sieve.hits import Hits, Stats, merge
from facesieve.sieve.projection import Projection, project
from facesieve.sieve.rows import MAX_ROWS, Rows, Segment
from facesieve.sieve.sketch import GRAIN, Sketch
from facesieve.sieve.topk import TopK, hits_wanted

__all__ = [
    "GRAIN",
    "MAX_ROWS",
    "SKETCH_VERSION",
    "Axes",
    "Engine",
    "Hits",
    "Projection",
    "Rows",
    "Segment",
    "Sketch",
    "Stats",
    "TopK",
    "fit_axes",
    "hits_wanted",
    "merge",
    "project",
]
