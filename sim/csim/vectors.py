"""The files that hls/testbench.h reads: `python -m sim.csim.vectors BUILD FOLDER [BOARD]`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from facesieve.engines.card.build import TILE_ROWS, Build, Shape
from facesieve.golden.kernel import Kernels
from sim.csim.capture import first_pass
from sim.csim.simulator import ROOT, build_named


def write_vectors(build: Build, job: np.ndarray, banks: Sequence[np.ndarray], folder: Path) -> None:
    """Write one pass's inputs, cut to what it may read, and what each kernel must make of them."""
    kernels = Kernels(build.to_json())
    parsed = kernels.read_job(job)
    lane_bytes = Shape.holding(build, parsed.codes.shape[1]).tile_bytes * len(parsed.live) // TILE_ROWS
    settings, units = kernels.streams(job, banks)
    sums = np.array(kernels.checksums(job, banks)[1:], np.uint64)
    files: dict[str, np.ndarray] = {
        "job": job.view(np.uint32)[: 1 + int(job.view(np.uint32)[0])],
        "settings": settings,
        "unit_job": kernels.feed(job),
        "results": kernels.run(job, banks),
        **{f"bank{n}": bank[:lane_bytes] for n, bank in enumerate(banks)},
        **{f"keys{n}": beats for n, beats in enumerate(units)},
        **{
            f"lane_sums{n}": own
            for n, own in enumerate(np.split(sums, np.cumsum(build.lanes[:-1], dtype=int)))
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in files.items():
        values.tofile(folder / f"{name}.bin")


def main(name: str, folder: str, board: str | None = None) -> None:
    """Real features: two tiles a lane, the last not full, with every seventh row masked out."""
    build = build_named(name, board)
    features = np.load(ROOT / "host/facesieve/data/orl_mbf512.npy")
    count = 12 * build.lane_count - 1
    job, banks = first_pass(build, features[:count], features[::-10], np.arange(count) % 7 > 0)
    write_vectors(build, job, banks, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
