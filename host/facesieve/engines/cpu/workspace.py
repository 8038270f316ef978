"""The memory of a batch's search: the records that its threads work with, and where each lies.

Kernels check no bounds, so every size that they rely on is worked out here, once.
"""

from typing import NamedTuple

import numpy as np

from facesieve.engines.cpu.dots import WIDE
from facesieve.engines.cpu.plan import Plan
from facesieve.native.jit import inline
from facesieve.native.memory import LINE, Pointer, pointer
from facesieve.native.records import Bytes, Float32s, Int8s, Int32s, Record
from facesieve.sieve.bound import QueryTerms
from facesieve.sieve.candidates import Candidates
from facesieve.sieve.layout import STRIP, Shape
from facesieve.sieve.order import KEY_LANES
from facesieve.sieve.rows import Stored

QUEUE = 16  # rows that wait for their fine codes to arrive; a power of two


class Team(Record, align=LINE):
    """The counters by which a team's threads share each of its three steps."""

    next_to_begin: int
    begun: int
    next_chunk: int
    scanned: int  # rows
    next_to_finish: int


class Survivors(Record):
    """One thread's rows that have passed the sieve for one query, and are yet to be refined."""

    bar: float  # that a key must reach to join them: the floor, or a guess at it
    count: int
    keys: Float32s  # fine keys, less the query's bias
    rows: Int32s


class Queued(Record):
    """A row that waits for its fine test."""

    segment: Stored
    index: int
    query: int


class Postponed(Record):
    """A row that only just passed the coarse test."""

    row: np.int32
    query: np.int32
    key: np.float32  # less the query's bias


class Worker(Record):
    """One thread's view of a scan. Its arrays have an entry for each of the team's queries."""

    shape: Shape
    queries: int
    best: Candidates
    fine_codes: Int8s
    fine_terms: QueryTerms
    coarse_codes: Int8s
    coarse_terms: QueryTerms  # MAX_STOPS for each query
    survivors: Survivors
    full: int  # survivors that a query may have before they are thinned
    most: int  # that any query has had since they were last thinned
    guessing: int
    refined_share: float  # of the survivors that were last thinned
    interleaved: Bytes  # room for one strip's fine codes
    queue: Queued
    postponed: Postponed
    postponing: int
    postponed_count: int
    # Running counts
    queued: int
    picked: int  # from the queue
    survived: int
    thinned: int
    refined: int


class Workspace(NamedTuple):
    """Offsets and sizes in bytes. Each team has a block, in which each of its threads has a block."""

    size: int
    team_size: int
    fine_codes: int
    fine_terms: int
    first_worker: int
    worker_size: int
    survivors: int
    keys: int
    rows: int
    queue: int
    postponed: int
    interleaved: int
    room: int  # for one query's survivors, in rows


class _Block:
    """Hands out offsets, each on a cache line of its own."""

    def __init__(self, first: np.dtype) -> None:
        self.size = 0
        self.take(first.itemsize)

    def take(self, size: int) -> int:
        offset = self.size
        self.size += size + -size % LINE
        return offset


def workspace_for(plan: Plan, fine_width: int) -> Workspace:
    # Between two chances to thin them, a query gains at most a strip and what was queued. `cut` pads them.
    room = plan.survivors + STRIP + QUEUE + KEY_LANES

    worker = _Block(Worker.dtype)
    survivors = worker.take(plan.queries * Survivors.dtype.itemsize)
    keys = worker.take(plan.queries * room * 4)
    rows = worker.take(plan.queries * room * 4)
    queue = worker.take(QUEUE * Queued.dtype.itemsize)
    postponed_room = plan.postponed + plan.queries * STRIP if plan.postponed else 0
    postponed = worker.take(postponed_room * Postponed.dtype.itemsize)
    interleaved = worker.take(STRIP * fine_width)

    team = _Block(Team.dtype)
    fine_codes = team.take(padded_queries(plan.queries) * fine_width)
    fine_terms = team.take(plan.queries * QueryTerms.dtype.itemsize)
    first_worker = team.take(plan.threads * worker.size)
    return Workspace(
        size=plan.teams * team.size,
        team_size=team.size,
        fine_codes=fine_codes,
        fine_terms=fine_terms,
        first_worker=first_worker,
        worker_size=worker.size,
        survivors=survivors,
        keys=keys,
        rows=rows,
        queue=queue,
        postponed=postponed,
        interleaved=interleaved,
        room=room,
    )


def padded_queries(count: int) -> int:
    """The queries that codes need room for: the last group is read whole, and its extra sums are ignored."""
    return count + WIDE - 1


@inline
def team_at(workspace: Workspace, memory: Pointer, number: int) -> Team:
    return Team(memory + number * workspace.team_size)


@inline
def new_worker(workspace: Workspace, team: Team, rank: int, queries: int) -> Worker:
    """One of a team's workers, with its own memory laid out and its counts at zero."""
    shared = pointer(team, np.uint8)
    own = shared + (workspace.first_worker + rank * workspace.worker_size)
    worker = Worker(own)
    worker.queries = queries
    worker.fine_codes = pointer(shared + workspace.fine_codes, np.int8)
    worker.fine_terms = QueryTerms(shared + workspace.fine_terms)
    worker.survivors = Survivors(own + workspace.survivors)
    worker.queue = Queued(own + workspace.queue)
    worker.postponed = Postponed(own + workspace.postponed)
    worker.postponed_count = 0
    worker.interleaved = own + workspace.interleaved
    worker.most = worker.queued = worker.picked = worker.survived = worker.thinned = worker.refined = 0
    worker.refined_share = 0.0
    for query in range(queries):
        survivors = worker.survivors[query]
        survivors.bar = -np.inf
        survivors.count = 0
        survivors.keys = pointer(own + workspace.keys, np.float32) + query * workspace.room
        survivors.rows = pointer(own + workspace.rows, np.int32) + query * workspace.room
    return worker
