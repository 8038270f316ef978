"""The package installs from wheels, and `facesieve search` then runs away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.xdist_group("install")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def away(tmp_path_factory):
    """A folder with a copy of the sources, and an environment that has none of the developers' extras."""
    folder = tmp_path_factory.mktemp("install")
    shutil.copytree(ROOT / "host", folder / "source/host", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder / "source")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_search_runs_once_installed(away, origin):
    source, pip = away / "source", [sys.executable, "-m", "pip", "--python", away / "venv/bin/python"]
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", away, source)
        (package,) = away.glob("facesieve-*-py3-none-any.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run("git", *author, *step, cwd=source)
        package = f"git+{source.as_uri()}"
    run(*pip, "uninstall", "--yes", "facesieve")
    run(*pip, "install", "--no-compile", package)
    (data,) = away.glob("venv/lib/*/site-packages/facesieve/data/orl_mbf512.npy")
    assert data.with_name("CREDIT.md").is_file()

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    line = [away / "venv/bin/facesieve", "search", data, data, "-k", "1", "--format", "csv"]
    rows = run(*line, cwd=away, env=environment).splitlines()
    assert rows[:2] == ["query,rank,id,subject,distance", "s1/1.pgm,1,s1/1.pgm,s1,0.0"]
    assert len(rows) == 401

    np.save(away / "a.npy", np.ones(3))
    (away / "a.jpg").touch()
    for extra, words in {
        "serve": "serve gallery",
        "photos": "compare a.jpg a.jpg",
        "plot": "evaluate a.npy --plot a.png",
        "recipes": "recipe lbp . -o model",
    }.items():
        done = subprocess.run(
            [line[0], *words.split()], cwd=away, env=environment, capture_output=True, text=True
        )
        assert (done.stderr.count("\n"), f"pip install '.[{extra}]'" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("python", ["3.10", "3.14"])
@pytest.mark.parametrize(
    "platform", ["x86_64-manylinux_2_28", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"]
)
def test_the_core_and_serve_need_no_compiler(platform, python):
    target = ["--python-platform", platform, "--python-version", python, "--python", sys.executable]
    compile = [sys.executable, "-m", "uv", "pip", "compile", "--only-binary", ":all:", *target]
    pinned = run(*compile, ROOT / "pyproject.toml", "--extra", "serve")
    assert "numba==" in pinned
    assert ("uvloop==" in pinned) == ("windows" not in platform)


def test_files_work_without_the_modules_that_windows_lacks(tmp_path):
    program = """
import os, sys
sys.modules.update(fcntl=None, resource=None)
del os.O_TMPFILE, os.posix_fadvise
from facesieve.cli import run

print(run("search a.npy a.npy --format csv".split()), run("add staff a.npy".split()))
"""
    np.save(tmp_path / "a.npy", np.ones(3))
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[1:] == ["0,1,0,,0.0", "0 1"], done.stderr
    assert "needs Linux or macOS" in done.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["a.npy"]


def test_make_tries_again_after_it_fails_to_make_the_environment(tmp_path):
    without_ensurepip = tmp_path / "python3"
    without_ensurepip.write_text('#!/bin/sh\nmkdir -p "$3/bin" && touch "$3/bin/python"\nexit 1\n')
    without_ensurepip.chmod(0o755)
    venv = tmp_path / "venv"
    command = ["make", f"PYTHON={without_ensurepip}", f"VENV={venv}", venv / "bin/python"]
    statuses = [subprocess.run(command, cwd=ROOT, capture_output=True).returncode for _ in range(2)]
    assert statuses == [2, 2]
