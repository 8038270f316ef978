"""The CPU engine: it cuts a search into batches, and repeats one that lacked room or guessed wrong."""

import math
from functools import lru_cache, partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from facesieve.engines.cpu import batch
from facesieve.engines.cpu.isa import PATH
from facesieve.engines.cpu.plan import Plan, Task, plan_for
from facesieve.engines.cpu.workspace import Workspace, padded_queries, workspace_for
from facesieve.errors import InputError
from facesieve.native.cores import cores
from facesieve.native.interrupts import interruptible
from facesieve.native.jit import frozen
from facesieve.native.threads import up_to
from facesieve.sieve import Hits, Rows, Stats, TopK, hits_wanted
from facesieve.sieve.bound import QueryTerms
from facesieve.sieve.encode import coarse_queries
from facesieve.sieve.layout import MAX_STOPS
from facesieve.sieve.projection import NO_ROTATION, Rotation, rotate
from facesieve.standard import Features
from facesieve.standard.features import Packed

_NO_MASK = frozen(np.empty(0, np.bool_))
_NOT_ENCODED = (NO_ROTATION, np.empty((0, 0), np.int8), np.empty(0, np.uint8))
_LONG_SEARCH = 1 << 33  # values of rows, times queries: at worst about half a second


class CpuEngine:
    """Searches with up to `threads` threads; by default, as many as the package may use."""

    path = PATH.name  # the vector instructions in use

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise InputError(f"threads must be a whole number, at least 1, not {threads!r}")
        self.threads = cores() if threads is None else int(threads)

    def __repr__(self) -> str:
        return f"CpuEngine(threads={self.threads})"

    def search(
        self,
        rows: Rows,
        queries: Features,
        k: int | None,
        max_distance: float,
        mask: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> Hits:
        count = len(queries)
        if not (count and len(rows)):
            return Hits.empty(count, "cpu")
        k = hits_wanted(rows, k, max_distance, mask, groups)
        layout = rows.layout
        prepared = _prepare(
            len(rows),
            rows.space.width,
            layout.fine_width,
            layout.stops,
            count,
            k,
            max_distance < math.inf,
            self.threads,
        )
        size = prepared.plan.teams * prepared.plan.queries
        if count <= size:
            return _search_batch(rows, TopK(rows, queries, k, max_distance, groups), mask, prepared)
        batches = (queries[start : start + size] for start in range(0, count, size))
        return Hits.concatenate([self.search(rows, x, k, max_distance, mask, groups) for x in batches])

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        """This engine keeps no copy of any row."""

    def close(self) -> None:
        """This engine holds nothing."""


class _Prepared(NamedTuple):
    plan: Plan
    workspace: Workspace
    settings: np.ndarray  # both, as the kernel takes them


@lru_cache(256)
def _prepare(*fields: Any) -> _Prepared:
    """For the fields of a `Task`."""
    task = Task(*fields)
    plan = plan_for(task)
    workspace = workspace_for(plan, task.fine_width)
    return _Prepared(plan, workspace, batch.Settings.new(plan=plan, workspace=workspace).view(np.uint8))


def _search_batch(rows: Rows, top: TopK, mask: np.ndarray | None, prepared: _Prepared) -> Hits:
    plan, workspace, settings = prepared
    layout = rows.layout
    threads = plan.teams * plan.threads
    encoded = _encode(rows, top.batch.queries, threads) if layout.stops else _NOT_ENCODED
    allowed = _NO_MASK if mask is None else frozen(mask)
    memory = batch.new_memory(workspace)
    counts = np.empty(len(top.batch.queries.values), np.int64)
    search = batch.search
    if len(rows) * rows.space.width * len(counts) > _LONG_SEARCH:
        search = interruptible(search, partial(batch.cancel, memory), rows)

    guessing = top.batch.k > 0 and not len(top.batch.groups)  # K keys need not be K groups
    passes = refined = 0
    while True:
        found, newly_refined, guesses_held = search(
            top.batch, layout.shape, *encoded, allowed, settings, guessing, memory, counts, up_to(threads)
        )
        passes += plan.teams
        refined += newly_refined
        if not guesses_held:
            guessing = False
        elif found < 0:
            top.make_room(counts)
        else:
            return top.answer(counts, found, Stats("cpu", passes, refined))


def _encode(rows: Rows, queries: Packed, threads: int) -> tuple[Rotation, np.ndarray, np.ndarray]:
    """The queries along the axes, and their coarse codes and terms."""
    count = len(queries.values)
    rotation = rotate(rows.space, rows.axes, queries, threads)
    codes = np.empty((padded_queries(count), rows.layout.stops[-1]), np.int8)
    terms = np.empty(count * MAX_STOPS * QueryTerms.dtype.itemsize, np.uint8)
    coarse_queries(rows.layout.shape, queries, rotation, codes, terms)
    return rotation, codes, terms
