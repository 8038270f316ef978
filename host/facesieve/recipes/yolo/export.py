"""The folded network as two model folders, float32 and int8, within the operators of AMD's DPU."""

import copy
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from facesieve.errors import FacesieveError
from facesieve.recipes.export import export, quantise
from facesieve.recipes.run import describe
from facesieve.recipes.yolo.anchors import STRIDES
from facesieve.recipes.yolo.network import fold

FOLD_TOLERANCE = 1e-4
FILE = "rep-yolo.onnx"
# Operator: the largest value of each attribute on the DPUCAHX8H, the U280's DPU (PG367 and UG1414).
DPU = {
    "Conv": {"kernel_shape": 16, "strides": 4, "group": 1},
    "MaxPool": {"kernel_shape": 8, "strides": 8},
    "Relu": {},
    "Concat": {},
    "Resize": {},
    "QuantizeLinear": {},
    "DequantizeLinear": {},
}


def beyond_dpu(path: Path) -> list[str]:
    """The operators of an ONNX file that the DPU would leave to the CPU."""

    def fits(node: onnx.NodeProto) -> bool:
        given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type not in DPU or given.get("mode", b"nearest") != b"nearest":
            return False
        return all(np.max(given.get(name, 1)) <= most for name, most in DPU[node.op_type].items())

    return sorted({node.op_type for node in onnx.load(path).graph.node if not fits(node)})


def fold_and_export(network: nn.Module, anchors: np.ndarray, samples: np.ndarray, folder: Path) -> float:
    """Write folder/float32 and folder/int8. Returns the most that folding moved an output on `samples`."""
    network = copy.deepcopy(network).cpu().eval()
    folded, batch = fold(network), torch.from_numpy(samples[:8]).contiguous()
    with torch.no_grad():
        error = max(float((a - b).abs().max()) for a, b in zip(network(batch), folded(batch), strict=True))
    if not error <= FOLD_TOLERANCE:
        raise FacesieveError(f"folding changed an output by {error:.2g}, more than {FOLD_TOLERANCE}")
    exact, small = folder / "float32" / FILE, folder / "int8" / FILE
    cells = {axis: STRIDES[-1] * torch.export.Dim(name) for axis, name in ((2, "rows"), (3, "columns"))}
    export(folded, batch[:1], cells, exact)
    quantise(exact, small, samples)
    for path in (exact, small):
        if unsupported := beyond_dpu(path):
            raise FacesieveError(f"{path} has operators that the DPU lacks: {', '.join(unsupported)}")
        options = {"anchors": anchors.round(2).tolist(), "side": samples.shape[-1]}
        describe(path.parent, detector={"kind": "rep-yolo", "files": [FILE], "options": options})
    return error
