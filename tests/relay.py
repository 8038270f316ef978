"""Tests that cannot run in this process run in a second pytest, and report here one by one.

The second pytest loads this module as a plugin, collects its tests, and runs each that it is asked for.
"""

import inspect
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CONNECTION_VARIABLE = "RELAY_CONNECTION"


def names_of_tests(module):
    """In order. Each stands for all the cases of its function."""
    path = Path(inspect.getfile(module)).relative_to(ROOT)
    return [f"{path}::{name}" for name in vars(module) if name.startswith("test_")]


class Relay:
    """A second pytest for the tests in `target`. `environment(scratch_folder)` gives its variables."""

    def __init__(self, target, environment, python=(sys.executable,)):
        self._folder = tempfile.TemporaryDirectory()  # a short path, since sockets may live in it
        self._log = Path(self._folder.name, "pytest.log")
        self._connection, theirs = Pipe()
        variables = environment(Path(self._folder.name)) | {CONNECTION_VARIABLE: str(theirs.fileno())}
        options = ["-q", "-p", __name__, "-p", "no:cacheprovider", f"--basetemp={self._folder.name}/tmp"]
        with theirs, self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*python, "-m", "pytest", *options, target],
                env=variables,
                cwd=ROOT,
                pass_fds=[theirs.fileno()],
                stdout=log,
                stderr=log,
            )

    def run(self, test):
        """Fail here if `test` fails there."""
        try:
            self._connection.send(test)
            failure = self._connection.recv()
        except (EOFError, OSError):
            failure = f"pytest ended with status {self.process.wait()}:\n{self._log.read_text()}"
        except BaseException:  # a timeout, say. Its answer must not pass for the next test's.
            self.close()
            raise
        if failure:
            pytest.fail(failure, pytrace=False)

    def close(self):
        self.process.kill()
        self.process.wait()
        self._connection.close()
        self._folder.cleanup()


def pytest_configure(config):
    config.pluginmanager.register(_Server())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored


class _Server:
    def __init__(self):
        self._connection = Connection(int(os.environ[CONNECTION_VARIABLE]))
        self._failures = []

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Failed("the tests cannot be collected")
        while True:
            wanted = self._connection.recv()
            items = [item for item in session.items if wanted in (item.nodeid, item.nodeid.partition("[")[0])]
            self._failures = [] if items else [f"there is no test {wanted}"]
            for item in items:
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            self._connection.send("\n".join(self._failures))

    def pytest_runtest_logreport(self, report):
        if not report.passed:
            self._failures.append(
                f"{report.nodeid}\n{report.longreprtext}\n{report.capstdout}{report.capstderr}"
            )
