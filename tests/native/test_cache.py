"""Compiled code is kept between processes, wherever there is room for it, and never outlives its source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import facesieve

PROGRAM = """
from facesieve.standard import comparison
print(comparison.compare([3, 0], [0, 4], "euclidean"), sum(comparison._compare.stats.cache_hits.values()))
"""


@pytest.fixture
def install(tmp_path):
    copy = tmp_path / "site/facesieve"
    shutil.copytree(Path(facesieve.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    return copy


def run(install, home):
    """The distance, and how many kernels came from the cache."""
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(install.parent), "HOME": str(home)}
    return subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True).split()


def test_an_edit_to_what_a_kernel_calls_compiles_it_again(install, tmp_path):
    assert [run(install, tmp_path) for _ in range(2)] == [["5.0", "0"], ["5.0", "1"]]
    source = install / "standard/distance.py"
    source.write_text(source.read_text().replace("math.sqrt(a_square", "(a_square"))
    assert run(install, tmp_path) == ["25.0", "0"]


def test_a_read_only_install_caches_in_the_users_folder_or_not_at_all(install, tmp_path):
    (install / "standard/__pycache__").touch()  # a file in the way stops root too, which permissions do not
    assert [run(install, tmp_path) for _ in range(2)] == [["5.0", "0"], ["5.0", "1"]]
    assert run(install, os.devnull) == ["5.0", "0"]


def test_a_damaged_kernel_is_compiled_again(install, tmp_path):
    run(install, tmp_path)
    (file,) = install.glob("standard/__pycache__/comparison._compare.*.nbc")
    whole = file.read_bytes()
    for damaged in (b"", whole[:4096] + bytes(4096) + whole[8192:]):
        file.write_bytes(damaged)
        assert run(install, tmp_path) == ["5.0", "0"]
    assert run(install, tmp_path) == ["5.0", "1"]


def test_a_fork_during_a_compile_does_not_hang():
    program = """
import os, signal, threading, time
from numba.core.compiler_lock import global_compiler_lock
from facesieve import compare
began = threading.Event()
def compile_slowly():
    with global_compiler_lock:
        began.set()
        time.sleep(0.3)
threading.Thread(target=compile_slowly).start()
began.wait()
if os.fork():
    raise SystemExit(os.wait()[1] != 0)
signal.alarm(60)
print(compare([3, 0], [0, 4], "euclidean"))
"""
    assert subprocess.check_output([sys.executable, "-Wignore", "-c", program]).split() == [b"5.0"]
