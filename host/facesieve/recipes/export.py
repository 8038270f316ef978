"""From a PyTorch network to ONNX files, in float32 and in int8."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from facesieve.recipes.run import whole

INPUT = "pictures"


def export(network: nn.Module, example: Tensor, dynamic: dict[int, Any], path: Path) -> None:
    """Write one self-contained ONNX file. `dynamic` maps the input's free axes to a `torch.export.Dim`."""
    network = network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # or it lists what torchvision would add
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own internals
        program = torch.onnx.export(
            network,
            (example.cpu().contiguous(),),
            input_names=[INPUT],
            dynamic_shapes=[dynamic],
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    path.parent.mkdir(exist_ok=True)
    with whole(path) as part:
        program.save(part, external_data=False)


def quantise(source: Path, target: Path, samples: np.ndarray, per_channel: bool = False) -> None:
    """Write `source` with int8 weights and activations. The inputs `samples` set the activations' ranges."""
    target.parent.mkdir(exist_ok=True)
    with whole(target) as part:
        quantization.quant_pre_process(source, part, skip_symbolic_shape=True)
        # Scaled by channel, many weights are near ±127, and x86 without VNNI overflows on sums of those.
        scaling = {"per_channel": per_channel, "reduce_range": per_channel}
        quantization.quantize_static(part, part, _Samples(samples), **scaling)


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, samples: np.ndarray) -> None:
        self._feeds = ({INPUT: np.ascontiguousarray(each[None])} for each in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)
