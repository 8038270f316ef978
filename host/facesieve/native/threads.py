"""A pool of worker threads, which join a running kernel within a microsecond because they never touch Python.

A kernel takes `up_to(count)` as its last argument, `threads`, and has this shape:

    job = share(threads, this_call())    # workers now call the kernel too, with the same arguments
    ...                                  # each run does the pieces that it can `claim(job)`
    return collect(threads, job, result) # the sum of the results of all runs

The caller never waits for a worker that has not started, so any number of callers can share the pool.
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
    LINE,
    Pointer,
    acquire,
    exchange,
    fetch_add,
    give_way,
    release,
    replace,
)
from facesieve.native.records import Record, field

# The pool's address, the workers wanted, and in a worker's run the job's address. Numba takes a plain tuple
# faster than a named one.
Threads = tuple[int, int, int]

JOB_SLOTS = 16  # a further caller works alone
_BUSY, _LOOKING, _ASLEEP = range(3)
_LOOKS = 400  # times that an idle worker yields its core before it sleeps: about 0.2 ms
_SPINS = 4000  # times that a waiting thread looks before it yields its core
_WAKE_EACH = 2  # workers that one thread wakes; each of those wakes as many more


class Job(Record, align=LINE):
    """It lies on its caller's stack, and the kernel's arguments follow it."""

    entry: int  # the address of a function that takes this job, and calls the kernel
    address: int  # its own
    claimed: int
    result: int
    slot: int  # the one that it is posted in, or -1


class _Slot(Record, align=LINE):
    taken: int
    openings: int  # workers that may still join
    job: Job
    returned: int  # workers that have joined and finished


class _Worker(Record, align=LINE):
    state: int
    alarm: int  # one of CPython's own locks, which need no GIL. The worker sleeps by waiting for it.


class _Pool(Record, align=LINE):
    slots: _Slot
    workers: _Worker
    size: int


_ALONE = (0, 0, 0)
_pools: dict[str, np.ndarray] = {}  # this process's one pool


@cache
def up_to(count: int) -> Threads:
    """What lets a kernel run on up to `count` threads, the caller's included."""
    return _ALONE if min(count, cores()) < 2 else (_start_pool().ctypes.data, count - 1, 0)


def _start_pool() -> np.ndarray:
    size = cores() - 1
    memory = np.zeros((2 + JOB_SLOTS + size) * LINE, np.uint8)
    lines = memory[-memory.ctypes.data % LINE :]
    slots = lines[LINE:]
    workers = slots[JOB_SLOTS * LINE :]
    lines[:LINE] = _Pool.new(slots=slots, workers=workers, size=size).view(np.uint8)
    _work(lines, -1)  # compile here: a daemon thread must not be caught at it by an exit

    pool = _pools.setdefault("pool", lines)  # one step, however many threads race
    if pool is lines:
        with suppress(RuntimeError):  # the interpreter is shutting down, or the system is out of threads
            for number in range(size):
                threading.Thread(None, _work, f"facesieve-{number}", (pool, number), daemon=True).start()
    return pool


if hasattr(os, "register_at_fork"):  # a forked child has none of the threads
    os.register_at_fork(after_in_child=up_to.cache_clear)
    os.register_at_fork(after_in_child=_pools.clear)


@intrinsic
def this_call(_: Any) -> Any:
    """A job that calls the enclosing kernel again with the same arguments, but the job's address last."""

    def emit(_context: Any, builder: Any, *_: Any) -> Any:
        function = builder.function
        result, fault, *arguments, _ = function.args
        words = Job.dtype.itemsize // 8
        saved_call = ir.LiteralStructType([ir.ArrayType(I64, words), *(each.type for each in arguments)])

        entry = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [I64]), f"{function.name}.entry")
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        address = entry.args[0]
        _, *saved_arguments = cgutils.unpack_tuple(
            inner, inner.load(inner.inttoptr(address, saved_call.as_pointer()))
        )
        unread = [inner.alloca(each.type.pointee) for each in (result, fault)]
        inner.call(function, [*unread, *saved_arguments, address])
        inner.ret_void()

        job = cgutils.alloca_once(builder, saved_call)
        known = {"entry": builder.ptrtoint(entry, I64), "address": builder.ptrtoint(job, I64)}
        fields = [known.get(name, I64(0)) for name in Job.dtype.names or ()]
        header = cgutils.pack_array(builder, fields + [I64(0)] * (words - len(fields)))
        builder.store(cgutils.make_anonymous_struct(builder, [header, *arguments]), job)
        return builder.bitcast(job, cgutils.voidptr_t)

    return Job.numba_type(), emit


