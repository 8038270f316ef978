"""Runs a folder's tests on a machine with two virtual cards, and reports each one here, as itself.

XRT finds the cards through LD_PRELOAD, and PYNQ needs a Python of its own, so they cannot run in this
process. A second pytest, on that machine, collects the same folder, and runs each test that it is asked for.
"""

import os
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

from sim.virtual_card.machine import BUILT, install

XCLBIN = BUILT / "small/virtual/facesieve.xclbin"
PYTHONS = {"xrt": sys.executable, "pynq": BUILT / "pynq/bin/python"}
CONNECTION_VARIABLE = "RELAY_CONNECTION"


class Machine:
    """The second pytest, for one driver."""

    def __init__(self, driver):
        self._folder = tempfile.TemporaryDirectory(prefix="virtual-card-")
        self._log = Path(self._folder.name, "pytest.log")
        self._connection, theirs = Pipe()
        environment = install(Path(self._folder.name), XCLBIN, cards=2)
        environment[CONNECTION_VARIABLE] = str(theirs.fileno())
        options = ["-q", "-p", "no:cacheprovider", f"--basetemp={self._folder.name}/tmp"]
        command = [PYTHONS[driver], "-m", "pytest", *options, Path(__file__).parent]
        with theirs, self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=environment, cwd=BUILT.parent, pass_fds=[theirs.fileno()], stdout=log, stderr=log
            )

    def run(self, test):
        """What went wrong, or nothing."""
        try:
            self._connection.send(test)
            return self._connection.recv()
        except (EOFError, OSError):
            return f"pytest ended with status {self.process.wait()}:\n{self._log.read_text()}"
        except BaseException:  # a timeout, say. Its answer must not pass for the next test's.
            self.close()
            raise

    def close(self):
        self.process.kill()
        self.process.wait()
        self._connection.close()
        self._folder.cleanup()


class RelayedTest(pytest.Item):
    """Stands here for a test that runs there."""

    def __init__(self, *, test, machines, **arguments):
        super().__init__(**arguments)
        self._test = test.nodeid
        self._driver = test.callspec.params["driver"]
        self._machines = machines

    def runtest(self):
        machine = self._machines.get(self._driver)
        if not machine or machine.process.poll() is not None:
            machine = self._machines[self._driver] = Machine(self._driver)
            self.config.add_cleanup(machine.close)
        if failure := machine.run(self._test):
            pytest.fail(failure, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


class Server:
    """The plugin with which the second pytest takes requests."""

    def __init__(self):
        self._connection = Connection(int(os.environ[CONNECTION_VARIABLE]))
        self._failures = []

    def pytest_runtestloop(self, session):
        tests = {item.nodeid: item for item in session.items}
        if session.testsfailed:
            raise session.Failed("the tests cannot be collected")
        while True:
            self._failures.clear()
            session.config.hook.pytest_runtest_protocol(item=tests[self._connection.recv()], nextitem=None)
            self._connection.send("\n".join(self._failures))

    def pytest_runtest_logreport(self, report):
        if not report.passed:
            self._failures.append(f"{report.longreprtext}\n{report.capstdout}{report.capstderr}")
