"""An ONNX file, ready to run."""

import platform
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from facesieve.errors import EngineError, InputError

CPU = "CPUExecutionProvider"
_LAYERS = ("Conv", "ConvInteger", "QLinearConv", "MatMul", "Gemm")

# Importing facesieve turns telemetry off. This limits it in a program that imported ONNX Runtime earlier.
onnxruntime.disable_telemetry_events()


def providers_named(names: Sequence[str]) -> list[str]:
    """ONNX Runtime's own names for providers such as "cuda"."""
    known = {
        each.lower().removesuffix("executionprovider"): each for each in onnxruntime.get_available_providers()
    }
    try:
        return [known[name.lower().removesuffix("executionprovider")] for name in names] or [CPU]
    except KeyError as error:
        raise InputError(f"this ONNX Runtime has no provider {error}, only {', '.join(known)}") from None


class Network:
    """Call it with a float32 array for a list of outputs. `shape` is the input's, with None for any length.

    Each call stays on its caller's thread: these networks are too small to split well between cores.
    """

    def __init__(self, path: Path, providers: Sequence[str] = (CPU,), any_size: bool = False) -> None:
        self.path = path
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for each size of picture ever seen
        options.log_severity_level = 4  # errors are raised
        try:
            model = _parsed(path)
            if any_size:
                _free_size(model.graph)
            if list(providers) == [CPU] and platform.machine() in ("x86_64", "AMD64"):
                _expand_prelu(model.graph)
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, list(providers))
            (only,) = self._session.get_inputs()
        except Exception as error:  # protobuf's and ONNX Runtime's errors share no narrower base
            raise _unusable(path, error) from None
        if missing := set(providers) - set(self._session.get_providers()):
            raise EngineError(f"ONNX Runtime could not start {', '.join(missing)}: check its libraries")
        self._input = only.name
        self.shape = [each if isinstance(each, int) else None for each in only.shape]

    def __call__(self, values: np.ndarray, outputs: list[str] | None = None) -> list[np.ndarray]:
        try:
            return self._session.run(outputs, {self._input: np.ascontiguousarray(values, np.float32)})
        except Exception as error:
            raise EngineError(f"{self.path} failed: {error}") from None


def first_steps(path: Path) -> tuple[list[int | None], bool]:
    """The shape of a network's input, and whether it scales that input before its first layer."""
    try:
        graph = _parsed(path).graph
        (only,) = graph.input
    except Exception as error:
        raise _unusable(path, error) from None
    shape = [each.dim_value or None for each in only.type.tensor_type.shape.dim]
    steps = {node.op_type for node in takewhile(lambda node: node.op_type not in _LAYERS, graph.node)}
    return shape, bool(steps & {"Mul", "Div"})


def _parsed(path: Path) -> onnx.ModelProto:
    model = onnx.load_model_from_string(path.read_bytes())
    if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
        raise ValueError("its weights are in other files")
    # Exports from MXNet, such as SFace, list their weights as inputs. ONNX Runtime then takes them for
    # variables and folds none, which nearly doubles the time. Before version 4 the format required that.
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return model


def _unusable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: not a usable ONNX network with one input: {error}")


def _free_size(graph: onnx.GraphProto) -> None:
    """Let a fully convolutional network that was exported at one size take any."""
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    for axis in (2, 3):
        graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"


def _expand_prelu(graph: onnx.GraphProto) -> None:
    """Rewrite PRelu(x) as a·x + (1 − a)·Relu(x), with the products as 1 × 1 depthwise convolutions.

    On x86, ONNX Runtime convolves in a blocked layout that its PRelu lacks, and would convert the whole
    tensor out and back around each one. That is most of the time that an ArcFace-style network takes.
    """
    weights = {each.name: each for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT}
    convolved = {node.output[0] for node in graph.node if node.op_type in ("Conv", "BatchNormalization")}
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "PRelu" or node.input[0] not in convolved or node.input[1] not in weights:
            continue
        slope = numpy_helper.to_array(weights[node.input[1]])
        if slope.size < 2 or slope.shape[-3:] != (slope.size, 1, 1):
            continue
        x, y = node.input[0], node.output[0]
        steps = [helper.make_node("Relu", [x], [f"{y}/relu"])]
        for source, factor, name in ((x, slope, f"{y}/a"), (f"{y}/relu", 1 - slope, f"{y}/b")):
            graph.initializer.append(numpy_helper.from_array(factor.reshape(-1, 1, 1, 1), f"{name}/w"))
            steps.append(helper.make_node("Conv", [source, f"{name}/w"], [name], group=slope.size))
        node.CopyFrom(helper.make_node("Add", [f"{y}/a", f"{y}/b"], [y]))
        for step in reversed(steps):
            graph.node.insert(place, step)
