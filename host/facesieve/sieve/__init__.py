"""What every engine shares: the rows, the bound on each, the collector that refines, and the answer."""

from facesieve.sieve.centre import FOUNDERS, choose_centre
from facesieve.sieve.collector import Collector
from facesieve.sieve.engine import Engine
from facesieve.sieve.hits import Hits, Stats, merge
from facesieve.sieve.rows import MAX_ROWS, Rows
from facesieve.sieve.segment import Segment
from facesieve.sieve.terms import bound_queries

__all__ = [
    "FOUNDERS",
    "MAX_ROWS",
    "Collector",
    "Engine",
    "Hits",
    "Rows",
    "Segment",
    "Stats",
    "bound_queries",
    "choose_centre",
    "merge",
]
