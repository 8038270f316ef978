"""Runs a folder's tests on a machine with two virtual cards, and reports each one here, as itself.

XRT finds the cards through LD_PRELOAD, and PYNQ needs a Python of its own, so they cannot run here.
"""

import sys
from functools import partial

import pytest

from sim.virtual_card.machine import BUILT, install
from tests.relay import Relay

XCLBIN = BUILT / "small/virtual/facesieve.xclbin"
PYTHONS = {"xrt": sys.executable, "pynq": BUILT / "pynq/bin/python"}


class RelayedTest(pytest.Item):
    """Stands here for a test that runs there. `machines` has the second pytest of each driver."""

    def __init__(self, *, test, machines, **arguments):
        super().__init__(**arguments)
        self._test = test.nodeid
        self._driver = test.callspec.params["driver"]
        self._machines = machines

    def runtest(self):
        machine = self._machines.get(self._driver)
        if not machine or machine.process.poll() is not None:
            machine = Relay(
                self.path.parent, partial(install, xclbin=XCLBIN, cards=2), [PYTHONS[self._driver]]
            )
            self._machines[self._driver] = machine
            self.config.add_cleanup(machine.close)
        machine.run(self._test)

    def reportinfo(self):
        return self.path, 0, self.name
