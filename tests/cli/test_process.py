"""What only a process of its own shows: imports, pipes, signals and terminals."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from facesieve.cli.demo import DATA

COMMAND = [sys.executable, "-m", "facesieve"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_help_loads_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], text=True, **PIPES)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "search" in done.stdout
    assert "click" in loaded
    assert not loaded & {"numpy", "numba", "rich.console"}


def test_a_search_loads_only_what_it_uses():
    code = (
        "import sys; from facesieve.cli import run; run(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", code, "search", DATA, DATA], text=True, **PIPES)
    loaded = set(done.stderr.split())
    assert "facesieve.cli.queries" in loaded
    assert not loaded & {"pydantic", "pandas", "facesieve.cli.serve", "facesieve.engines.card"}


def test_it_says_when_it_compiles_and_only_then(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    line = [*COMMAND, "compare", DATA, DATA]
    cold, warm = (subprocess.run(line, env=environment, text=True, check=True, **PIPES) for _ in range(2))
    assert (cold.stderr.count("Compiling"), warm.stderr) == (1, "")
    assert cold.stdout == warm.stdout


@pytest.mark.parametrize(("ending", "status"), [(None, 1), (signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_closed_pipe_or_a_signal_ends_it_quietly(ending, status):
    line = [*COMMAND, "search", DATA, DATA, "--all"]
    # A test run in the background inherits an ignored SIGINT.
    with subprocess.Popen(
        line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **PIPES
    ) as process:
        process.stdout.readline()
        if ending:
            process.send_signal(ending)
            process.stdout.read()
        process.stdout.close()
        assert [text for text in process.stderr if b"Compiling" not in text] == []
    assert process.returncode == status


def test_a_terminal_gets_a_bar_and_the_results_stay_clean(tmp_path):
    (path := tmp_path / "[red]李.csv").write_text("id,f0,f1\n李,1,2\nb,1,2\n", "utf-8")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii"}
    line = [*COMMAND, "dedupe", path, "--max-distance", "0.1", "--format", "csv"]
    with subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:  # Linux ends a terminal with an error
            while more := terminal.read(4096):
                shown += more
        assert process.stdout.read().decode() == "a,b,distance\n李,b,0.0\n"
    assert b"Reading [red]" in shown
    assert b"100%" in shown
