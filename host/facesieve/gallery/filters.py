"""The masks that tell an engine which rows a filter keeps."""

import logging
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from facesieve.gallery.conditions import Condition, conditions
from facesieve.gallery.where import plain_where

_CACHE_BYTES = 1 << 25
_CACHE_MASKS = 256
_MOST_WARNINGS = 100  # or a server's clients could fill its log


class TagTable(NamedTuple):
    """The tags of one state of a gallery."""

    version: Hashable  # the same for as long as rows are only appended or removed
    salt: bytes
    marks: np.ndarray  # of the type MARK, contiguous
    starts: np.ndarray  # row i has marks[starts[i]:stops[i]]
    stops: np.ndarray
    live: np.ndarray  # bool, for each row
    removed: int  # how many rows are not live


class _Result(NamedTuple):
    mask: np.ndarray
    removed: int
    held: tuple[int, ...]  # for each condition, a bit for each kind of value that its key has


class Filters:
    """Remembers the masks of recent filters. An add or a removal only brings them up to date."""

    def __init__(self) -> None:
        self._results: dict[tuple[Hashable, tuple[Condition, ...]], _Result] = {}
        self._warned: set[str] = set()

    def mask(self, where: Any, tags: TagTable) -> np.ndarray:
        """A read-only bool for each row: whether it is live and passes `where`."""
        wanted = conditions(plain_where(where), tags.salt)
        key = tags.version, wanted
        result = self._results.get(key)
        if result is None or (len(result.mask), result.removed) != (len(tags.live), tags.removed):
            result = _scan(wanted, tags, result)
            self._remember(key, result)
            for condition, held in zip(wanted, result.held, strict=True):
                if condition.codes and not held and tags.removed < len(tags.live):
                    self._warn_of(condition.key)
        return result.mask

    def _warn_of(self, key: str) -> None:
        """It is no error, or a door would stop working when the last person left its watch list."""
        if key not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(key)
            logging.getLogger("facesieve").warning(
                "no row has the tag %.80r, so a filter matches nothing", key
            )

    def _remember(self, key: tuple[Hashable, tuple[Condition, ...]], result: _Result) -> None:
        version, _ = key
        others = [item for item in self._results.items() if item[0][0] == version and item[0] != key]
        room = max(1, min(_CACHE_MASKS, _CACHE_BYTES // max(1, len(result.mask))))
        self._results = dict([*others, (key, result)][-room:])  # a new dict, so that threads need no lock


def _scan(wanted: tuple[Condition, ...], tags: TagTable, earlier: _Result | None) -> _Result:
    """Scan the rows that an `earlier` result does not cover."""
    mask, known, held = tags.live.copy(), 0, [0] * len(wanted)
    # A thread may hold an older state than the one that was remembered.
    if earlier is not None and len(earlier.mask) <= len(mask) and earlier.removed <= tags.removed:
        known, held = len(earlier.mask), list(earlier.held)
        mask[:known] &= earlier.mask
    for index, condition in enumerate(wanted):
        held[index] |= condition.scan(
            tags.salt, tags.marks, tags.starts[known:], tags.stops[known:], mask[known:]
        )
        condition.check(held[index])
    mask.flags.writeable = False
    return _Result(mask, tags.removed, tuple(held))
