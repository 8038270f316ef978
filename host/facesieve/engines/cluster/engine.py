"""The engine that keeps an actor for each shard, brings them up to date, and merges their answers."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from facesieve.engines.cluster.connection import connect
from facesieve.engines.cluster.shard import Extent, Shard, outline
from facesieve.errors import EngineError, InputError
from facesieve.sieve import Hits, Rows, merge
from facesieve.sieve.mirror import Mirror
from facesieve.standard import Features, Space

ATTEMPTS = 3  # at one search, with lost actors replaced in between
# Ray passes arguments of over 100 KB through its object store, which it may spill to disk. Faces stay below.
_MESSAGE_BYTES = 90_000
_IN_FLIGHT = 256  # messages
_SECONDS_A_PRODUCT = 3e-10  # several times what a search with every true distance takes on one core


@dataclass
class _Link:
    """An actor, and what it is known to have."""

    actor: Any
    sketching: tuple[Space, int] | None = None  # the space, and the id of the axes
    outline: tuple[Extent, ...] = ()
    mirror: Mirror = field(default_factory=Mirror)
    restricted: bool = False  # whether it has the engine's latest mask and groups


class RayEngine:
    """Searches with `shards` Ray actors: by default one on each node, using all its cards or cores.

    With no `address` it starts a Ray on this machine, which listens on loopback alone. An engine keeps one
    gallery in its actors, so give each gallery its own. Any thread may call it, and searches take turns.

    An actor that is silent for `timeout` seconds more than its work could take is replaced.
    """

    def __init__(self, address: str | None = None, shards: int | None = None, timeout: float = 120.0) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if address is not None and not (isinstance(address, str) and address):
            raise InputError(f'address must be like "host:6379", not {address!r}')
        if shards is not None and (not isinstance(shards, Integral) or not 1 <= shards <= 1024):
            raise InputError(f"shards must be a whole number from 1 to 1024, not {shards!r}")
        self._ray = connect(address)
        self.shards = int(shards or len(self._nodes()))
        self.timeout = float(timeout)
        self._lock = threading.Lock()
        self._links: dict[int, _Link] = {}
        self._limits: list[np.ndarray | None] = [None, None]  # copies of the last mask and groups
        self._closed = False

    def __repr__(self) -> str:
        return f"RayEngine(shards={self.shards})"

    def search(
        self,
        rows: Rows,
        queries: Features,
        k: int | None,
        max_distance: float,
        mask: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> Hits:
        if not (len(rows) and len(queries)):
            return Hits.empty(len(queries), "ray")
        with self._lock:
            if self._closed:
                raise EngineError("the Ray engine is closed")
            self._note_limits(mask, groups)
            answers: dict[int, Hits] = {}
            products = len(rows) * rows.space.dim * len(queries) / self.shards
            for attempt in range(ATTEMPTS):
                time.sleep(attempt**2 / 2)  # for Ray's nodes to agree on which of them are alive
                waiting = [number for number in range(self.shards) if number not in answers]
                self._replace_lost(waiting)
                calls = {n: self._calls(n, rows, queries, k, max_distance) for n in waiting}
                done, errors = self._run(calls, self.timeout + products * _SECONDS_A_PRODUCT)
                answers.update(done)
                if not errors:
                    break
            else:
                raise EngineError(f"a shard failed {ATTEMPTS} times, so there is no answer: {errors[0]}")
        hits = merge(list(answers.values()), k, groups)
        return hits._replace(stats=hits.stats._replace(engine="ray+" + hits.stats.engine))

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        """An actor that cannot confirm the erasure is killed, and the next search replaces it."""
        with self._lock:
            self._run({number: self._erasures(number, rows, removed) for number in self._links}, self.timeout)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._ray.is_initialized():
                with suppress(self._ray.exceptions.RayError):  # a card's memory outlives its actor
                    self._ray.get([link.actor.close.remote() for link in self._links.values()], timeout=30)
                for number in list(self._links):
                    self._drop(number)

    def _nodes(self) -> list[str]:
        """The nodes that take work. A head node started with no CPUs does not."""
        nodes = sorted(x["NodeID"] for x in self._ray.nodes() if x["Alive"] and x["Resources"].get("CPU"))
        if not nodes:
            raise EngineError("the Ray cluster has no live node with CPUs")
        return nodes

    def _replace_lost(self, numbers: list[int]) -> None:
        lost = [number for number in numbers if number not in self._links]
        nodes = self._nodes() if lost else []
        for number in lost:
            place, node = divmod(number, len(nodes))
            near = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                nodes[node], soft=False
            )
            # Reserving no CPUs lets any number of engines start, where Ray would keep them waiting for ever.
            actor = self._ray.remote(num_cpus=0, scheduling_strategy=near)(Shard)
            neighbours = len(range(node, self.shards, len(nodes)))
            self._links[number] = _Link(actor.remote(number, self.shards, place, neighbours))

    def _drop(self, number: int) -> None:
        self._ray.kill(self._links.pop(number).actor)

    def _note_limits(self, *limits: np.ndarray | None) -> None:
        for i, (old, new) in enumerate(zip(self._limits, limits, strict=True)):
            if old is not new and (old is None or new is None or not np.array_equal(old, new)):
                for link in self._links.values():
                    link.restricted = False
                self._limits[i] = None if new is None else new.copy()

    def _run(self, calls: dict[int, Iterator[Any]], timeout: float) -> tuple[dict[int, Any], list[Exception]]:
        """Make each shard's calls, all shards at once. Gives the last result of each that made them all.

        A shard that fails, hangs or is interrupted is dropped, so a link is never in doubt.
        """
        results, errors = {}, []
        sent: deque[tuple[int, Any]] = deque()
        turns = deque(calls)
        try:
            while turns or sent:
                if turns and len(sent) < _IN_FLIGHT:
                    number = turns.popleft()
                    if number in self._links and (call := next(calls[number], None)) is not None:
                        sent.append((number, call))
                        turns.append(number)
                    continue
                number, call = sent.popleft()
                try:
                    if number in self._links:
                        results[number] = self._ray.get(call, timeout=timeout)
                except self._ray.exceptions.RayError as error:
                    errors.append(error)
                    self._drop(number)
        except BaseException:
            for number in calls.keys() & self._links.keys():
                self._drop(number)
            raise
        return {number: result for number, result in results.items() if number in self._links}, errors

    def _follow(self, link: _Link, rows: Rows, drop: list[int]) -> Iterator[Any]:
        """Tell a shard the snapshot's axes and segments, if they are new to it."""
        sketching = (rows.space, rows.axes.id)
        if sketching != link.sketching:
            drop = [extent.id for extent in link.outline]  # the mirror knows only of those that have rows
            link.sketching = sketching
            link.outline = ()
            yield link.actor.use_axes.remote(rows.space, rows.axes.to_bytes())
        if drop or outline(rows) != link.outline:
            link.outline = outline(rows)
            link.restricted = False
            yield link.actor.follow.remote(link.outline, drop)

    def _calls(
        self, number: int, rows: Rows, queries: Features, k: int | None, max_distance: float
    ) -> Iterator[Any]:
        """Send a shard what it lacks, and then the search."""
        link, count = self._links[number], self.shards
        changes = link.mirror.changes(rows)
        yield from self._follow(link, rows, changes.drop)
        link.mirror.dropped(changes.drop)
        step = _message_rows(rows.space.dim, rows.space.dtype)
        for append in changes.append:
            own = range(number, append.stop, count)
            for at in range(len(range(number, append.start, count)), len(own), step):
                features = append.segment.read(np.array(own[at : at + step]))
                yield link.actor.write.remote(append.segment.id, at, features)
            link.mirror.appended(rows, append)
        if not link.restricted:
            spans = [
                slice(at + number, at + n, count) for at, n in zip(rows.starts, rows.lengths, strict=True)
            ]
            parts = [x if x is None else np.concatenate([x[span] for span in spans]) for x in self._limits]
            link.restricted = True
            yield link.actor.restrict.remote(*parts)
        for _, some in queries.chunks(_message_rows(queries.dim, queries.dtype)):
            yield link.actor.ask.remote(some)
        yield link.actor.search.remote(k, max_distance)

    def _erasures(self, number: int, rows: Rows, removed: np.ndarray) -> Iterator[Any]:
        link = self._links[number]
        drop = link.mirror.changes(rows).drop
        yield from self._follow(link, rows, drop)
        link.mirror.dropped(drop)
        for id, indices in link.mirror.erasures(rows, removed):
            own = indices[indices % self.shards == number]
            if len(own):
                yield link.actor.erase.remote(id, own // self.shards)


def _message_rows(dim: int, dtype: np.dtype) -> int:
    """How many features, each with two scalars, fit one message."""
    return max(1, _MESSAGE_BYTES // (dim * dtype.itemsize + 8))
