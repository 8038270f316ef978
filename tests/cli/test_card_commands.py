"""`bench` and `devices` with no card. tests/engines/card/test_virtual_card.py runs them with one."""

import json
import sys

import numpy as np
import pytest

import facesieve as fs
from facesieve.cli import run

BENCH = ["bench", "--rows", "2100", "--dim", "100", "--repeats", "1", "--format", "json"]


@pytest.fixture(autouse=True)
def _no_xrt(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "pyxrt", None)
    for name in ("XILINX_XRT", "FACESIEVE_XCLBIN"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_bench_times_the_cpu(dtype, capsys):
    assert run([*BENCH, "--dtype", dtype]) == 0
    lines = json.loads(capsys.readouterr().out)
    assert [(line["queries"], line["exact"]) for line in lines] == [(1, True), (6, True), (60, True)]
    assert all(line["measured_ms"] > 0 and line["modelled_ms"] is None for line in lines)


def test_bench_fails_on_a_distance_that_is_one_bit_off(monkeypatch, capsys):
    search = fs.CpuEngine.search

    def wrong(*arguments):
        hits = search(*arguments)
        return hits._replace(distances=np.nextafter(hits.distances, 9))

    monkeypatch.setattr(fs.CpuEngine, "search", wrong)
    assert run(BENCH) == 1
    assert "differ from the golden model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--engine", "card"], 1, "FACESIEVE_XCLBIN"),
        (["--rows", "2000000000"], 2, "more than this machine has"),
        (["--dim", "0"], 2, "dimension"),
        (["--xclbin", "a.xclbin"], 2, "--engine card"),
    ],
)
def test_bench_refuses_what_it_cannot_do(options, status, message, capsys):
    assert run(["bench", *options]) == status
    assert message in capsys.readouterr().err


def test_devices_says_how_to_get_what_is_missing(capsys, tmp_path):
    def found(*options):
        assert run(["devices", "--format", "json", *options]) == 0
        return {
            line["part"]: f"{line['status']}: {line['detail']}"
            for line in json.loads(capsys.readouterr().out)
        }

    assert "missing: Install XRT" in found()["XRT"]
    assert "missing: Build one with `make xclbin`" in found()["bitstream"]
    (tmp_path / "notes.xclbin").write_text("notes")
    assert "not an xclbin" in found("--xclbin", "notes.xclbin")["bitstream"]
