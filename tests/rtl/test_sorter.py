import subprocess
from importlib.resources import files

import numpy as np
import pytest

from sim.csim.capture import key_beats
from sim.csim.simulator import build_named
from sim.rtl import SOURCES

NAMES = ("UNITS", "KEYS", "QUERIES", "DEPTH")
SWEEP = [(1, 1, 2, 2), (2, 2, 2, 16), (3, 10, 3, 5), (3, 4, 6, 6), (1, 3, 16, 3), (2, 7, 4, 33)]
sweep = pytest.mark.parametrize("parameters", [dict(zip(NAMES, row, strict=True)) for row in SWEEP], ids=str)


@sweep
def test_sorter_matches_the_golden_model(cocotb_bench, parameters):
    cocotb_bench("bench_sorter", SOURCES, "sorter", parameters)


@sweep
def test_lint_is_clean(parameters):
    settings = [f"-G{name}={value}" for name, value in parameters.items()]
    subprocess.run(
        ["verilator", "--lint-only", "-Wall", "--top-module", "sorter", *settings, *SOURCES], check=True
    )


def test_full_size_sorter_ranks_the_hls_keys_of_real_faces(cocotb_bench, tmp_path):
    faces = np.load(files("facesieve") / "data" / "orl_mbf512.npy")
    build = build_named("u280-int8")
    settings, units = key_beats(build.name, faces, faces[::67])
    assert len(faces) > build.depth
    np.savez(tmp_path / "job.npz", settings, *units)
    job = {"SORTER_JOB": str(tmp_path / "job.npz")}
    cocotb_bench("bench_sorter", SOURCES, "sorter", build.sorter_parameters, only="recorded_job", env=job)


@pytest.mark.parametrize("illegal", ["UNITS=4", "KEYS=11"])
def test_illegal_parameters_stop_the_simulation(illegal, tmp_path):
    program = tmp_path / "sorter.vvp"
    subprocess.run(
        ["iverilog", "-g2012", "-ssorter", f"-Psorter.{illegal}", "-o", program, *SOURCES], check=True
    )
    run = subprocess.run(["vvp", program], capture_output=True, text=True)
    assert run.returncode != 0
    assert f"{illegal.split('=')[0]} must be" in run.stdout
