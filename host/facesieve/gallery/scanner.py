"""Between a store and an engine: which rows a search may find, and which the engine must forget."""

import logging
from dataclasses import replace

import numpy as np

from facesieve.gallery.filters import Filters, TagTable
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.state import State
from facesieve.gallery.storage.store import Store
from facesieve.gallery.thresholds import ThresholdWatch
from facesieve.native.jit import frozen
from facesieve.sieve import Engine, Hits
from facesieve.standard import Features


class Scanner:
    def __init__(self, store: Store, engine: Engine) -> None:
        self.store = store
        self.engine = engine
        self.watch = ThresholdWatch()
        self._filters = Filters()
        self._told = store.current().state  # the last state whose removals the engine has erased
        self._tried = self._told.version  # the last that it was asked to
        self._scanned: tuple[object, ...] = ()  # the rows that it has last been given

    def mask(self, snapshot: Snapshot, where: object, *among: np.ndarray | None) -> np.ndarray:
        """A read-only bool for each row: whether it is live, passes `where` and is in each list of rows."""
        mask = snapshot.live if where is None else self._filters.mask(where, _tag_table(snapshot))
        for rows in among:
            if rows is not None:
                narrower = np.zeros(len(mask), bool)
                narrower[rows] = mask[rows]
                mask = frozen(narrower)
        return mask

    def scan(
        self,
        snapshot: Snapshot,
        queries: Features,
        k: int | None,
        limit: float,
        mask: np.ndarray | None,
        per_subject: bool = False,
    ) -> Hits:
        """The engine's hits, which have yet to be verified. With no `mask`, every live row takes part."""
        state = snapshot.state
        live = state.rows - state.removed
        if not live:
            return Hits.empty(len(queries), "none")
        if mask is None and state.removed:
            mask = snapshot.live
        groups = snapshot.groups if per_subject and state.groups else None
        rows = self.store.searchable(snapshot)
        try:
            return self.engine.search(rows, queries, k if k and k < live else None, limit, mask, groups)
        finally:
            overtaken = state.version < self._told.version  # so it may have copied what it has since erased
            if overtaken or self._scanned != (state.stem, state.sketch, state.rows):
                self._scanned = state.stem, state.sketch, state.rows
                self._tell_again(state)

    def follow(self) -> None:
        """Have the engine erase its copies of the rows that are gone.

        If it fails they are still masked out of every search, and it is asked again after the next write.
        """
        snapshot = self.store.latest
        state, told = snapshot.state, self._told
        if state.version <= self._tried:
            return
        self._tried = state.version
        same_rows = state.stem == told.stem
        removed = snapshot.removed[told.removed if same_rows else 0 :].astype(np.int64)
        try:
            if len(removed) or not same_rows or told.sketch not in (None, state.sketch):
                self.engine.forget(snapshot.rows, np.sort(removed))
        except Exception as error:
            logging.getLogger("facesieve").warning(
                "the engine has not erased its copy of some rows: %s", error
            )
        else:
            self._told = state

    def _tell_again(self, state: State) -> None:
        """The engine may just have copied rows that this state's commit removed, and had yet to zero."""
        known = self._told if self._told.version < state.version else state
        self._told = replace(known, removed=min(known.removed, state.removed_before))
        self._tried = -1


def _tag_table(snapshot: Snapshot) -> TagTable:
    state = snapshot.state
    starts, stops = snapshot.mark_spans
    return TagTable(
        version=(state.stem, state.updates),
        salt=state.salt.encode(),
        marks=snapshot.marks,
        starts=starts,
        stops=stops,
        live=snapshot.live,
        removed=state.removed,
    )
