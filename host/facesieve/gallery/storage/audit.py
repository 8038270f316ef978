"""Looking through all of a gallery for damage."""

from collections.abc import Callable

import numpy as np

from facesieve.errors import StorageError
from facesieve.gallery.storage import layout, lookup, sketching
from facesieve.gallery.storage.index import NO_ROWS
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.state import State
from facesieve.gallery.storage.transaction import Transaction

Progress = Callable[[int, int], object]
_SHOWN = 10


def audit(known: Snapshot, progress: Progress) -> list[str]:
    """A line for each kind of damage. Writers are being held off."""
    files = known.files
    try:
        published = files.published()
        state = known.state if published is None else State.decode(published.data, files.path)
        snapshot = Snapshot(files, state)  # which maps each file anew, and verifies the logs
    except StorageError as error:
        return [str(error)]

    labels, features = damaged_rows(snapshot, progress)
    lines = []
    if len(labels):
        lines.append(f"labels: damage in {_listed([f'row {row}' for row in labels[:_SHOWN]], len(labels))}")
    if len(features):
        ids = lookup.field_of(snapshot, "ids", features[:_SHOWN])
        name = layout.column_file(state, "values")
        lines.append(f"{name}: damage in {_listed([f'id {id!r}' for id in ids], len(features))}")
    if state.rows and not has_sound_sketch(snapshot):
        lines.append("sketch: missing, stale or damaged, which loses nothing")
    return lines


def repair(transaction: Transaction) -> int:
    """Remove the damaged rows, and count them."""
    snapshot = transaction.snapshot
    damaged = np.concatenate(damaged_rows(snapshot, lambda *_: None))
    transaction.remove(damaged)
    if snapshot.state.rows and not has_sound_sketch(snapshot):
        transaction.refit()
    return len(damaged)


def has_sound_labels(snapshot: Snapshot) -> bool:
    return all(snapshot.is_sound(rows, features_too=False) for rows in snapshot.pieces())


def damaged_rows(snapshot: Snapshot, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """The live rows whose labels are damaged, and those whose features alone are."""
    labels, features = [NO_ROWS], [NO_ROWS]
    for rows in snapshot.pieces():
        damage = snapshot.damage(rows)
        labels.append(rows[damage.labels])
        features.append(rows[damage.features & ~damage.labels])
        progress(int(rows[-1]), snapshot.state.rows)
    progress(snapshot.state.rows, snapshot.state.rows)
    return np.concatenate(labels), np.concatenate(features)


def has_sound_sketch(snapshot: Snapshot) -> bool:
    return snapshot.sketches is not None and not len(sketching.damaged_rows(snapshot, snapshot.sketches))


def _listed(shown: list[str], count: int) -> str:
    return ", ".join(shown) + (f" and {count - len(shown)} more" if count > len(shown) else "")
