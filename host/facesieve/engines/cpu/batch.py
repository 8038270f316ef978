"""A batch's whole search as one kernel.

Each team of threads takes its queries through three steps: their terms, the scan, and sorting their hits.
A team's threads claim the pieces of each step as they come, so none waits for a thread that has not started.
"""

import numpy as np

from facesieve.engines.cpu.dots import FINE_ZERO, WIDE
from facesieve.engines.cpu.isa import PATH
from facesieve.engines.cpu.plan import Plan
from facesieve.engines.cpu.scan import scan
from facesieve.engines.cpu.survivors import guesses_held
from facesieve.engines.cpu.workspace import Team, Worker, Workspace, new_worker, team_at
from facesieve.native.jit import inline, kernel
from facesieve.native.memory import LINE, aligned, fetch_add, pointer
from facesieve.native.records import Record, field
from facesieve.native.threads import Threads, claim, collect, is_caller, share, this_call, wait_for
from facesieve.sieve.bound import QueryTerms
from facesieve.sieve.encode import fine_query
from facesieve.sieve.layout import MAX_STOPS, Shape
from facesieve.sieve.projection import Rotation
from facesieve.sieve.rows import Stored
from facesieve.sieve.topk import Batch, begin, candidates_of, close_gaps, finish

_LEVELS = PATH.levels


class Settings(Record):
    plan: Plan
    workspace: Workspace


class Outcome(Record):
    """What a search tells its caller, and the caller tells it."""

    cancelled: int
    wrong_guesses: int


@inline
def _begin_queries(batch: Batch, rotation: Rotation, team: Team, worker: Worker, first: int) -> None:
    width = worker.shape.fine_width
    start = fetch_add(field(team, "next_to_begin"), WIDE)
    while start < worker.queries:
        for query in range(start, min(start + WIDE, worker.queries)):
            begin(batch, first + query)
            fine_query(
                worker.shape,
                batch.queries,
                rotation,
                first + query,
                np.int64(_LEVELS),
                np.int64(FINE_ZERO),
                worker.fine_codes + query * width,
                worker.fine_terms[query],
            )
        fetch_add(field(team, "begun"), WIDE)
        start = fetch_add(field(team, "next_to_begin"), WIDE)
    wait_for(field(team, "begun"), worker.queries)


@inline
def _finish_queries(batch: Batch, team: Team, first: int, count: int) -> None:
    query = fetch_add(field(team, "next_to_finish"), 1)
    while query < count:
        finish(batch, first + query)
        query = fetch_add(field(team, "next_to_finish"), 1)


@kernel
def search(
    batch: Batch,
    shape: np.ndarray,
    rotation: Rotation,
    coarse_codes: np.ndarray,
    coarse_terms: np.ndarray,
    mask: np.ndarray,
    settings: np.ndarray,
    guessing: bool,
    memory: np.ndarray,
    counts: np.ndarray,
    threads: Threads,
) -> tuple[int, int, bool]:
    """Returns the hits found, as `close_gaps` does, the rows refined, and whether every guess held.

    `memory` comes from `new_memory`.
    """
    plan = Settings(settings).plan
    workspace = Settings(settings).workspace
    outcome = Outcome(memory)
    blocks = pointer(aligned(memory), np.uint8) + LINE
    last = Stored(batch.segments)[batch.segments.shape[0] - 1]
    length = last.start + last.length
    if is_caller(threads):
        outcome.wrong_guesses = 0
        for number in range(plan.teams):
            team = team_at(workspace, blocks, number)
            team.next_to_begin = team.begun = team.next_chunk = team.scanned = team.next_to_finish = 0

    refined = 0
    job = share(threads, this_call())
    ticket = claim(job)
    while ticket < plan.teams * plan.threads:
        rank, number = divmod(ticket, plan.teams)
        team = team_at(workspace, blocks, number)
        first = number * plan.queries
        worker = new_worker(workspace, team, rank, min(plan.queries, counts.size - first))
        worker.shape = Shape(shape)
        worker.best = candidates_of(batch, first)
        worker.coarse_codes = pointer(coarse_codes, np.int8) + first * coarse_codes.shape[1]
        worker.coarse_terms = QueryTerms(coarse_terms)[first * MAX_STOPS]
        worker.full = plan.survivors
        worker.postponing = plan.postponed
        worker.guessing = guessing

        _begin_queries(batch, rotation, team, worker, first)
        seen = scan(worker, team, plan, mask, length, field(outcome, "cancelled"))
        refined += worker.refined
        if not guesses_held(worker):
            fetch_add(field(outcome, "wrong_guesses"), 1)
        fetch_add(field(team, "scanned"), seen)
        if rank < worker.queries:
            wait_for(field(team, "scanned"), length)
            _finish_queries(batch, team, first, worker.queries)
        ticket = claim(job)

    refined = collect(threads, job, refined)
    found = close_gaps(batch, counts) if is_caller(threads) else 0
    return found, refined, not outcome.wrong_guesses


def new_memory(workspace: Workspace) -> np.ndarray:
    """Memory for `search`: its `Outcome`, then the workspace from the next whole cache line."""
    memory = np.empty(workspace.size + 2 * LINE, np.uint8)
    memory[:LINE] = 0
    return memory


def cancel(memory: np.ndarray) -> None:
    """Have a running `search` skip the rest of its rows."""
    np.frombuffer(memory, Outcome.dtype, 1)["cancelled"] = 1
