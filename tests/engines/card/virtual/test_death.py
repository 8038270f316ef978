"""However a process ends, the guard erases its rows, and the next process can use the card.

The guard shares a process's standard error, so reading that to its end waits for the guard too.
"""

import os
import select
import signal
import subprocess
import sys

import pytest

import facesieve as fs
from facesieve.engines.card.erase import erase
from tests.engines.card.virtual.helpers import (
    FULL_XCLBIN,
    SEARCH,
    Twins,
    change,
)
from tests.engines.card.virtual.relay import XCLBIN

SECRET = bytes(range(1, 129))
KERNELS = 5  # of a pass, in the full builds
FILL = f"""
buffers = [device.allocate(bank, 4096) for bank in range(device.build.result_bank + 1)]
for buffer in buffers:
    buffer.host[1024:1152] = list({SECRET})
    buffer.to_device(0, 4096)
"""
DIE_AFTER = """
for launch in device.bind(buffers[-2], buffers[:-2], buffers[-1]).launches[:{starts}]:
    launch.start()
os.kill(os.getpid(), signal.SIGKILL)
"""


def banks_with_rows(panel):
    return [bank for bank in range(5) if SECRET in panel.hbm(bank)[: 1 << 20].tobytes()]


def kill_after(starts, python, xclbin, guarded=False):
    """Returns what the guard said."""
    program = python(FILL + DIE_AFTER.format(starts=starts), xclbin, guarded)
    said = program.communicate(timeout=60)[1]
    assert program.returncode == -signal.SIGKILL, said
    return said


@pytest.mark.parametrize("starts", range(1, KERNELS + 1))
def test_the_card_works_after_a_kill_between_any_two_starts(starts, python, open_card, panel):
    kill_after(starts, python, FULL_XCLBIN)
    with open_card(xclbin=FULL_XCLBIN) as engine:
        assert Twins(engine, 300).check().engine == "card"


def test_a_card_that_is_not_programmed_again_answers_with_the_dead_job(python, panel, driver):
    """This is what the forced load is for. XRT reads that setting once, so it takes a new process."""
    kill_after(3, python, XCLBIN)
    unforced = os.environ | {"Runtime.force_program_xclbin": "false"}
    assert "card fault: card 0 returned results" in python(SEARCH, env=unforced).communicate()[1]


@pytest.mark.parametrize(("fault", "starts"), [("failed_reset", 2), ("hang", 4)])
def test_a_card_that_refuses_loads_is_still_erased(fault, starts, python, open_card, small_banks, panel):
    panel.inject(fault)
    assert "not erased" not in kill_after(starts, python, small_banks, guarded=True)
    assert banks_with_rows(panel) == []
    with pytest.raises(fs.EngineError, match=r"A kernel has hung on it.*reset"):
        open_card()


def test_a_pass_that_lacks_only_its_writer_needs_no_reset(python, open_card, panel):
    panel.inject("failed_reset")
    kill_after(3, python, XCLBIN)
    with open_card() as engine:
        assert Twins(engine, 300).check().engine == "card"


def test_a_process_that_ends_by_itself_erases_its_rows_with_no_help(python, small_banks, panel, driver):
    erase(small_banks, 0, driver)  # what earlier tests left
    with python(SEARCH + "print(flush=True); input()", small_banks) as program:
        program.stdout.readline()
        assert all(panel.hbm(lane)[: 1 << 20].any() for lane in range(3))
        assert change(panel, lambda: program.communicate("\n", timeout=60))["allocations"] == 0
    assert not any(panel.hbm(lane)[: 1 << 20].any() for lane in range(3))


LEAVING_CHILD = """
if not os.fork():
    import atexit
    atexit._run_exitfuncs()  # a child that leaves must not dismiss the guard
    os._exit(0)
os.wait()
print(flush=True)
input()
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_the_guard_outlasts_a_signal_to_the_whole_group(ending, python, small_banks, panel):
    with python(FILL + LEAVING_CHILD, small_banks, start_new_session=True) as program:
        program.stdout.readline()
        assert banks_with_rows(panel) == list(range(5))
        os.killpg(program.pid, ending)
        program.communicate(timeout=60)
    assert banks_with_rows(panel) == []


STAYING_CHILD = """
run = device.bind(buffers[-2], buffers[:-2], buffers[-1])  # XRT maps the node for its commands
if os.fork():
    os.kill(os.getpid(), signal.SIGKILL)
os.close(2)
input()
print("alive", flush=True)
os._exit(0)
"""


def test_a_child_that_outlives_its_parent_does_not_hold_off_the_guard(python, small_banks, panel):
    with python(FILL + STAYING_CHILD, small_banks) as program:
        assert select.select([program.stderr], [], [], 30)[0], "the guard is still waiting"
        assert program.stderr.read() == ""
        assert banks_with_rows(panel) == []
        assert program.communicate("\n")[0] == "alive\n"


def test_the_guard_finds_a_driver_that_only_sys_path_has(small_banks, driver):
    code = (
        "import os, sys; from facesieve.engines.card.drivers import open_cards\n"
        "del os.environ['PYTHONPATH']\n"
        "cards = open_cards(sys.argv[1], [0], sys.argv[2]); os._exit(0)"
    )
    done = subprocess.run([sys.executable, "-c", code, small_banks, driver], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_card_that_another_process_has_taken_is_not_erased(engine, driver):
    twins = Twins(engine)
    twins.check()
    command = [
        sys.executable,
        "-m",
        "facesieve.engines.card.erase",
        f"--driver={driver}",
        "--wait=0",
        XCLBIN,
        "0",
    ]
    assert "Another process holds it" in subprocess.run(command, capture_output=True, text=True).stderr
    twins.check()


def test_a_card_that_cannot_be_erased_is_reported(python, small_banks, panel):
    panel.inject("failed_dma")
    said = python("os._exit(0)", small_banks).communicate()[1]
    assert "card 0 is not erased, so features may remain in its HBM: card 0: a transfer failed" in said
