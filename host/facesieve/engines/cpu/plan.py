"""How a batch is shared between threads, and what each way of sieving is expected to cost.

Everything here affects only speed. The sizes that memory safety rests on are in workspace.py.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from facesieve.engines.cpu.dots import NARROW, WIDE
from facesieve.engines.cpu.isa import PATH
from facesieve.native.memory import LINE
from facesieve.sieve.layout import MAX_STOPS, STRIP
from facesieve.sieve.topk import MAX_QUERIES

CHUNK_STRIPS = 128  # the most that a thread claims at a time

# Times are in nanoseconds, on one core.
_READ_BYTE = 0.07  # from memory, in order
_FETCH_BYTE = 0.15  # and out of order
_READ_CACHED_BYTE = 0.03
_TEST_KEY = 0.4
_PICK_ROW = 25  # to queue one row that passed the coarse test, and to find its fine key
_EXACT_VALUE = 0.06  # one value's part in a true distance
_RESTORE_VALUE = 0.22  # to restore one value of a row to float64
_PREPARE_QUERY = 1000
_KEEP_HIT = 50  # to select and sort one hit
_WORTH_A_THREAD = 12_000

_TERM_BYTES = 16  # about what a scan reads of a row besides its codes
_CACHE_BYTES = 1 << 23  # that the last cache is taken to hold
_MEMORY_BYTES = 1 << 24  # that all threads may spend on queries, and as many again on survivors
_QUERY_BYTES = 10  # for each value of a query: its point in float64, and its codes
_HIT_BYTES = 32
_SURVIVOR_BYTES = 8
_SURVIVORS_EACH = 4  # for each of the K hits, before they are thinned
_POSTPONING_QUERIES = 4  # more would fill the list long before the scan ends
_MOST_POSTPONED = 1 << 16
_STILL_WANTED = 0.6  # of the postponed rows, at the end
_HITS_IN_RANGE = 16  # a threshold most often leaves no more
_CHUNKS_EACH = 8  # at least, for each thread, so that they end together
_LEAST_STRIPS = 8  # in a chunk
_NEXT_STOP_SAVES = 0.8  # of the survivors


class Task(NamedTuple):
    rows: int
    width: int  # of a restored row
    fine_width: int
    stops: tuple[int, ...]
    queries: int
    k: int | None
    has_threshold: bool
    threads: int


class Costs(NamedTuple):
    """For one strip and all of a team's queries. The ladder's levels are the stops, then fine, then dense."""

    lowest: float  # to sieve it at the lowest level
    climbs: tuple[float, float, float, float, float]  # what each level's survivors may cost: see ladder.py
    fetch_row: float  # to read the fine codes of one row out of order
    pick_row: float  # and to test them for one query
    refine_row: float


class Plan(NamedTuple):
    """Each team takes its own queries through all the rows. A team's threads share the rows."""

    teams: int
    queries: int  # of each team
    threads: int  # of each team
    chunk: int  # rows
    hits: int  # expected for a query
    survivors: int  # that a thread holds for a query before it thins them
    postponed: int  # rows that a thread may put off: see coarse.py
    dense: int  # whether K is so large a share of the rows that sieving them gains nothing
    sweep: int  # whether most rows are wanted, and many by several queries
    costs: Costs


