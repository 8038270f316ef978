import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

from facesieve.native.cores import cores
from facesieve.native.memory import fetch_add, pointer
from facesieve.native.threads import JOB_SLOTS, claim, collect, share, this_call, up_to, wait_for


@njit(nogil=True, _nrt=False)
def mark(marks, threads):
    job, done = share(threads, this_call()), 0
    piece = claim(job)
    while piece < marks.size:
        marks[piece] += 1
        piece, done = claim(job), done + 1
    return collect(threads, job, done)


@njit(nogil=True, _nrt=False)
def meet(arrived, count, threads):
    """It returns only once `count` threads have come."""
    job = share(threads, this_call())
    fetch_add(pointer(arrived, np.int64), 1)
    wait_for(pointer(arrived, np.int64), count)
    return collect(threads, job, np.int64(1))


def test_each_piece_is_done_once_however_many_call():
    def calls(size):
        marks = np.zeros(size, np.int64)
        return [mark(marks, up_to(1 + turn % 4)) for turn in range(300)], marks

    sizes = range(0, 500 * (JOB_SLOTS + 8), 500)
    with ThreadPoolExecutor(len(sizes)) as pool:
        for size, (results, marks) in zip(sizes, pool.map(calls, sizes), strict=True):
            assert results == [size] * 300
            assert (marks == 300).all()


def test_a_worker_comes_whether_it_is_awake_or_dozing_off_or_asleep(monkeypatch):
    monkeypatch.setattr("facesieve.native.threads.cores", lambda: max(2, cores()))
    two = up_to.__wrapped__(2)  # even on one core
    for pause in np.random.default_rng(0).uniform(0, 6e-4, 1000):
        arrived = np.zeros(1, np.int64)
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(meet, arrived, 2, two)
            try:
                assert call.result(20) == 2
            finally:
                arrived[0] = 2
        time.sleep(pause)


def test_idle_workers_use_no_time_and_do_not_hold_up_an_exit():
    program = """
import time, numpy as np, facesieve as fs
rows = np.ones((4000, 64))
fs.compare(rows, rows)
time.sleep(0.5)
used = time.process_time()
time.sleep(0.3)
print(time.process_time() - used)
fs.compare(rows, rows)
"""
    assert float(subprocess.check_output([sys.executable, "-c", program], timeout=120)) < 0.05


def test_callers_that_begin_together_share_one_set_of_workers(monkeypatch):
    monkeypatch.setenv("FACESIEVE_THREADS", "4")
    program = """
import threading
from concurrent.futures import ThreadPoolExecutor
from facesieve.native.threads import up_to
with ThreadPoolExecutor(12) as pool:
    pools = {each[0] for each in pool.map(up_to, range(2, 14))}
print(len(pools), threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120).split() == [b"1", b"4"]


def test_sleeping_workers_wake_each_other_and_a_forked_child_has_its_own():
    program = """
import os, signal, time, numpy as np
from facesieve.native import threads
from tests.native.test_threads import meet
threads.cores = lambda: 6
for forks in (True, False):
    signal.alarm(60)
    threads.up_to(6)
    time.sleep(0.2)
    print(meet(np.zeros(1, np.int64), 6, threads.up_to(6)), flush=True)
    if forks and os.fork():
        raise SystemExit(os.wait()[1] != 0)
"""
    assert subprocess.check_output([sys.executable, "-Wignore", "-c", program]).split() == [b"6", b"6"]
