"""The choice of how to sieve the next strip, from what the last ones let through.

The levels are a ladder: the coarse test at each stop, then the fine test, then every true distance. Each
costs more than the one below it and lets fewer rows through. A scan climbs when its survivors cost more
than the next level would. Its floor keeps rising, so from time to time it tries the level below again.
"""

from facesieve.engines.cpu.plan import Plan
from facesieve.native.jit import inline
from facesieve.native.records import Record

_DEBT_STRIPS = 4  # a level is left once it is behind by what the next would add to so many strips
_DEBT_NANOSECONDS = 2000  # and by this much, so that a few rows which happen to lie together do not count
_LEAST_WAIT = 8  # strips between two steps down
# After a climb, a scan waits until the higher level has cost so many times what the failure did, and for one
# strip in so many of all that it has sieved.
_PATIENCE = 6
_WAIT_SHARE = 8
_LEAST_CLIMB = 50.0  # nanoseconds
_NEVER = 2**62


class Ladder(Record):
    level: int
    debt: float  # nanoseconds by which this level has lately been dearer than the next would be
    strips: int  # sieved so far
    next_try: int  # the count of strips at which to step down


@inline
def start(ladder: Ladder, plan: Plan, fine_level: int) -> None:
    """The coarse test is of no use until the floor has had some rows in which to rise."""
    ladder.level = fine_level + 1 if plan.dense else fine_level
    ladder.debt = 0.0
    ladder.strips = 0
    ladder.next_try = _NEVER if plan.dense else 2 * plan.hits


@inline
def step(ladder: Ladder, plan: Plan, survivors_cost: float) -> None:
    """Account for one strip, whose survivors will cost so many nanoseconds."""
    climb = max(0.0, plan.costs.climbs[ladder.level])
    ladder.strips += 1
    ladder.debt = max(0.0, ladder.debt + survivors_cost - climb)
    if ladder.debt > _DEBT_STRIPS * climb + _DEBT_NANOSECONDS:
        to_repay = int(_PATIENCE * ladder.debt / max(climb, _LEAST_CLIMB))
        ladder.next_try = ladder.strips + max(to_repay, ladder.strips // _WAIT_SHARE)
        ladder.level += 1
        ladder.debt = 0.0
    elif ladder.level and ladder.strips >= ladder.next_try:
        ladder.level -= 1
        ladder.debt = 0.0
        ladder.next_try = ladder.strips + _LEAST_WAIT