@intrinsic
def _call(_: Any, _entry: Any, _job: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [I64]).as_pointer()), args[1:])

    return types.void(types.int64, types.int64), emit


_new_lock = types.ExternalFunction("PyThread_allocate_lock", types.intp())
_lock = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_unlock = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))
_WAIT = 1  # `_lock` waits until the lock is free


@routine
def _wake(pool: _Pool) -> None:
    """Wake some workers, if there are more openings than workers that are looking."""
    wanted = 0
    for number in range(JOB_SLOTS):
        wanted += acquire(field(pool.slots[number], "openings"))
    if not wanted:
        return
    for number in range(pool.size):
        wanted -= acquire(field(pool.workers[number], "state")) == _LOOKING
    wanted = min(wanted, _WAKE_EACH)
    for number in range(pool.size):
        if wanted <= 0:
            break
        state = field(pool.workers[number], "state")
        if acquire(state) == _ASLEEP and replace(state, _ASLEEP, _LOOKING):
            _unlock(pool.workers[number].alarm)
            wanted -= 1


@inline
def is_caller(threads: Threads) -> bool:
    """Whether this run of a kernel is the one that Python called."""
    return threads[2] == 0


@routine
def share(threads: Threads, job: Job) -> Job:
    """Offer the job to the pool, unless this is a worker's run. Returns the job that all runs share."""
    pool_address, workers, callers_job = threads
    if callers_job:
        return Job(callers_job)
    if workers:
        pool = _Pool(pool_address)
        for number in range(JOB_SLOTS):
            slot = pool.slots[number]
            if not exchange(field(slot, "taken"), 1):
                job.slot = number
                slot.job = job
                slot.returned = 0
                exchange(field(slot, "openings"), workers)
                _wake(pool)
                return job
    job.slot = -1
    return job


@inline
def claim(job: Job) -> int:
    """0, 1, 2 and so on, each to only one run."""
    return fetch_add(field(job, "claimed"), 1)


@inline
def wait_for(where: Pointer, count: int) -> None:
    """Return once other threads, which are at work, have raised a counter to `count`."""
    tries = 0
    while acquire(where) < count:
        tries += 1
        if tries > _SPINS:  # they may need this core
            give_way()


@routine
def collect(threads: Threads, job: Job, result: int) -> int:
    """End a run. In the caller's, wait for the workers that came, and return the sum of all results."""
    pool_address, workers, _ = threads
    fetch_add(field(job, "result"), result)
    if is_caller(threads) and job.slot >= 0:
        slot = _Pool(pool_address).slots[job.slot]
        joined = workers - exchange(field(slot, "openings"), 0)
        wait_for(field(slot, "returned"), joined)
        release(field(slot, "taken"), 0)
    return acquire(field(job, "result"))


@inline
def _take_opening(slot: _Slot) -> bool:
    openings = acquire(field(slot, "openings"))
    return openings > 0 and replace(field(slot, "openings"), openings, openings - 1)


@kernel
def _work(pool_bytes: np.ndarray, number: int) -> None:
    """A worker's whole life. For a negative `number` it returns at once."""
    if number < 0:
        return
    pool = _Pool(pool_bytes)
    worker = pool.workers[number]
    state = field(worker, "state")
    worker.alarm = _new_lock()
    _lock(worker.alarm, _WAIT)
    looks = 0
    while number >= 0:  # for ever, but Numba needs a loop to have a way out
        looks += 1
        if looks == _LOOKS:  # look once more after this, or a job posted just now would wake nobody
            exchange(state, _ASLEEP)
        for place in range(JOB_SLOTS):
            slot = pool.slots[place]
            if _take_opening(slot):
                was_woken = exchange(state, _BUSY) == _LOOKING and looks == _LOOKS
                if was_woken:
                    _lock(worker.alarm, _WAIT)  # take back an alarm that has rung
                _wake(pool)
                _call(slot.job.entry, slot.job.address)
                release(state, _LOOKING)
                fetch_add(field(slot, "returned"), 1)
                looks = 0
        if looks == _LOOKS:
            _lock(worker.alarm, _WAIT)
            looks = 0
        elif looks:
            give_way()