def plan_for(task: Task) -> Plan:
    """The plan for as many of the task's queries as one batch can take."""
    k = min(task.k or 0, task.rows)
    hits = min(k, _HITS_IN_RANGE) if task.has_threshold else k
    row_bytes = _TERM_BYTES + (task.stops[-1] // 2 if task.stops else task.fine_width)
    read_byte = _READ_CACHED_BYTE if task.rows * row_bytes <= _CACHE_BYTES else _READ_BYTE
    refine_row = task.width * (_RESTORE_VALUE + _EXACT_VALUE)

    reading = task.rows * row_bytes * read_byte
    multiplying = task.rows * task.fine_width / PATH.byte_rate
    each_query = multiplying + _PREPARE_QUERY + hits * refine_row
    threads = _clamp(int((reading + task.queries * each_query) / _WORTH_A_THREAD), 1, task.threads)

    # Each further team reads all the rows again. Each further thread of a team has its own best keys to find.
    finding_again = task.queries * (_PREPARE_QUERY + hits * _KEEP_HIT)
    teams = min(threads, math.ceil(task.queries / WIDE)) if finding_again > reading / 3 else 1
    survivors = min(_SURVIVORS_EACH * k, task.rows)
    query_bytes = max(_QUERY_BYTES * task.width, _SURVIVOR_BYTES * survivors, _HIT_BYTES * hits)
    queries = _even_share(
        task.queries, teams, _clamp(_MEMORY_BYTES // (threads * query_bytes), WIDE, MAX_QUERIES)
    )
    teams = min(teams, math.ceil(task.queries / queries))

    strips = math.ceil(task.rows / STRIP)
    threads = min(threads // teams, math.ceil(strips / _LEAST_STRIPS))
    chunk_strips = CHUNK_STRIPS
    if threads > 1:
        chunk_strips = _clamp(math.ceil(strips / (_CHUNKS_EACH * threads)), _LEAST_STRIPS, CHUNK_STRIPS)

    affordable = _MEMORY_BYTES // (_SURVIVOR_BYTES * teams * threads * queries)
    all_distances = task.rows * task.width * (_RESTORE_VALUE + queries * _EXACT_VALUE)
    postponing = bool(task.stops) and k > 0 and queries <= _POSTPONING_QUERIES
    return Plan(
        teams=teams,
        queries=queries,
        threads=threads,
        chunk=chunk_strips * STRIP,
        hits=hits,
        survivors=min(survivors, affordable) + STRIP,
        postponed=min(_MOST_POSTPONED, task.rows * queries) if postponing else 0,
        dense=1.2 * hits * queries * refine_row > all_distances,
        sweep=3 * hits * queries > 2 * task.rows,
        costs=_costs(task, queries, read_byte, refine_row, _STILL_WANTED if postponing else 1.0),
    )


def _costs(task: Task, queries: int, read_byte: float, refine_row: float, fetched_share: float) -> Costs:
    lanes = queries if queries <= NARROW else WIDE * math.ceil(queries / WIDE)

    def strip(codes: int, code_bytes: float, rate: int) -> float:
        reading = (codes * code_bytes + _TERM_BYTES) * read_byte
        return STRIP * (reading + lanes * (codes / rate + _TEST_KEY))

    coarse = [strip(stop, 0.5, PATH.nibble_rate) for stop in task.stops]
    fine = strip(task.fine_width, 1, PATH.byte_rate)
    dense = STRIP * task.width * (_RESTORE_VALUE + queries * _EXACT_VALUE)
    climbs = [(wider - narrower) / _NEXT_STOP_SAVES for narrower, wider in pairwise(coarse)]
    climbs += [fine - widest for widest in coarse[-1:]]
    climbs += [dense - fine, math.inf]
    climbs += [0.0] * (MAX_STOPS - len(task.stops))  # kernels take a tuple of one length
    return Costs(
        lowest=min([fine, *coarse]),
        climbs=tuple(climbs),  # type: ignore[arg-type]
        fetch_row=fetched_share * (task.fine_width + LINE) * _FETCH_BYTE,
        pick_row=_PICK_ROW + fetched_share * task.fine_width / PATH.byte_rate,
        refine_row=refine_row,
    )


def _even_share(queries: int, teams: int, most: int) -> int:
    """A team's queries in each of the fewest equal batches, in whole groups of WIDE."""
    batches = math.ceil(queries / (teams * most))
    share = math.ceil(queries / (teams * batches))
    return min(queries, WIDE * math.ceil(share / WIDE))


def _clamp(number: int, least: int, most: int) -> int:
    return max(least, min(number, most))
