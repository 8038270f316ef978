import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from facesieve import cli
from facesieve.cli.demo import DATA


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds orl.npy, its labels, and its rows 1 and 25 in q.npy."""
    monkeypatch.chdir(tmp_path)
    Path("orl.npy").symlink_to(DATA)
    Path("orl.csv").symlink_to(DATA.with_suffix(".csv"))
    np.save("q.npy", np.load(DATA)[[1, 25]])

    def call(line, status=0):
        found = cli.run(shlex.split(line))
        call.out, call.err = capsys.readouterr()
        assert found == status, call.err
        return json.loads(call.out) if line.endswith("--format json") else call.out

    return call
