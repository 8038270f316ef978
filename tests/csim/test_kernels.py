"""The HLS source against the golden model, bit for bit."""

import os
import subprocess

import numpy as np
import pytest

from facesieve import EngineError
from facesieve.golden.kernel import Kernels
from sim.csim import vectors
from sim.csim.simulator import BUILDS, ROOT, SimulatedDriver, aligned, build_named
from tests.csim.passes import corner_passes, draw_pass


def compile_program(output, *arguments):
    flags = ["-std=c++14", "-Isim/csim/include", "sim/csim/process.cpp", "-o", output]
    subprocess.run([os.environ.get("CXX", "g++"), *flags, *arguments], cwd=ROOT, check=True)
    return output


@pytest.mark.parametrize("name", BUILDS)
def test_keys_and_results_match_the_golden_model(name):
    device = SimulatedDriver(name)
    assert device.build == build_named(name)
    golden = Kernels(device.build.to_json())
    for job, banks in corner_passes(device.build, scale=1 + 200 // device.build.lane_count):
        (settings, units), (golden_settings, golden_units) = (
            device.streams(job, banks),
            golden.streams(job, banks),
        )
        np.testing.assert_array_equal(settings, golden_settings)
        for beats, golden_beats in zip(units, golden_units, strict=True):
            np.testing.assert_array_equal(beats, golden_beats)

        results = aligned(8 * device.build.result_words).view(np.uint64)
        device.execute(job, banks, results)
        clocks = int(results[device.build.entries + 1])  # the golden model has no clock
        np.testing.assert_array_equal(results, golden.run(job, banks, clocks))


@pytest.mark.parametrize("name", ["small", "u280-fp16"])
def test_with_amds_integers_under_the_sanitisers(name, tmp_path):
    build, folders = build_named(name), [tmp_path / "real"]
    vectors.main(name, folders[0])
    for n, (job, banks) in enumerate(corner_passes(build, scale=1 + 20 // build.lane_count)):
        folders.append(tmp_path / str(n))
        vectors.write_vectors(build, job, banks, folders[-1])
    # The leak check needs ptrace, which containers often lack, and the kernels allocate nothing.
    options = {"ASAN_OPTIONS": "detect_leaks=0"}
    ran = subprocess.run(
        [ROOT / "build" / name / "checked", *folders], capture_output=True, text=True, env=options
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize(
    ("source", "defines", "output"),
    [
        ("feed", ["-DTEST_FEED"], "unit_job"),
        ("scan", ["-DTEST_SCAN", "-DUNIT=1"], "keys1"),
        ("write", ["-DTEST_WRITE"], "results"),
    ],
)
def test_the_vitis_testbench_passes_and_can_fail(source, defines, output, tmp_path):
    headers = ["-DONE_STAGE_AT_A_TIME", "-Ihls", "-Ibuild/small", "-isystem", "build/ap_types"]
    program = compile_program(
        tmp_path / "bench", *headers, *defines, "hls/testbench.cpp", f"hls/{source}.cpp"
    )
    vectors.main("small", tmp_path)
    assert subprocess.run([program, tmp_path]).returncode == 0

    expected = np.fromfile(tmp_path / f"{output}.bin", np.uint32)
    expected[34] ^= 1
    expected.tofile(tmp_path / f"{output}.bin")
    assert subprocess.run([program, tmp_path]).returncode == 1


def test_a_fifo_that_is_too_shallow_deadlocks(tmp_path):
    (tmp_path / "fifo.cpp").write_text("""
        #include <hls_stream.h>
        #include <cstdio>
        template <int DEPTH> void region() {
          hls::stream<int, DEPTH> data, go;
          STAGE(data.write(1), data.write(2), data.write(3), go.write(0));
          STAGE(go.read(), data.read(), data.read(), data.read());
        }
        int main() {
          std::printf("[%s]", csim::run(region<3>).c_str());
          std::puts(csim::run(region<2>).c_str());
        }
    """)
    said = subprocess.check_output([compile_program(tmp_path / "fifo", tmp_path / "fifo.cpp")], text=True)
    assert said.startswith("[]deadlock:")
    assert "go.write(0) waits to write" in said


def test_a_deadlocked_pass_is_reported_and_the_next_one_runs():
    device = SimulatedDriver("small")
    job, banks = draw_pass(device.build, 0, 128, 100, 2, masked=True)
    results = aligned(8 * device.build.result_words)
    job.view(np.uint32)[0] -= 1  # the last part of the mask never comes
    with pytest.raises(EngineError, match=r"(?s)deadlock.*split_job.*waits to read"):
        device.execute(job, banks, results)
    job.view(np.uint32)[0] += 1
    device.execute(job, banks, results)
    expected, entries = Kernels(device.build.to_json()).run(job, banks), device.build.entries
    np.testing.assert_array_equal(results.view(np.uint64)[:entries], expected[:entries])
