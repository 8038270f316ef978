"""Has a card erased if this process dies without doing so itself. HBM outlives the program."""

import os
import subprocess
import sys
import weakref
from contextlib import suppress
from io import FileIO
from pathlib import Path

# A shell waits on a pipe. A line dismisses it, and a bare end of file means that this process is gone. It
# leaves this process's family and ignores SIGTERM, so that it outlasts whatever stops the others.
_WAIT = "trap '' TERM; exec 3<&0; { read -r line <&3 || exec \"$@\"; } &"

_guards: "weakref.WeakKeyDictionary[FileIO, weakref.finalize]" = weakref.WeakKeyDictionary()


def post_guard(holder: object, xclbin: Path, index: int, driver: str) -> None:
    """Guard card `index` until `holder` is dropped or Python exits."""
    erase = [
        sys.executable,
        "-m",
        "facesieve.engines.card.erase",
        f"--driver={driver}",
        str(xclbin),
        str(index),
    ]
    listening, speaking = os.pipe()
    pipe = FileIO(speaking, "w")
    _guards[pipe] = weakref.finalize(holder, _dismiss, pipe)
    try:
        shell = subprocess.run(
            ["/bin/sh", "-c", _WAIT, "facesieve-guard", *erase],
            stdin=listening,
            stdout=subprocess.DEVNULL,
            # It must import what this process did, pyxrt included, and nothing from the working folder.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            cwd="/",
            start_new_session=True,
        )
    finally:
        os.close(listening)
    if shell.returncode:
        raise OSError("the process that would erase it after a crash did not start")


def _dismiss(pipe: FileIO) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(b"\n")


def _forget_guards() -> None:
    """In a forked child, which must neither dismiss its parent's guards nor keep their pipes open."""
    for pipe, dismissal in _guards.items():
        dismissal.detach()
        pipe.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_guards)
