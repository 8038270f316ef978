"""A batch's whole search as one kernel. Each team of threads takes a run of its queries through three steps:
their terms, the scan, and sorting their hits. A team's threads claim the pieces of each step as they come.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from facesieve.engines.cpu.dots import STRIP, WIDE
from facesieve.engines.cpu.isa import PATH
from facesieve.engines.cpu.scan import LAG, NARROW, SPAN, SPARSE, STRIPS, scan
from facesieve.engines.cpu.survivors import REFINED, Work, true_bar
from facesieve.native.jit import inline, kernel
from facesieve.native.memory import WORDS, Pointer, aligned, fetch_add, pointer
from facesieve.native.threads import Crew, claim, disband, enlist, this_call, wait_for
from facesieve.sieve.ledger import MAX_QUERIES, Ledger, begin, close_gaps, finish, tally_of
from facesieve.sieve.planes import KIND, START
from facesieve.sieve.terms import bound_query
from facesieve.standard.features import INT8

_MEMORY = 1 << 24  # bytes that all threads may spend on queries, and as many again on unrefined survivors
_CACHED = 1 << 23  # bytes of codes that the last cache is taken to hold
_LEVELS = PATH.levels

TO_BEGIN, BEGUN, TO_SCAN, SCANNED, TO_FINISH = range(5)  # a team's counters
_BAD_GUESS = 1 << 48  # in a run's result, above the rows that it refined


class Plan(NamedTuple):
    """How a batch is shared out, and where things lie in its memory, in words."""

    teams: int
    queries: int  # of each team
    threads: int  # of each team
    chunk: int  # rows
    expected: int  # hits of a query
    full: int  # with room, as in Work
    room: int
    shared: int  # a team's memory, which is followed by its threads'
    own: int  # a thread's


@lru_cache(256)
def plan(rows: int, width: int, count: int, k: int, limited: bool, threads: int) -> Plan:
    """The plan for a first batch of `count` queries. `k` is 0 for a range search, and `limited` says that
    there is a threshold, which most often leaves few hits. Costs are in ns."""
    size, survivors, k = rows * width, min(4 * k, rows), min(k, 16 if limited else rows)
    reading = size // 80
    threads = max(1, min(threads, (reading + count * (size // 450 + 1000 + k * width // 5)) // 8000))
    # Each further team reads all the rows again. Each further thread of a team has its own best keys to find.
    again = reading // 3 if size <= _CACHED else reading
    teams = min(threads, math.ceil(count / WIDE)) if count * (1500 + 50 * k) > again else 1
    most = max(WIDE, min(MAX_QUERIES, _MEMORY // (threads * max(10 * width, 8 * survivors, 32 * k))))
    queries = min(count, math.ceil(count / teams / math.ceil(count / teams / most) / WIDE) * WIDE)
    teams, spans = min(teams, math.ceil(count / queries)), math.ceil(rows / (SPAN * STRIP))
    threads = min(threads // teams, spans)
    chunk = STRIP * (STRIPS if threads == 1 else min(STRIPS, SPAN * math.ceil(spans / (8 * threads))))
    full = STRIP * (1 + math.ceil(min(survivors, _MEMORY // (8 * teams * threads * queries)) / STRIP))
    room = full + STRIP + 2 * LAG + SPARSE // queries * STRIPS
    shared = WORDS + (2 * queries + WIDE) * width // 8 + WORDS * queries
    own = STRIP * width // 8 + WORDS * math.ceil((WORDS + 3 * LAG + queries * (2 + room)) / WORDS)
    return Plan(teams, queries, threads, chunk, k, full, room, shared, own)


@inline
def _work(
    ledger: Ledger, plan: Plan, first: int, count: int, team: Pointer, rank: int, guessing: bool
) -> Work:
    width = ledger.rule.width
    codes = team + WORDS
    woven = codes + (plan.queries * width >> 3)
    terms = woven + ((plan.queries + WIDE) * width >> 3)
    joined = team + (plan.shared + rank * plan.own)
    counters = joined + (STRIP * width >> 3)
    keys = pointer(counters + (WORDS + 3 * LAG), np.float32)
    pending = pointer(keys, np.int64) + count * plan.room
    work = Work(
        ledger.rule,
        count,
        tally_of(ledger, first),
        pointer(codes, np.int8),
        pointer(woven, np.int32),
        pointer(terms, np.float64),
        pointer(terms + 6 * count, np.float32),
        guessing and ledger.k > 0 and ledger.groups.size == 0,  # K keys need not be K groups
        plan.full,
        plan.room,
        keys,
        pointer(keys + count * plan.room, np.int32),
        pending,
        pointer(pending + count, np.float32),
        counters + WORDS,
        counters,
        pointer(joined, np.uint8),
    )
    for i in range(WORDS):
        counters[i] = 0
    for query in range(count):
        pending[query], work.bars[query] = 0, -np.inf
    return work


@inline
def _begin(ledger: Ledger, centre: np.ndarray, work: Work, first: int, query: int) -> None:
    words, group = ledger.rule.width >> 2, 1 if work.queries <= NARROW else WIDE
    codes, terms = work.codes + query * ledger.rule.width, work.terms + 6 * query
    begin(ledger, first + query)
    own_codes, middle = ledger.table[0, KIND] == INT8, pointer(centre, np.float64)
    bound_query(
        ledger.rule, middle, ledger.queries, first + query, np.int64(_LEVELS), own_codes, codes, terms
    )
    for term in range(4):
        work.short_terms[4 * query + term] = terms[term]
    woven = work.woven + (query // group * group * words + query % group)
    for i in range(words):
        woven[i * group] = pointer(codes, np.int32)[i]


@kernel
def search(
    ledger: Ledger,
    centre: np.ndarray,
    mask: np.ndarray,
    plan: Plan,
    guessing: bool,
    memory: np.ndarray,
    counts: np.ndarray,
    crew: Crew,
) -> tuple[int, int, bool]:
    """Returns the hits found, as `close_gaps` does, the rows refined, and whether every guess held."""
    teams, stride = pointer(aligned(memory), np.int64), plan.shared + plan.threads * plan.own
    length, result = ledger.table[-1, START] + ledger.table[-1, START + 1], 0
    for i in range(0 if crew[2] else plan.teams * WORDS):
        teams[i // WORDS * stride + i % WORDS] = 0
    job = enlist(crew, this_call())
    ticket = claim(job)
    while ticket < plan.teams * plan.threads:
        team, rank = teams + ticket % plan.teams * stride, ticket // plan.teams
        first = ticket % plan.teams * plan.queries
        count = min(plan.queries, counts.size - first)
        work = _work(ledger, plan, first, count, team, rank, guessing)

        start = fetch_add(team + TO_BEGIN, WIDE)
        while start < count:
            for query in range(start, min(start + WIDE, count)):
                _begin(ledger, centre, work, first, query)
            fetch_add(team + BEGUN, WIDE)
            start = fetch_add(team + TO_BEGIN, WIDE)
        wait_for(team + BEGUN, count)

        seen, held = scan(work, mask, length, plan.expected, plan.chunk, team + TO_SCAN), True
        for query in range(count if work.guessing else 0):
            held &= not work.bars[query] > true_bar(work, query)
        result += work.counters[REFINED] + (0 if held else _BAD_GUESS)
        fetch_add(team + SCANNED, seen)

        if rank < count:
            wait_for(team + SCANNED, length)
            query = fetch_add(team + TO_FINISH, 1)
            while query < count:
                finish(ledger, first + query)
                query = fetch_add(team + TO_FINISH, 1)
        ticket = claim(job)
    result = disband(crew, job, result)
    return 0 if crew[2] else close_gaps(ledger, counts), result % _BAD_GUESS, result < _BAD_GUESS
