"""How many threads the package may keep busy."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from facesieve.errors import InputError

THREADS_VARIABLE = "FACESIEVE_THREADS"


@cache
def cores() -> int:
    """What FACESIEVE_THREADS says, or else the cores that this process may run on, within its CPU quota."""
    if given := os.environ.get(THREADS_VARIABLE, "").strip():
        if not (given.isdecimal() and int(given) > 0):
            raise InputError(f"{THREADS_VARIABLE} must be a whole number, at least 1, not {given!r}")
        return int(given)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, cpu_quota()))


def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that Linux's control groups give this process: a container's or a unit's."""
    quotas = [math.inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(group.lstrip("/"))
                quotas += [
                    _quota(root / "sys/fs/cgroup" / controllers / each) for each in (own, *own.parents)
                ]
    return min(quotas)


def _quota(group: Path) -> float:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
        with suppress(OSError):
            quota, period = " ".join((group / name).read_text() for name in files).split()
            return int(quota) / int(period) if quota.isdecimal() else math.inf  # "max" or -1 is no limit
    return math.inf
