"""The host's own time to drive a card through XRT or PYNQ: all of a search but its waits for the card.

make virtual-card BUILD=u280-int8 RUN="python -m tests.bench.xrt"
"""

import argparse
import os
import subprocess
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

import facesieve as fs
from facesieve.engines.card.device import Run
from facesieve.engines.card.xclbin import Bitstream
from sim.csim.simulator import ROOT
from sim.virtual_card.xclbin import package, sections
from tests.bench.data import as_type, draw

MODEL = "arcface512"


class Waits:
    """Stands in for `Run.done`. It waits out a pass, and counts that time, but for the poll that succeeds."""

    def __init__(self):
        self.seconds, poll = 0.0, Run.done

        def done(run):
            began = last_poll = perf_counter()
            while not poll(run):
                sleep(2e-5)
                last_poll = perf_counter()
            self.seconds += last_poll - began
            return True

        Run.done = done

    def without(self, action):
        """The seconds that `action` takes apart from its waits."""
        waited, began = self.seconds, perf_counter()
        action()
        return perf_counter() - began - (self.seconds - waited)


def replaying(bitstream):
    """A virtual card's xclbin like this one, whose passes take no time once they have been seen."""
    folder = ROOT / "build" / bitstream.build.name
    library, xclbin = folder / "replay.so", folder / "replay.xclbin"
    headers = [f"-I{path}" for path in ("sim/csim/include", "sim/csim/native", "sim/csim", "hls", folder)]
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", f'-DLIBRARY="{folder}/libcard.so"', *headers]
    subprocess.run(
        ["g++", *flags, Path(__file__).with_name("replay.cpp"), "-o", library], cwd=ROOT, check=True
    )
    xclbin.write_bytes(package(sections(bitstream.build, library.read_bytes()), bitstream.platform))
    return xclbin


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=70_000, help="a pass costs the host the same for any")
    parser.add_argument("--searches", type=int, default=21)
    parser.add_argument("--driver", default="xrt")
    options = parser.parse_args()

    waits = Waits()
    bitstream = Bitstream.read(os.environ["FACESIEVE_XCLBIN"])
    xclbin = replaying(bitstream) if bitstream.target == "virtual" else bitstream.path
    with fs.CardEngine(xclbin, [0], options.driver) as engine:
        gallery = fs.Gallery(512, "int8", engine=engine)
        gallery.add(as_type(draw(options.rows, 512, MODEL), "int8"))
        queries = draw(engine.build.queries * options.searches, 512, MODEL, seed=1)
        passes = gallery.search(queries).stats.passes  # compiles, and fills the card
        searches = np.split(queries, options.searches)
        lone = np.median([waits.without(lambda few=few: gallery.search(few)) for few in searches * 20])
        batch = np.median([waits.without(lambda: gallery.search(queries)) for _ in range(20)])
    print(f"a search of one pass: {1e3 * lone:.3f} ms")
    print(f"each further pass, in a search of {passes}: {1e3 * (batch - lone) / (passes - 1):.3f} ms")


if __name__ == "__main__":
    main()
