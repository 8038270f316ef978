"""Run a command on a machine with virtual cards. `make virtual-card` builds all that it needs."""

import argparse
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from sim.virtual_card.machine import FAULTS, Panel, install

parser = argparse.ArgumentParser(prog="python -m sim.virtual_card", description=__doc__)
parser.add_argument("--cards", type=int, default=1)
parser.add_argument("--fault", choices=FAULTS, default="none", help="what is wrong with the first card")
parser.add_argument("xclbin", type=Path)
parser.add_argument("command", nargs=argparse.REMAINDER)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="virtual-card-") as root:
    environment = install(Path(root), arguments.xclbin, arguments.cards)
    if arguments.cards:
        Panel(0, Path(root)).inject(arguments.fault)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command to handle
    status = subprocess.call(arguments.command, env=environment)
sys.exit(status if status >= 0 else 128 - status)
