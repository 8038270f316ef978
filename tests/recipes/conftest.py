import json

import pytest

from facesieve.cli import run


@pytest.fixture(autouse=True)
def one_thread():
    """The other test workers have the other cores, and PyTorch's threads would spin waiting for them."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture
def command(capsys):
    """Runs a command that must succeed. `table=True` gives its rows."""

    def call(*arguments, table=False):
        status = run([*map(str, arguments), *(["--format", "json"] if table else [])])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out) if table else None

    return call


@pytest.fixture
def refusal(capsys):
    """Runs `facesieve recipe` on bad input, and gives its last line."""

    def call(*arguments):
        assert run(["recipe", *map(str, arguments)]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    return call
