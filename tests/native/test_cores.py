import math
import os
import subprocess
import sys

import pytest

from facesieve.native.cores import cpu_quota


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        (
            "0::/a.slice/b.service",
            {"a.slice/cpu.max": "200000 100000", "a.slice/b.service/cpu.max": "max 100000"},
            2,
        ),
        (
            "3:memory:/x\n2:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            0.5,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
    ],
)
def test_a_quota_is_read_from_either_version_of_control_groups(tmp_path, groups, files, expected):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{x}": y for x, y in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("setting", "printed"), [("1", "1"), ("3", "3"), ("many", "FACESIEVE_THREADS must be")]
)
def test_one_setting_caps_the_threads(setting, printed):
    program = """
import threading, numpy as np, facesieve as fs
rows = np.random.default_rng(0).normal(size=(9000, 64))
gallery = fs.Gallery(64, engine=fs.CpuEngine(8))
gallery.add(rows)
gallery.search(rows[:64])
print(threading.active_count())
"""
    environment = os.environ | {"FACESIEVE_THREADS": setting}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == printed or f"InputError: {printed}" in done.stderr
