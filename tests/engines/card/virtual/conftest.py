"""Every test in this folder runs through real pyxrt and through real PYNQ, on virtual cards. See relay.py."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import facesieve as fs
from facesieve.engines.card.xclbin import Bitstream
from sim.virtual_card.machine import Panel
from tests.engines.card.virtual.helpers import repackage
from tests.engines.card.virtual.relay import PYTHONS, XCLBIN, RelayedTest
from tests.relay import CONNECTION_VARIABLE

ON_THE_MACHINE = CONNECTION_VARIABLE in os.environ


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    machines = {}
    for n, item in enumerate(items):
        if item.path.parent == Path(__file__).parent and not ON_THE_MACHINE:
            items[n] = RelayedTest.from_parent(item.parent, name=item.name, test=item, machines=machines)


@pytest.fixture(params=PYTHONS)
def driver(request):
    return request.param


@pytest.fixture
def open_card(driver):
    return partial(fs.CardEngine, xclbin=XCLBIN, devices=[0], driver=driver)


@pytest.fixture(autouse=True)
def panel(open_card):
    """The first card's. Afterwards both cards are reset, and must open."""
    yield Panel(0)
    for card in (0, 1):
        Panel(card).reset()
    deadline = time.monotonic() + 20
    while True:  # a pass that was held now ends
        try:
            return open_card(devices=[0, 1]).close()
        except fs.EngineError:
            assert time.monotonic() < deadline, "the test left a card unusable"
            time.sleep(0.01)


@pytest.fixture
def engine(open_card):
    with open_card() as engine:
        yield engine


@pytest.fixture
def small_banks(tmp_path):
    """A bitstream whose banks are quick to erase. No shell may parse its name."""
    return repackage(tmp_path / "a $(b); 'c.xclbin", replace(Bitstream.read(XCLBIN).build, bank_mib=1))


@pytest.fixture
def python(driver):
    """Starts another process on this machine, in which `device` is the first card. Its streams are pipes."""

    def start(code, xclbin=XCLBIN, guarded=True, **options):
        opening = (
            "import os, signal\n"
            "from facesieve.engines.card.device import Device\n"
            "from facesieve.engines.card.drivers import open_cards\n"
            f"device = Device(*open_cards({str(xclbin)!r}, [0], {driver!r}, {guarded}))\n"
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-c", opening + code], text=True, **pipes, **options)

    return start
