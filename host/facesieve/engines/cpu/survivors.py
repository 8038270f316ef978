"""One thread's rows that have passed the sieve, and the bar that a row's key must reach to join them.

Refining a survivor raises the bar, but one that is refined early will most likely lose later. So the bar
is also raised by a guess, from the K-th best key so far, and refining waits until the end. A guess is not
trusted: unless the true floor ends up above it, the search is done again without guesses.
"""

import numpy as np

from facesieve.engines.cpu.workspace import Worker
from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, scratch
from facesieve.native.vector import count_bits, lowest_bit
from facesieve.sieve.bound import QueryTerms, overshoot
from facesieve.sieve.candidates import floor_of
from facesieve.sieve.order import cut
from facesieve.sieve.refine import reaching, settle
from facesieve.sieve.rows import holder

_SAMPLE = 16  # rows whose terms size a guess
_WORTHWHILE = 0.75  # a guess must leave no more than this share of the survivors


@inline
def bar_for(worker: Worker, query: int, terms: QueryTerms) -> np.float32:
    """The bar for keys that lack their bias. Rounding it to float32 cannot lift it over a float32 key."""
    return np.float32(worker.survivors[query].bar - terms.bias)


@inline
def survive(worker: Worker, query: int, first_row: int, chosen: int, keys: Pointer) -> None:
    """Make survivors of the rows of a strip that have a bit in `chosen`."""
    survivors = worker.survivors[query]
    count = survivors.count
    worker.survived += count_bits(chosen)
    while chosen:
        lane = lowest_bit(chosen)
        chosen &= chosen - 1
        survivors.keys[count] = keys[lane]
        survivors.rows[count] = first_row + lane
        count += 1
    survivors.count = count
    worker.most = max(worker.most, count)


@routine
def likely_key(worker: Worker, query: int, wanted: int, caution: float) -> float:
    """A key, less the bias, that `wanted` survivors should truly reach: all but surely, at a caution of 1."""
    survivors = worker.survivors[query]
    best = worker.best[query]
    least = cut(survivors.keys, survivors.count, wanted)
    sample = scratch(np.int64, _SAMPLE)
    sampled = 0
    for i in range(survivors.count):
        sample[sampled] = survivors.rows[i]
        sampled += survivors.keys[i] >= least
        if sampled == _SAMPLE:
            break
    gap = 0.0
    for i in range(sampled):
        segment = holder(best.segments, best.segment_count, sample[i])
        index = sample[i] - segment.start
        row = segment.sketch.fine_terms[index]
        gap = max(gap, overshoot(row.error, segment.sketch.radius[index], row.tail, worker.fine_terms[query]))
    return least - caution * gap


@routine
def thin(worker: Worker, most: int, guessing: bool, wanted: int) -> None:
    """Bring every bar up to date, and thin the survivors of each query that has more than `most`.

    A guess does that, if it is allowed and drops enough of them. Otherwise they are refined, the `wanted`
    best first, or for 0 all at once.
    """
    worker.most = 0
    thinned = worker.thinned
    refined = worker.refined
    for query in range(worker.queries):
        survivors = worker.survivors[query]
        best = worker.best[query]
        bias = worker.fine_terms[query].bias
        before = survivors.count
        crowded = before > most
        if crowded and guessing:
            guess = likely_key(worker, query, best.k, 1.0) + bias
            if guess > survivors.bar:
                survivors.bar = guess
            survivors.count = reaching(survivors.keys, survivors.rows, before, survivors.bar - bias)
            crowded = survivors.count > _WORTHWHILE * min(before, worker.full)
        if crowded:
            count = survivors.count
            first_wave = wanted if wanted else count
            worker.refined += settle(best, survivors.keys, bias, survivors.rows, count, first_wave, np.inf)[0]
            survivors.count = 0
        survivors.bar = max(survivors.bar, floor_of(best))
        worker.thinned += before - survivors.count
    if worker.thinned > thinned:
        worker.refined_share = (worker.refined - refined) / (worker.thinned - thinned)


@inline
def thin_if_full(worker: Worker) -> None:
    if worker.most > worker.full:
        thin(worker, worker.full, worker.guessing != 0, worker.best.k)


@inline
def guesses_held(worker: Worker) -> bool:
    """Whether no bar has been above the true floor, once all of this thread's survivors are refined."""
    held = True
    for query in range(worker.queries):
        held &= worker.survivors[query].bar <= floor_of(worker.best[query])
    return held
