"""One thread's rows that have passed the sieve, and the bar that a row's key must reach to join them.

Refining a survivor raises the bar, but one that is refined early will most likely lose later. So the bar
is also raised by a guess, from the K-th best key so far, and refining waits until the end. A guess is not
trusted: unless the true floor ends up above it, the search is done again without guesses.
"""

from typing import NamedTuple

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, scratch
from facesieve.sieve.ledger import K, POINT, floor_of
from facesieve.sieve.order import cut
from facesieve.sieve.refine import holder, reaching, settle
from facesieve.sieve.terms import BIAS, ERROR, RADIUS, overshoot
from facesieve.standard.distance import Rule

SURVIVED, RESOLVED, PENDED, SETTLED, REFINED = range(5)  # a thread's counters
_SAMPLE = 16  # rows whose terms size a guess


class Work(NamedTuple):
    """One thread's view of a scan. Keys and bars are float32, and lack the query's bias."""

    rule: Rule
    queries: int
    tallies: Pointer
    codes: Pointer  # int8 (queries, width)
    woven: Pointer  # the codes again, in the order in which `dots` reads them
    terms: Pointer  # float64 (queries, 6)
    short_terms: Pointer  # float32 (queries, 4): the first four again
    guessing: bool
    room: int
    keys: Pointer  # with rows, (queries, room): survivors that are yet to be refined
    rows: Pointer
    pending: Pointer  # how many those are, for each query
    bars: Pointer
    waiting: Pointer  # a ring of (index, query, sum) that passed the coarse test
    counters: Pointer


@inline
def tally(work: Work, query: int) -> Pointer:
    return work.tallies + query * (POINT + work.rule.width)


@inline
def true_bar(work: Work, query: int) -> np.float32:
    """The floor as a bar. Rounding it to float32 cannot lift it over a float32 key."""
    return np.float32(floor_of(tally(work, query)) - work.terms[6 * query + BIAS])


@inline
def raise_bar(work: Work, query: int, bar: np.float32) -> None:
    work.bars[query] = bar if bar > work.bars[query] else work.bars[query]


@routine
def refine_pending(work: Work, query: int, wanted: int) -> None:
    """Settle a query's survivors, beginning with the best `wanted`."""
    count, at, bias = work.pending[query], query * work.room, work.terms[6 * query + BIAS]
    keys, rows, wanted = work.keys + at, work.rows + at, wanted if wanted else count
    work.counters[REFINED] += settle(work.rule, tally(work, query), keys, bias, rows, count, wanted, np.inf)[0]
    work.counters[SETTLED] += count
    work.pending[query] = 0
    raise_bar(work, query, true_bar(work, query))


@routine
def thin(work: Work, query: int) -> None:
    """Raise a query's bar and make room for more survivors: by a guess if that will do, or by refining."""
    keys, rows, count = work.keys + query * work.room, work.rows + query * work.room, work.pending[query]
    k, sample = tally(work, query)[K], scratch(np.int32, _SAMPLE)
    least = cut(keys, count, k) if work.guessing else -np.inf
    if least > -np.inf:
        at, sampled, gap = 0, 0, 0.0
        while at < count and sampled < _SAMPLE:
            sample[sampled] = rows[at]
            sampled += keys[at] >= least
            at += 1
        for i in range(sampled):
            columns = holder(tally(work, query), sample[i])
            terms = columns.terms + (sample[i] - columns.start)
            radius, error = terms[RADIUS * columns.capacity], terms[ERROR * columns.capacity]
            gap = max(gap, overshoot(radius, error, work.terms + 6 * query))
        raise_bar(work, query, np.float32(least - gap))
        work.pending[query] = left = reaching(keys, rows, count, work.bars[query])
        work.counters[SETTLED] += count - left
        if 4 * left <= 3 * count:
            return
    refine_pending(work, query, k)
