"""One thread's rows that have passed the sieve, and the bar that a row's key must reach to join them.

Refining a survivor raises the bar, but one that is refined early will most likely lose later. So the bar
is also raised by a guess, from the K-th best key so far, and refining waits until the end. A guess is not
trusted: unless the true floor ends up above it, the search is done again without guesses.
"""

from typing import NamedTuple

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, scratch
from facesieve.native.vector import count_bits, lowest_bit
from facesieve.sieve.ledger import K, floor_of, tally_after
from facesieve.sieve.order import cut
from facesieve.sieve.refine import holder, reaching, settle
from facesieve.sieve.terms import BIAS, ERROR, RADIUS, overshoot
from facesieve.standard.distance import Rule

# A thread's counters. MOST is the most survivors that any query has had since they were last thinned.
SURVIVED, RESOLVED, PENDED, SETTLED, REFINED, MOST = range(6)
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
    full: int  # survivors that a query may have before they are thinned
    room: int  # and those that may come before the next chance to
    keys: Pointer  # with rows, (queries, room): survivors that are yet to be refined
    rows: Pointer
    pending: Pointer  # how many those are, for each query
    bars: Pointer
    waiting: Pointer  # a ring of (index, query, sum) that passed the coarse test
    counters: Pointer
    joined: Pointer  # room for a strip's whole codes


@inline
def tally(work: Work, query: int) -> Pointer:
    return tally_after(work.rule, work.tallies, query)


@inline
def true_bar(work: Work, query: int) -> np.float32:
    """The floor as a bar. Rounding it to float32 cannot lift it over a float32 key."""
    return np.float32(floor_of(tally(work, query)) - work.terms[6 * query + BIAS])


@inline
def raise_bar(work: Work, query: int, bar: np.float32) -> None:
    work.bars[query] = bar if bar > work.bars[query] else work.bars[query]


@inline
def pend(work: Work, query: int, first_row: int, chosen: int, their_keys: Pointer) -> None:
    """Make survivors of the rows of a strip that have a bit in `chosen`."""
    keys, rows, count = work.keys + query * work.room, work.rows + query * work.room, work.pending[query]
    work.counters[PENDED] += count_bits(chosen)
    while chosen:
        lane = lowest_bit(chosen)
        chosen &= chosen - 1
        keys[count], rows[count] = their_keys[lane], first_row + lane
        count += 1
    work.pending[query], work.counters[MOST] = count, max(work.counters[MOST], count)


@routine
def likely_bar(work: Work, query: int, wanted: int, caution: float) -> np.float32:
    """A bar that `wanted` survivors should truly reach: all but surely, with a `caution` of 1."""
    keys, rows, count = work.keys + query * work.room, work.rows + query * work.room, work.pending[query]
    least, sample = cut(keys, count, wanted), scratch(np.int64, _SAMPLE)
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
    return np.float32(least - caution * gap)


@routine
def thin(work: Work, most: int, guessing: bool, wanted: int) -> None:
    """Raise the bar of each query that has more than `most` survivors: by a guess, if that is allowed and
    drops enough of them, or else by settling them, the `wanted` best first."""
    work.counters[MOST] = 0
    for query in range(work.queries):
        keys, rows, count = work.keys + query * work.room, work.rows + query * work.room, work.pending[query]
        left = count
        if count > most and guessing:
            raise_bar(work, query, likely_bar(work, query, tally(work, query)[K], 1.0))
            left = reaching(keys, rows, count, np.float64(work.bars[query]))
        if count > most and (not guessing or 4 * left > 3 * min(count, work.full)):
            bias, first = work.terms[6 * query + BIAS], wanted if wanted else left
            work.counters[REFINED] += settle(
                work.rule, tally(work, query), keys, bias, rows, left, first, np.inf
            )[0]
            left = 0
        raise_bar(work, query, true_bar(work, query))
        work.counters[SETTLED] += count - left
        work.pending[query] = left
