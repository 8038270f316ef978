"""Looking through all of a gallery for damage."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from facesieve.errors import StorageError
from facesieve.gallery import catalogue
from facesieve.gallery.catalogue import FIELDS, ROW_MASK
from facesieve.gallery.draft import ROW
from facesieve.gallery.snapshot import Snapshot, merged
from facesieve.gallery.store import CATALOGUE, UNFINISHED

_SHOWN = 10


def audit(snapshot: Snapshot, progress: Callable[[int, int], object]) -> list[str]:
    """One line for each damaged file."""
    store, state = snapshot.store, snapshot.state
    try:
        short = [name for name, size in snapshot.sizes().items() if store.size(name) < size]
        if short:  # reading on would end the process
            return [f"{name}: the file is cut short" for name in short]
        store.disconnect()
        # A killed writer may have left these rows half erased.
        erasing = store.query(catalogue.read, store.path)[1][:, ROW]
        if fault := store.query(catalogue.fault):
            return [f"{CATALOGUE}: {fault}"]
    except StorageError as error:
        return [str(error)]

    damaged: dict[str, list[int]] = defaultdict(list)
    entries: dict[str, list[np.ndarray]] = {field: [] for field in FIELDS}
    erasing = erasing[~snapshot.live[erasing]] if store.pulse[UNFINISHED] else erasing[:0]
    for start in range(0, state.rows, snapshot.piece()):
        rows = np.arange(start, min(state.rows, start + snapshot.piece()))
        rows = rows[~np.isin(rows, erasing)]
        for file, bad in snapshot.damage(rows):
            damaged[file] += bad.tolist()
        rows = rows[snapshot.live[rows] & ~np.isin(rows, damaged.get(snapshot.name("*"), []))]
        for field, runs in entries.items():
            runs.append(snapshot.entries_of(field, rows))
        progress(min(state.rows, start + snapshot.piece()), state.rows)
    for field, runs in entries.items():  # all in order, so that each page of the index is read once
        missing = store.query(catalogue.missing_entries, field, merged(runs))
        damaged[CATALOGUE] += np.sort(missing & ROW_MASK).tolist()
    unnamed = set(damaged.get(snapshot.name("*"), []))
    return [f"{file}: {_describe(snapshot, rows, unnamed)}" for file, rows in damaged.items() if rows]


def _describe(snapshot: Snapshot, rows: list[int], unnamed: set[int]) -> str:
    shown = [
        f"row {row}"
        if row in unnamed or not snapshot.live[row]
        else f"id {snapshot.values('ids', np.array([row]))[0]!r}"
        for row in rows[:_SHOWN]
    ]
    more = f" and {len(rows) - _SHOWN} more" if len(rows) > _SHOWN else ""
    return f"damage in {', '.join(shown)}{more}"
