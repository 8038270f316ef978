"""Grouping rows into people, by average linkage on the graph of pairs within a threshold.

Following every link would chain strangers together, since one doubtful face can join two people. So two
clusters merge only if their pairs are within the threshold on average, closest first, and more than a quarter
of those pairs are links. A pair that is not a link has no known distance, and counts as a little too far.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from facesieve.errors import InputError
from facesieve.native.jit import kernel, routine
from facesieve.standard import Space

MAX_LINKS = 50_000_000  # 52 bytes each

# A link's gain is how far within the threshold it lies, where _FULL_GAIN is that of two equal features.
# Gains are integers, so that both ends of a link sum them to the same number in any order.
_FULL_GAIN = 1 << 20
_NO_LINK_LOSS = int(0.055 * _FULL_GAIN)
_LEAST_SHARE = 0.25
_NONE = -1

# A cluster lists its links, each with the sum of all the pairs of rows that it stands for.
_LINK = np.dtype([("next", "i4"), ("to", "i4"), ("pairs", "i4"), ("gain", "i8")])
# `parent` leads to the row that stands for a cluster. `seen` is scratch: the link that leads here.
_ROW = np.dtype([("parent", "i4"), ("size", "i4"), ("head", "i4"), ("tail", "i4"), ("seen", "i4")])


class Links(NamedTuple):
    """Pairs of rows within a threshold."""

    earlier: np.ndarray
    later: np.ndarray
    distances: np.ndarray


def cluster(batches: Iterable[Links], members: np.ndarray, space: Space, limit: float) -> np.ndarray:
    """A cluster number for each row of the mask `members`. The largest cluster is 0, and the next 1."""
    nearest = space.c + (1 - space.s if space.metric == "cosine" else 0)  # the distance of equal features
    table = _gather(batches, limit, limit - nearest)
    rows = np.zeros(len(members), _ROW)
    _merge_all(table, rows, np.empty(2 * len(table), _LINK))

    _, firsts, places, sizes = np.unique(
        rows["parent"][members], return_index=True, return_inverse=True, return_counts=True
    )
    numbers = np.empty(len(sizes), np.int64)
    numbers[np.lexsort((firsts, -sizes))] = np.arange(len(sizes))
    return numbers[places]


def _gather(batches: Iterable[Links], limit: float, reach: float) -> np.ndarray:
    """The two rows and the gain of each link."""
    parts, count = [np.empty((0, 3), np.int32)], 0
    for earlier, later, distances in batches:
        count += len(distances)
        if count > MAX_LINKS:
            raise InputError(
                f"more than {MAX_LINKS:,} pairs are within the threshold, which is too many to cluster: "
                "tighten it, or cluster a part of the gallery at a time"
            )
        shares = (limit - distances) / reach if 0 < reach < np.inf else np.ones(len(distances))
        gains = np.clip(shares, 0, 1) * _FULL_GAIN
        parts.append(np.column_stack([earlier, later, gains]).astype(np.int32))
    return np.concatenate(parts)


@kernel
def _merge_all(table: np.ndarray, rows: np.ndarray, links: np.ndarray) -> None:
    """Leave each row's `parent` at the row that stands for its cluster."""
    for index in range(len(rows)):
        rows[index].parent = index
        rows[index].size = 1
        rows[index].head = rows[index].tail = rows[index].seen = _NONE
    for index in range(len(links)):
        pair, end = table[index // 2], index % 2
        links[index].next = _NONE
        links[index].to = pair[1 - end]
        links[index].pairs = 1
        links[index].gain = pair[2]
        _append(rows, links, np.int64(pair[end]), index, index)

    for start in range(len(rows)):
        while rows[start].parent == start and _merge_near(rows, links, start):
            pass
    for index in range(len(rows)):
        rows[index].parent = _root(rows, index)


@routine
def _merge_near(rows: np.ndarray, links: np.ndarray, start: int) -> bool:
    """Climb from `start` to two clusters that are each other's best and merge them, if `start` has a best."""
    one = start
    other, score = _best(rows, links, one)
    if other == _NONE:
        return False
    while True:
        beyond, higher = _best(rows, links, other)
        if higher <= score:
            break
        one, other, score = other, beyond, higher
    kept, gone = min(one, other), max(one, other)
    rows[gone].parent = kept
    rows[kept].size += rows[gone].size
    _append(rows, links, kept, np.int64(rows[gone].head), np.int64(rows[gone].tail))
    return True


@routine
def _best(rows: np.ndarray, links: np.ndarray, own: int) -> tuple[int, float]:
    """The cluster that `own` would best merge with, or _NONE, and the mean gain of their pairs."""
    _sum_links(rows, links, own)
    best, highest = _NONE, -1.0
    index = rows[own].head
    while index != _NONE:
        link = links[index]
        rows[link.to].seen = _NONE
        pairs = np.int64(rows[own].size) * rows[link.to].size
        if link.pairs > _LEAST_SHARE * pairs:
            score = (link.gain - _NO_LINK_LOSS * (pairs - link.pairs)) / pairs
            if score >= 0 and score > highest:
                best, highest = link.to, score
        index = link.next
    return best, highest


@routine
def _sum_links(rows: np.ndarray, links: np.ndarray, own: int) -> None:
    """Leave `own` with one link to each neighbouring cluster, which is that cluster's `seen`."""
    index = np.int64(rows[own].head)
    rows[own].head = rows[own].tail = _NONE
    while index != _NONE:
        link = links[index]
        following, to = np.int64(link.next), _root(rows, np.int64(link.to))
        if rows[to].seen != _NONE:
            links[rows[to].seen].pairs += link.pairs
            links[rows[to].seen].gain += link.gain
        elif to != own:
            rows[to].seen = index
            link.to = to
            link.next = _NONE
            _append(rows, links, own, index, index)
        index = following


@routine
def _append(rows: np.ndarray, links: np.ndarray, own: int, head: int, tail: int) -> None:
    if rows[own].head == _NONE:
        rows[own].head = head
    else:
        links[rows[own].tail].next = head
    rows[own].tail = tail


@routine
def _root(rows: np.ndarray, row: int) -> int:
    while rows[row].parent != row:
        rows[row].parent = rows[rows[row].parent].parent  # which halves the path
        row = rows[row].parent
    return row
