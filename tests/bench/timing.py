"""Timing that survives a noisy machine: contenders take turns, and ratios are taken within each round."""

import time
from statistics import median

BURST = 0.03  # seconds


def _wait_for_quiet():
    """OpenBLAS's and OpenMP's threads spin for up to 0.1 s after a call, and would take a core."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def burst(call):
    """The median seconds of one call, over as many as fit in a short burst."""
    _wait_for_quiet()
    times, end = [], time.perf_counter() + BURST
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def race(ours, peers, rounds=5):
    """(our seconds, the fastest peer's name, its seconds, the ratio), each a median over the rounds.

    `peers` maps names to calls. After a warm-up, those that took over 1.5 times the best drop out.
    """
    ours()
    first = {name: burst(call) for name, call in peers.items()}
    peers = {name: call for name, call in peers.items() if first[name] <= 1.5 * min(first.values())}
    mine, theirs = [], {name: [] for name in peers}
    for _ in range(rounds):
        mine.append(burst(ours))
        for name, call in peers.items():
            theirs[name].append(burst(call))
    best = min(theirs, key=lambda name: median(theirs[name]))
    return (
        median(mine),
        best,
        median(theirs[best]),
        median(b / a for a, b in zip(mine, theirs[best], strict=True)),
    )
