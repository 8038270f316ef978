"""The commands, through real XRT on the virtual card. The folder virtual/ has the engine's own tests."""

import json
import subprocess
import sys

import pytest

from sim.virtual_card.machine import BUILT, Panel, install

ROOT = BUILT.parent
XCLBIN = BUILT / "small/virtual/facesieve.xclbin"


@pytest.fixture
def machine(tmp_path):
    """Runs Python on a machine with two virtual cards."""
    environment = install(tmp_path, XCLBIN, cards=2)

    def run(*arguments, status=0):
        done = subprocess.run(
            [sys.executable, *arguments],
            env=environment,
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


def test_make_runs_a_program_on_the_virtual_card():
    program = (
        "import facesieve as fs; g = fs.Gallery(2); g.add([[1., 2]]); print(g.search([1., 1]).stats.engine)"
    )
    command = ["make", "-s", "virtual-card", "BUILD=small", f'RUN=python -c "{program}"']
    assert subprocess.check_output(command, cwd=ROOT, text=True).split()[-1] == "card"


def test_the_demo_runs_on_the_card(machine, tmp_path):
    machine("-m", "facesieve", "demo", "--engine", "card")
    assert Panel(0, tmp_path).counters()["passes"] > 0


def test_devices_lists_xrt_the_cards_and_the_bitstream(machine):
    found = json.loads(machine("-m", "facesieve", "devices", "--format", "json").stdout)
    working = {line["part"]: line["detail"] for line in found if line["status"] == "ok"}
    assert list(working) == ["XRT", "pyxrt", "card 0", "card 1", "bitstream"]
    assert working["XRT"].startswith("2.")
    assert "u280" in working["card 1"]
    assert "3 int8 lanes" in working["bitstream"]


def test_bench_checks_the_card_and_prints_the_model_beside_it(machine, tmp_path):
    command = "-m facesieve bench --engine card --rows 3000 --dim 128 --queries 5 --repeats 1 --format json"
    done = machine(*command.split())
    card, cpu = json.loads(done.stdout)
    assert card["exact"] is cpu["exact"] is True
    assert 0 < card["modelled_ms"] < card["measured_ms"]
    assert "simulated" in done.stderr

    Panel(1, tmp_path).inject("corrupt_results")
    assert "card fault: card 1" in machine(*command.split(), status=1).stderr
