import re
import shlex
import subprocess
from importlib.resources import files

import numpy as np
import pytest
from pyslang.driver import Driver

from sim.csim.capture import key_beats
from sim.csim.simulator import build_named
from sim.rtl import ROOT, SOURCES

NAMES = ("UNITS", "KEYS", "QUERIES", "DEPTH")
SWEEP = [(1, 1, 2, 2), (3, 10, 3, 5), (3, 4, 6, 6), (1, 3, 16, 3), (2, 2, 4, 17)]
BENCH_TESTS = re.findall(r"@bench_test\nasync def (\w+)", (ROOT / "sim/rtl/bench_sorter.py").read_text())


@pytest.fixture(
    scope="module",
    params=[pytest.param(row, marks=pytest.mark.xdist_group(f"sorter{n}")) for n, row in enumerate(SWEEP)],
    ids=lambda row: "-".join(map(str, row)),
)
def parameters(request):
    return dict(zip(NAMES, request.param, strict=True))


@pytest.fixture(scope="module")
def failures(cocotb_bench, parameters):
    found = cocotb_bench("bench_sorter", SOURCES, "sorter", parameters)
    assert list(found) == BENCH_TESTS
    return found


@pytest.mark.parametrize("name", BENCH_TESTS)
def test_sorter_matches_the_golden_model(failures, name):
    assert failures[name] is None


def test_verilator_finds_nothing(parameters):
    settings = [f"-G{name}={value}" for name, value in parameters.items()]
    subprocess.run(
        ["verilator", "--lint-only", "-Wall", "--top-module", "sorter", *settings, *SOURCES], check=True
    )


def test_slang_finds_nothing(parameters):
    """slang implements all of the standard, so it stands in for Vivado's front end."""
    settings = [f"-G{name}={value}" for name, value in parameters.items()]
    slang = Driver()
    slang.addStandardArgs()
    command = ["slang", "-Weverything", "-Werror", "--top=sorter", *settings, *map(str, SOURCES)]
    assert slang.parseCommandLine(shlex.join(command))
    assert slang.processOptions()
    assert slang.parseAllSources()
    assert slang.runFullCompilation()


def test_full_size_sorter_ranks_the_hls_keys_of_real_faces(cocotb_bench, tmp_path):
    faces = np.load(files("facesieve") / "data" / "orl_mbf512.npy")
    build = build_named("u280-int8")
    settings, units = key_beats(build.name, faces, faces[::67])
    assert len(faces) > build.depth
    np.savez(tmp_path / "job.npz", settings, *units)
    job = {"SORTER_JOB": str(tmp_path / "job.npz")}
    failures = cocotb_bench("bench_sorter", SOURCES, "sorter", build.sorter_parameters, "recorded_job", job)
    assert failures == {"recorded_job": None}


@pytest.mark.parametrize("illegal", ["UNITS=4", "KEYS=11"])
def test_illegal_parameters_stop_the_simulation(illegal, tmp_path):
    program = tmp_path / "sorter.vvp"
    subprocess.run(
        ["iverilog", "-g2012", "-ssorter", f"-Psorter.{illegal}", "-o", program, *SOURCES], check=True
    )
    run = subprocess.run(["vvp", program], capture_output=True, text=True)
    assert run.returncode != 0
    assert f"{illegal.split('=')[0]} must be" in run.stdout
