"""One thread's part of a scan: it claims chunks of rows, and sieves each strip at the ladder's level."""

import numpy as np

from facesieve.engines.cpu import ladder as ladders
from facesieve.engines.cpu.coarse import resume, sieve_coarse
from facesieve.engines.cpu.dense import refine_strip, sweep
from facesieve.engines.cpu.fine import enqueue, pick, sieve_fine
from facesieve.engines.cpu.ladder import Ladder
from facesieve.engines.cpu.plan import CHUNK_STRIPS, Plan
from facesieve.engines.cpu.survivors import thin, thin_if_full
from facesieve.engines.cpu.workspace import Team, Worker
from facesieve.native.jit import inline
from facesieve.native.memory import Pointer, acquire, fetch_add, pointer, scratch
from facesieve.native.records import field
from facesieve.native.vector import at_least, count_bits, load
from facesieve.sieve.layout import STRIP
from facesieve.sieve.rows import Stored
from facesieve.sieve.topk import MAX_QUERIES

_LADDER_BYTES = Ladder.dtype.itemsize
_LEAD_CODES = 256  # a strip is fetched so many codes of each row before its turn
_EAGER_ROWS = 256  # for each of K: once a scan has seen so many, true hits cost little beside a stale floor


@inline
def _live_rows(mask: np.ndarray, first_row: int, count: int) -> int:
    """A bit for each of `count` rows, at most a strip, that the mask allows. An empty mask allows all."""
    live = (1 << count) - 1
    flags = pointer(mask, np.uint8) + first_row
    if mask.size and count == STRIP:
        live = at_least(load(flags, STRIP), 1)
    elif mask.size:
        for i in range(count):
            live ^= int(flags[i] == 0) << i
    return live


@inline
def _refresh_bars(worker: Worker, seen: int) -> None:
    """The coarse test gains much from a true and fresh floor, which also helps the other threads."""
    k = worker.best.k
    eager = worker.shape.stop_count > 0 and seen >= _EAGER_ROWS * k
    most = min(k // 4, worker.full) if eager else worker.full
    thin(worker, most, worker.guessing != 0 and not eager, k)


@inline
def _scan_chunk(
    worker: Worker, plan: Plan, ladder: Ladder, mask: np.ndarray, segment: Stored, start: int, stop: int
) -> None:
    costs = plan.costs
    fine_level = worker.shape.stop_count
    strips = scratch(np.int64, CHUNK_STRIPS)
    lives = scratch(np.int64, CHUNK_STRIPS)
    wanted = scratch(np.int64, MAX_QUERIES)

    # List the strips that are worth sieving. Where a mask leaves very few rows, they are picked one by one.
    few = int(costs.lowest / (costs.fetch_row + worker.queries * costs.pick_row)) if mask.size else 0
    count = 0
    for strip in range(start, stop, STRIP):
        live = _live_rows(mask, segment.start + strip, min(STRIP, stop - strip))
        if count_bits(live) > few:
            strips[count] = strip
            lives[count] = live
            count += 1
        elif live:
            for query in range(worker.queries):
                enqueue(worker, segment, strip, query, live, live if query else 0)
            thin_if_full(worker)

    for i in range(count):
        level = ladder.level
        if level < fine_level:
            lead = 1 + _LEAD_CODES // worker.shape.edges[level + 1]
            waiting = worker.queued + worker.postponed_count
            passed = sieve_coarse(
                worker, segment, level, strips[i], lives[i], strips[min(i + lead, count - 1)]
            )
            newly_waiting = worker.queued + worker.postponed_count - waiting
            cost = count_bits(passed) * costs.fetch_row + newly_waiting * costs.pick_row
        elif level == fine_level:
            survived = worker.survived
            sieve_fine(worker, segment, strips[i], lives[i], strips[min(i + 1, count - 1)])
            cost = (worker.survived - survived) * worker.refined_share * costs.refine_row
        else:
            for query in range(worker.queries):
                wanted[query] = lives[i]
            refine_strip(worker, segment, strips[i], wanted)
            cost = 0.0
        ladders.step(ladder, plan, cost)
        thin_if_full(worker)
        if worker.postponed_count > plan.postponed:
            resume(worker)
    pick(worker, np.int64(0))


@inline
def scan(worker: Worker, team: Team, plan: Plan, mask: np.ndarray, length: int, cancelled: Pointer) -> int:
    """Sieve and refine chunks of the `length` rows until none is left, and return how many rows they had.

    Once `cancelled[0]` is set, it only counts them.
    """
    k = worker.best.k
    ladder = Ladder(scratch(np.uint8, _LADDER_BYTES))
    ladders.start(ladder, plan, worker.shape.stop_count)
    seen = 0
    earlier_chunks = 0
    chunk = fetch_add(field(team, "next_chunk"), 1)
    for number in range(worker.best.segment_count):
        segment = worker.best.segments[number]
        chunks = (segment.length + plan.chunk - 1) // plan.chunk
        while chunk < earlier_chunks + chunks:
            start = (chunk - earlier_chunks) * plan.chunk
            stop = min(start + plan.chunk, segment.length)
            _refresh_bars(worker, seen)
            if not acquire(cancelled):
                _scan_chunk(worker, plan, ladder, mask, segment, start, stop)
            seen += stop - start
            chunk = fetch_add(field(team, "next_chunk"), 1)
        earlier_chunks += chunks

    if worker.postponed_count:
        _refresh_bars(worker, seen)
        resume(worker)
        pick(worker, np.int64(0))
    own_hits = (k * seen + length - 1) // length  # other threads bring the rest of the K
    if plan.sweep and worker.guessing and worker.survived - worker.thinned > seen:
        sweep(worker, own_hits)
    thin(worker, np.int64(0), np.bool_(False), own_hits)
    return seen
