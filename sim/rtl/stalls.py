"""How often the sorter holds up the lanes, counted by its own RTL under Verilator."""

import math
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from facesieve.engines.card.build import Build
from facesieve.engines.card.model import Pace
from facesieve.golden import sorter as golden
from sim.rtl import ROOT, SOURCES
from sim.rtl.jobs import pack


class Scan(NamedTuple):
    clocks: int  # from the first key to the last
    refusals: int  # those on which the sorter refused keys
    lost: int  # the clocks that those added, since the lanes' FIFOs could not hide them all


def compile_player(build: Build) -> Path:
    """Verilate the sorter with player.cpp. Builds that share a sorter share the result."""
    parameters = build.sorter_parameters
    folder = ROOT / "build" / "player" / "-".join(map(str, parameters.values()))
    folder.mkdir(parents=True, exist_ok=True)
    command: list[str | Path] = [
        "verilator",
        "--cc",
        "--exe",
        "--build",
        "--top-module",
        "sorter",
        "--Mdir",
        folder,
    ]
    command += ["-CFLAGS", "-std=c++17", "-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0 VM_PARALLEL_BUILDS=0"]
    command += [f"-G{name}={value}" for name, value in parameters.items()]
    subprocess.run(
        [*command, *SOURCES, Path(__file__).with_name("player.cpp")], check=True, stdout=subprocess.DEVNULL
    )
    return folder / "Vsorter"


def random_keys(queries: int, rows: int) -> NDArray[np.int32]:
    """Normal keys in random order, with about the spread that unit rows give them."""
    return np.random.default_rng(rows).normal(0, 1000, (queries, rows)).astype(np.int32)


def play(pace: Pace, keys: NDArray[np.integer]) -> Scan:
    """Scan `keys`, of shape (queries, rows), and check the result against the golden model."""
    build = pace.shape.build
    job = pack(keys, build.lanes, build.queries)
    arguments = (len(build.lanes), build.queries, pace.key_clocks, pace.read_clocks, pace.queued_rows)
    output = subprocess.run(
        [compile_player(build), *map(str, arguments)],
        input=b"".join(words.tobytes() for words in (job.settings, *job.units)),
        stdout=subprocess.PIPE,
        check=True,
    )
    stream = np.frombuffer(output.stdout, np.uint64)
    np.testing.assert_array_equal(stream[:-1], golden.run(job.settings, job.units, build.depth))
    refusals, clocks = divmod(int(stream[-1]), 2**32)
    rounds = math.ceil(keys.shape[1] / build.lane_count)
    return Scan(clocks, refusals, round(clocks - rounds * max(pace.read_clocks, pace.key_clocks)))
