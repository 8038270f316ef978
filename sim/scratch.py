"""A copy of the tree that can be changed and built without harm to the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from sim.rtl import ROOT


def copy_tree(folder: Path) -> Path:
    tree = folder / "tree"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "build", "dist", "__pycache__"))
    return tree


def make(tree: Path, *arguments: str, path: str | None = None) -> subprocess.CompletedProcess[str]:
    """Run Make there with this Python, which it is told is up to date. `path` replaces PATH."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    environment["PATH"] = path or os.environ["PATH"]
    installed = [f"--old-file={sys.prefix}/{name}" for name in ("bin/python", "core.ok", "dev.ok", "sim.ok")]
    command = ["make", f"VENV={sys.prefix}", *installed, *arguments]
    return subprocess.run(
        command, cwd=tree, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
