"""One query's best rows so far. Threads share them, and so share one floor.

This and `refine` are the only code that decides what a search returns. A scan can only offer them more
rows or fewer. Rows beyond the K best are dropped only when the room is full or a scan wants a fresh floor,
which takes less time than a heap would.
"""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import LINE, Pointer, acquire, exchange, release
from facesieve.native.records import Float64s, Int32s, Int64s, Record, field
from facesieve.native.threads import wait_for
from facesieve.sieve.bound import floor_for
from facesieve.sieve.order import select
from facesieve.sieve.rows import Stored
from facesieve.standard.distance import Rule

ROW_SHIFT = 32  # a candidate's label is its row, shifted by this, and its group
SLOTS_EACH = 2  # in the table of groups, for each candidate that there is room for
_GROUP_MASK = 2**ROW_SHIFT - 1
_SCATTER = 0x9E3779B1


class Candidates(Record, align=LINE):
    unlocked: int
    count: int  # with no K, it goes on counting once the room is full
    changed: int  # whether a row has been kept since the floor was raised
    limit: float  # the worst distance that can still be a hit
    last_label: int  # and the last label that can, at that very distance
    floor: float  # a key below which a row cannot be a hit. It only rises.
    distances: Float64s
    labels: Int64s
    # The rest does not change during a scan.
    k: int  # 0 if every row in range is kept
    room: int
    rule: Rule
    point: Float64s  # the query, restored
    square: float  # its squared norm
    segments: Stored
    segment_count: int
    grouped: int
    groups: Int32s  # of each row
    slots: Int32s  # a hash table from a group to its candidate's place plus one; 0 is a free slot


@inline
def floor_of(best: Candidates) -> float:
    return acquire(field(best, "floor"))


@inline
def worst_hit(best: Candidates) -> tuple[float, int]:
    """A distance and a row such that any later pair is no hit."""
    # No lock: the label is read after the limit and written before it, so it is never the older one.
    limit = acquire(field(best, "limit"))
    return limit, acquire(field(best, "last_label")) >> ROW_SHIFT


@inline
def _lock(best: Candidates) -> None:
    while not exchange(field(best, "unlocked"), 0):
        wait_for(field(best, "unlocked"), np.int64(1))


@inline
def _unlock(best: Candidates) -> None:
    release(field(best, "unlocked"), 1)


@routine
def _slot_of(best: Candidates, group: int) -> Pointer:
    """The slot that has this group's candidate, or else the free one that it would take."""
    size = SLOTS_EACH * best.room
    at = (group * _SCATTER & _GROUP_MASK) * size >> ROW_SHIFT
    while best.slots[at] and best.labels[best.slots[at] - 1] & _GROUP_MASK != group:
        at = at + 1 if at + 1 < size else 0
    return best.slots + at


@inline
def index_groups(best: Candidates) -> None:
    """Fill in the table of groups, which must be empty."""
    for place in range(best.count):
        group = best.labels[place] & _GROUP_MASK
        if group:
            _slot_of(best, group)[0] = place + 1


@routine
def drop_losers(best: Candidates) -> None:
    """Keep only the K best, if there are that many, and raise the floor. The caller has the lock."""
    if not (best.changed and 0 < best.k <= best.count):
        return
    last = best.k - 1
    select(best.distances, best.labels, best.count, last)
    best.count = best.k
    best.changed = 0
    release(field(best, "last_label"), best.labels[last])
    release(field(best, "limit"), best.distances[last])
    release(field(best, "floor"), floor_for(best.rule, best.distances[last]))
    if best.grouped:
        for i in range(SLOTS_EACH * best.room):
            best.slots[i] = 0
        index_groups(best)


@inline
def raise_floor(best: Candidates) -> None:
    """Bring the floor up to date with the rows that have been kept."""
    _lock(best)
    drop_losers(best)
    _unlock(best)


@inline
def keep(best: Candidates, rows: Pointer, distances: Pointer, count: int) -> None:
    """Take in rows that are no later than `worst_hit`. Of a group, only the best stays."""
    _lock(best)
    for i in range(count):
        if best.count == best.room:
            drop_losers(best)
        best.changed = 1
        group = np.int64(best.groups[rows[i]]) if best.grouped else 0
        label = rows[i] << ROW_SHIFT | group
        place = best.count
        if group:
            slot = _slot_of(best, group)
            if slot[0]:
                _replace_if_better(best, slot[0] - 1, distances[i], label)
                continue
            if place < best.room:
                slot[0] = place + 1
        if place < best.room:
            best.distances[place] = distances[i]
            best.labels[place] = label
        best.count = place + 1
    _unlock(best)


@inline
def _replace_if_better(best: Candidates, place: int, distance: float, label: int) -> None:
    held = best.distances[place]
    if distance < held or (distance == held and label < best.labels[place]):
        best.distances[place] = distance
        best.labels[place] = label


@inline
def group_is_ahead(best: Candidates, row: int, key: float) -> bool:
    """Whether a candidate of this row's group already beats the row's key."""
    if not (best.grouped and best.groups[row]):
        return False
    _lock(best)
    place = _slot_of(best, np.int64(best.groups[row]))[0] - 1
    ahead = place >= 0 and key < floor_for(best.rule, best.distances[place])
    _unlock(best)
    return ahead
