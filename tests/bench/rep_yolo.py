"""REP-YOLO's parameters, and its time on one core for a picture of the paper's size.

Weights do not change the time, so these are untrained. Folding is timed in PyTorch, and int8 in ONNX Runtime.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from facesieve.cli.output import emit
from facesieve.photos.network import Network
from facesieve.recipes.yolo.export import FILE, fold_and_export
from facesieve.recipes.yolo.network import SIZES, RepYolo, fold, parameters
from tests.bench.timing import race

COLUMNS = "size parameters folded branched_ms folded_ms fold_gain float32_ms int8_ms int8_gain".split()  # noqa: SIM905


def measure(size):
    torch.manual_seed(0)
    network, picture = RepYolo(SIZES[size]).eval(), torch.rand(1, 3, 608, 608)
    folded = fold(network)
    with torch.no_grad():
        plain, _, branched, gain = race(partial(folded, picture), {"": partial(network, picture)})
    with tempfile.TemporaryDirectory() as folder:
        fold_and_export(network, np.ones((9, 2)), picture[..., :128, :128].numpy(), Path(folder))
        exact, small = (partial(Network(Path(folder, k, FILE)), picture.numpy()) for k in ("float32", "int8"))
    int8, _, float32, int8_gain = race(small, {"": exact})
    times = 1000 * branched, 1000 * plain, gain, 1000 * float32, 1000 * int8, int8_gain
    return size, parameters(network), parameters(folded), *(round(each, 2) for each in times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    sizes = parser.parse_args().sizes
    torch.set_num_threads(1)
    emit(COLUMNS, map(measure, sizes), "table")
