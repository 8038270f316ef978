"""The masks that tell an engine which rows a search may find."""

from typing import Any

import numpy as np

from facesieve.gallery.labels import wanted_marks
from facesieve.gallery.records import JSON, MARKS
from facesieve.gallery.snapshot import Snapshot, ranges

_CACHE_BYTES, _CACHE_MASKS = 1 << 25, 256
_STEP = 1 << 15


class Filters:
    """Remembers the masks of recent filters. An add or a removal only brings them up to date."""

    def __init__(self) -> None:
        self._masks: dict[tuple[Any, ...], tuple[int, np.ndarray]] = {}

    def mask(self, snapshot: Snapshot, where: Any, subjects: Any) -> np.ndarray | None:
        mask = snapshot.live if snapshot.state.removed else None
        if where is not None:
            mask = self._tagged(snapshot, wanted_marks(where, snapshot.state.salt.encode()))
        if subjects is not None:
            rows, allowed = snapshot.rows_of("subjects", subjects), mask
            mask = np.zeros(snapshot.state.rows, bool)
            mask[rows] = True if allowed is None else allowed[rows]
            mask.flags.writeable = False
        return mask

    def _tagged(self, snapshot: Snapshot, wanted: tuple[bytes, ...]) -> np.ndarray:
        state = snapshot.state
        key = (state.stem, state.updates, *wanted)
        removed, mask = self._masks.get(key, (-1, np.empty(0, bool)))
        if (removed, len(mask)) != (state.removed, state.rows):
            known, mask = mask[: state.rows], np.empty(state.rows, bool)
            mask[: len(known)] = known
            for start in range(len(known), state.rows, _STEP):
                mask[start : start + _STEP] = _matching(snapshot, slice(start, start + _STEP), wanted)
            mask &= snapshot.live
            mask.flags.writeable = False
            # A new dict each time, so that threads need no lock.
            keep = min(_CACHE_MASKS, _CACHE_BYTES // max(1, state.rows))
            others = [item for item in self._masks.items() if item[0][:2] == key[:2] and item[0] != key]
            self._masks = dict([*others, (key, (state.removed, mask))][-max(1, keep) :])
        return mask


def _matching(snapshot: Snapshot, rows: slice, wanted: tuple[bytes, ...]) -> np.ndarray:
    spans = snapshot.spans[rows]
    counts = (spans[:, JSON] - spans[:, MARKS]) >> 3
    if counts.min() < 0 or counts.sum() > snapshot.state.text or spans[:, JSON].max() > snapshot.state.text:
        snapshot.verify(np.arange(*rows.indices(snapshot.state.rows)))
    at_any_byte = np.ndarray(len(snapshot.text) - 7, np.int64, snapshot.text, strides=(1,))
    marks, owners = at_any_byte[ranges(spans[:, MARKS], counts, 8)], np.repeat(np.arange(len(spans)), counts)
    matching = np.ones(len(spans), bool)
    for choices in wanted:
        has = np.zeros(len(spans), bool)
        has[owners[np.isin(marks, np.frombuffer(choices, np.int64))]] = True
        matching &= has
    return matching
