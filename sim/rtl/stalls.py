"""How often the sorter holds up the lanes, counted by its own RTL under Verilator."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from facesieve.engines.card.build import Build
from facesieve.engines.card.model import round_clocks
from facesieve.golden import sorter as golden
from sim.rtl import ROOT, SOURCES
from sim.rtl.jobs import pack


class Scan(NamedTuple):
    clocks: int  # from the first key to the last
    stalls: int  # those on which the lanes stood still

    @property
    def stalled(self) -> float:
        return self.stalls / self.clocks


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
    """Only the keys' order matters to the sorter, and random rows come in random order."""
    return np.random.default_rng(rows).integers(golden.KEY_MIN, golden.KEY_MAX, (queries, rows), np.int32)


def play(build: Build, keys: NDArray[np.int32], padded_dim: int) -> Scan:
    """Scan `keys`, of shape (queries, rows), and check the result against the golden model."""
    job = pack(keys, build.lanes, build.queries)
    arguments = (len(build.lanes), build.queries, len(keys), round_clocks(build, padded_dim, len(keys)))
    output = subprocess.run(
        [compile_player(build), *map(str, arguments)],
        input=b"".join(words.tobytes() for words in (job.settings, *job.units)),
        stdout=subprocess.PIPE,
        check=True,
    )
    stream = np.frombuffer(output.stdout, np.uint64)
    np.testing.assert_array_equal(stream[:-1], golden.run(job.settings, job.units, build.depth))
    stalls, clocks = divmod(int(stream[-1]), 2**32)
    return Scan(clocks, stalls)
