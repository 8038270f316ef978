"""Has a card erased if this process dies without doing so itself. HBM outlives the program."""

import os
import subprocess
import sys
import weakref
from contextlib import suppress
from pathlib import Path

# A shell waits on a pipe. A line dismisses it, and a bare end of file means that this process is gone. It
# leaves this process's family and ignores SIGTERM, so that it outlasts whatever stops the others.
_WAIT = "trap '' TERM; exec 3<&0; { read -r line <&3 || exec \"$@\"; } &"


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
    listening, pipe = os.pipe()
    weakref.finalize(holder, _dismiss, pipe, os.getpid())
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


def _dismiss(pipe: int, owner: int) -> None:
    with suppress(BrokenPipeError), open(pipe, "wb", buffering=0) as guard:
        if os.getpid() == owner:  # and not a forked child
            guard.write(b"\n")
