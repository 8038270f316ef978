"""Plants each fault in a copy of the tree: `python -m sim.mutants [PART OF A FILE OR NAME]`."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sim.mutants import Mutant, load
from sim.rtl import SOURCES
from sim.scratch import copy_tree, make


def _tests_pass(tree: Path, mutant: Mutant) -> bool:
    """Only a failed test or a touched guard page is a catch. Source that does not compile is an error."""
    sources = [tree / "hls" / "rtl" / source.name for source in SOURCES]
    subprocess.run(["iverilog", "-g2012", "-tnull", *sources], check=True)
    if mutant.make and (built := make(tree, *mutant.make)).returncode:
        raise RuntimeError(f"'{mutant.name}' does not build:\n{built.stdout}")
    command = [sys.executable, "-m", "pytest", "-xq", *mutant.tests]
    environment = os.environ | {"PYTHONPATH": str(tree / "host")}
    run = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)
    if run.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, -signal.SIGSEGV):
        raise RuntimeError(f"the tests for '{mutant.name}' did not run:\n{run.stdout}{run.stderr}")
    return run.returncode == pytest.ExitCode.OK


def main(text: str = "") -> int:
    mutants = [mutant for mutant in load() if text in mutant.file or text in mutant.name]
    if not mutants:
        sys.exit(f"no mutant's file or name contains {text!r}")
    with TemporaryDirectory() as folder:
        tree = copy_tree(Path(folder))
        for mutant in {(*mutant.make, *mutant.tests): mutant for mutant in mutants}.values():
            if not _tests_pass(tree, mutant):
                sys.exit(f"pytest {' '.join(mutant.tests)} fails with no fault planted")

        caught = 0
        for mutant in mutants:
            file = tree / mutant.file
            source = file.read_text(encoding="utf-8")
            file.write_text(mutant.plant(source), encoding="utf-8")
            survived = _tests_pass(tree, mutant)
            file.write_text(source, encoding="utf-8")
            caught += not survived
            print(f"{'SURVIVED' if survived else 'caught':9}{mutant.file:42}{mutant.name}", flush=True)
    print(f"{caught} of {len(mutants)} caught")
    return 0 if caught == len(mutants) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
