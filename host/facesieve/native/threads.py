"""Helper threads, which join a running kernel within a microsecond because they never touch Python.

A kernel takes `crew(threads)` as its last argument, and has this shape:

    job = enlist(crew, this_call())     # helpers now call the kernel too, with the same arguments
    ...                                 # each run does the pieces that it can `claim(job)`
    return disband(crew, job, result)   # the sum of the results of all runs

The caller never waits for a helper that has not started, so any number of callers can share the helpers.
"""

import os
import threading
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from facesieve.native.cores import cores
from facesieve.native.jit import inline, kernel, routine
from facesieve.native.memory import (
    I64,
    WORDS,
    Pointer,
    acquire,
    aligned,
    exchange,
    fetch_add,
    give_way,
    pointer,
    release,
    replace,
)

Crew = tuple[int, int, int]  # the roster's address, the helpers wanted, and in a helper's run the job

# The roster is cache lines: the number of helpers, then posts for callers, then a bunk for each helper.
POSTS = 16  # a further caller works alone
TAKEN, SEATS, JOB, RETURNED = range(4)  # a post
STATE, ALARM = range(2)  # a bunk. The alarm is one of CPython's own locks, which need no GIL.
BUSY, LOOKING, ASLEEP = range(3)
ENTRY, ADDRESS, CLAIMED, RESULT, POST = range(5)  # a job, which lies on its caller's stack
LINGER = 400  # times that an idle helper yields its core before it sleeps: about 0.2 ms


@cache
def crew(threads: int) -> Crew:
    """What lets a kernel run on up to `threads` threads."""
    return (0, 0, 0) if min(threads, cores()) < 2 else (_roster(), threads - 1, 0)


def _roster() -> int:
    helpers = cores() - 1
    memory = np.zeros(WORDS * (2 + POSTS + helpers), np.int64)
    address = _serve(memory, helpers, -1)  # a daemon thread must not be caught compiling by a fork or an exit
    address, first = _started.setdefault("roster", (address, memory))  # one step, however many threads race
    with suppress(RuntimeError):  # the interpreter is shutting down, or the system is out of threads
        for helper in range(helpers if first is memory else 0):
            threading.Thread(
                None, _serve, f"facesieve-{helper}", (memory, helpers, helper), daemon=True
            ).start()
    return address


_started: dict[str, tuple[int, np.ndarray]] = {}

if hasattr(os, "register_at_fork"):  # a forked child has none of the threads
    os.register_at_fork(after_in_child=crew.cache_clear)
    os.register_at_fork(after_in_child=_started.clear)


@intrinsic
def this_call(_: Any) -> Any:
    """A job that calls the enclosing kernel again with the same arguments, but the job's address last."""

    def emit(_context: Any, builder: Any, *_: Any) -> Any:
        function = builder.function
        result, fault, *arguments, _ = function.args
        record = ir.LiteralStructType([ir.ArrayType(I64, WORDS), *(each.type for each in arguments)])

        entry = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [I64]), f"{function.name}.entry")
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        saved = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(entry.args[0], record.as_pointer())))
        unread = [inner.alloca(each.type.pointee) for each in (result, fault)]
        inner.call(function, [*unread, *saved[1:], entry.args[0]])
        inner.ret_void()

        job = cgutils.alloca_once(builder, record)
        words = [builder.ptrtoint(entry, I64), builder.ptrtoint(job, I64), *[I64(0)] * (WORDS - 2)]
        builder.store(
            cgutils.make_anonymous_struct(builder, [cgutils.pack_array(builder, words), *arguments]), job
        )
        return builder.bitcast(job, I64.as_pointer())

    return types.CPointer(types.int64)(), emit


@intrinsic
def _run(_: Any, _entry: Any, _job: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [I64]).as_pointer()), args[1:])

    return types.void(types.int64, types.int64), emit


_new_lock = types.ExternalFunction("PyThread_allocate_lock", types.intp())
_lock = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_unlock = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))


@routine
def _wake(roster: Pointer) -> None:
    """If more seats are open than helpers are looking, wake two, each of which does the same."""
    bunks, wanted = roster + WORDS * (1 + POSTS), 0
    for number in range(1, 1 + POSTS):
        wanted += acquire(roster + (WORDS * number + SEATS))
    for helper in range(roster[0] if wanted else 0):
        wanted -= acquire(bunks + (WORDS * helper + STATE)) == LOOKING
    wanted = min(wanted, 2)
    for helper in range(roster[0] if wanted > 0 else 0):
        bunk = bunks + WORDS * helper
        if wanted and acquire(bunk + STATE) == ASLEEP and replace(bunk + STATE, ASLEEP, LOOKING):
            _unlock(bunk[ALARM])
            wanted -= 1


@routine
def enlist(crew: Crew, job: Pointer) -> Pointer:
    """Offer the job to helpers, unless this is a helper's run. Returns the job that all runs share."""
    roster, helpers = pointer(crew[0], np.int64), crew[1]
    if crew[2]:
        return pointer(crew[2], np.int64)
    for number in range(1, 1 + POSTS if helpers else 1):
        post = roster + WORDS * number
        if not exchange(post + TAKEN, 1):
            post[JOB], post[RETURNED], job[POST] = job[ADDRESS], 0, number
            exchange(post + SEATS, helpers)
            _wake(roster)
            break
    return job


@inline
def claim(job: Pointer) -> int:
    """0, 1, 2 and so on, each to only one run."""
    return fetch_add(job + CLAIMED, 1)


@inline
def wait_for(where: Pointer, count: int) -> None:
    """Return once other threads, which are at work, have raised a counter to `count`."""
    tries = 0
    while acquire(where) < count:
        tries += 1
        if tries > 4000:  # they may need this core
            give_way()


@routine
def disband(crew: Crew, job: Pointer, result: int) -> int:
    """End a run. In the caller's, wait for the helpers that came, and return the sum of all results."""
    fetch_add(job + RESULT, result)
    if not crew[2] and job[POST]:
        post = pointer(crew[0], np.int64) + WORDS * job[POST]
        wait_for(post + RETURNED, crew[1] - exchange(post + SEATS, 0))
        release(post + TAKEN, 0)
    return acquire(job + RESULT)


@kernel
def _serve(memory: np.ndarray, helpers: int, helper: int) -> int:
    """A helper's whole life. For a negative `helper` it only sets up the roster, and returns its address."""
    roster = pointer(aligned(memory), np.int64)
    bunk, idle, roster[0] = roster + WORDS * (1 + POSTS + helper), 0, helpers
    if helper >= 0:
        bunk[ALARM] = _new_lock()
        _lock(bunk[ALARM], 1)
    while helper >= 0:
        idle += 1
        if idle == LINGER:  # look once more after this, or a job posted just now would wake nobody
            exchange(bunk + STATE, ASLEEP)
        for number in range(1, 1 + POSTS):
            post = roster + WORDS * number
            seats = acquire(post + SEATS)
            if seats and replace(post + SEATS, seats, seats - 1):
                if exchange(bunk + STATE, BUSY) == LOOKING and idle == LINGER:
                    _lock(bunk[ALARM], 1)  # take back an alarm that has rung
                _wake(roster)
                _run(pointer(post[JOB], np.int64)[ENTRY], post[JOB])
                release(bunk + STATE, LOOKING)
                fetch_add(post + RETURNED, 1)
                idle = 0
        if idle == LINGER:
            _lock(bunk[ALARM], 1)
            idle = 0
        elif idle:
            give_way()
    return aligned(memory)
