"""Zeroing what a committed state no longer uses. Each step may be cut off, and done again."""

from collections.abc import Iterable

import numpy as np

from facesieve.gallery.storage import layout, sketching
from facesieve.gallery.storage.files import Files
from facesieve.gallery.storage.index import NO_ROWS, distinct
from facesieve.gallery.storage.layout import DATA_FILE, HEAD, NEXT_STATE
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.state import State

_POINTED_INTO = ("text", "marks")


def erase_obsolete(snapshot: Snapshot, again: bool = False) -> None:
    """Erase the rows that the state's commit removed, and the labels that it replaced.

    `again` is for a second try, when labels may be gone before the text that they pointed to.
    """
    state = snapshot.state
    removed = np.sort(snapshot.removed[state.removed_before :]).astype(np.int64)
    changed = distinct(np.append(removed, snapshot.updated[state.updates_before :]))
    if not len(changed):
        return
    updates = _obsolete_updates(snapshot, changed)

    touched = [*_POINTED_INTO, "heads"]
    if again or not _zero_records(snapshot, changed, updates):
        _zero_between_records(snapshot)
    for column, places in (
        ("labels", changed),
        ("new_labels", updates),
        ("new_label_sums", updates),
        ("heads", removed),
        ("values", removed),
        ("scale", removed),
        ("offset", removed),
    ):
        if len(places) and snapshot.columns[column].size:
            entries = snapshot.writable(column)
            entries[places] = np.zeros((), entries.dtype)
            touched.append(column)
    snapshot.writable("heads")["label_sum"][changed] = 0

    names = {layout.column_file(state, column) for column in touched if snapshot.columns[column].size}
    if snapshot.sketches is not None:
        names |= {layout.sketch_file(state, index) for index in sketching.erase(snapshot.sketches, removed)}
    snapshot.files.flush(names)


def erase_uncommitted(snapshot: Snapshot) -> None:
    """Zero what a write that failed has left past the state's end."""
    files, state = snapshot.files, snapshot.state
    if snapshot.sketches is not None:  # first, while the heads still show how far the write got
        end = files.written(layout.column_file(state, "heads"), state.rows * HEAD.itemsize)
        rows = np.arange(state.rows, min(-(-end // HEAD.itemsize), sum(state.segments)))
        files.flush(layout.sketch_file(state, index) for index in sketching.erase(snapshot.sketches, rows))
    for name, column in snapshot.columns.items():
        if column.size:
            files.trim(layout.column_file(state, name), column.used, column.size)
    files.flush(layout.column_sizes(state))


def delete_unused(files: Files, state: State | None) -> None:
    """Delete the files of other generations and other axes, and of writes that failed."""
    used = set() if state is None else {*layout.column_sizes(state), *layout.sketch_files(state)}
    unused = [name for name in files.names() if name not in used]
    if unused := [name for name in unused if DATA_FILE.fullmatch(name) or name == NEXT_STATE]:
        files.delete(unused)
        files.flush(["."])


def joined_spans(starts: np.ndarray, stops: np.ndarray) -> Iterable[tuple[int, int]]:
    """The spans that are not empty, each joined to the next if that begins where it ends."""
    filled = starts < stops
    starts, stops = starts[filled], stops[filled]
    if not len(starts):
        return ()
    apart = starts[1:] != stops[:-1]
    return zip(starts[np.append(True, apart)].tolist(), stops[np.append(apart, True)].tolist(), strict=True)


def _obsolete_updates(snapshot: Snapshot, changed: np.ndarray) -> np.ndarray:
    """The entries that the log of updates has for some rows, but for the last of each row that is live."""
    if not snapshot.state.updates:
        return NO_ROWS
    updates = np.flatnonzero(np.isin(snapshot.updated, changed))
    rows = snapshot.updated[updates]
    return updates[~snapshot.is_live(rows) | (snapshot.last_update(rows) != updates)]


def _zero_records(snapshot: Snapshot, rows: np.ndarray, updates: np.ndarray) -> bool:
    """Zero the text and marks of some rows' first labels and of some updates, unless any of those is damaged.

    Damaged labels may point at other rows' records.
    """
    update_heads = snapshot.heads.take(snapshot.updated[updates])
    update_heads["label_sum"] = snapshot.new_label_sums[updates]
    heads = np.concatenate([snapshot.heads.take(rows), update_heads])
    labels = np.concatenate([snapshot.labels.take(rows), snapshot.new_labels.take(updates)])

    erased_before = (heads["label_sum"] == 0) & (labels["text_stop"] == 0)
    superseded = np.append(snapshot.last_update(rows) >= 0, np.ones(len(updates), bool))
    sound = snapshot.sealed(NO_ROWS, heads, labels)["label_sum"] == heads["label_sum"]
    sound &= heads["label_sum"] != 0
    if not (sound | (erased_before & superseded)).all():
        return False
    for part in _POINTED_INTO:
        _zero_spans(snapshot.writable(part), labels[f"{part}_start"][sound], labels[f"{part}_stop"][sound])
    return True


def _zero_between_records(snapshot: Snapshot) -> None:
    """Zero all the text and marks that no live row with sound labels points to."""
    sound = snapshot.live.copy()
    for rows in snapshot.pieces():
        sound[rows] = ~snapshot.damage(rows, features_too=False).labels
    for part in _POINTED_INTO:
        column = snapshot.writable(part)
        starts, stops = (snapshot.column(f"{part}_{end}")[sound] for end in ("start", "stop"))
        order = np.argsort(starts, kind="stable")
        gap_starts = np.append(0, np.maximum.accumulate(stops[order]))
        _zero_spans(column, gap_starts, np.append(starts[order], len(column)))


def _zero_spans(column: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    content, size = column.view(np.uint8), column.itemsize
    for start, stop in joined_spans(starts, stops):
        content[start * size : stop * size] = 0
