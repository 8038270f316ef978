"""The PyTorch training loop and ONNX export that the two networks share."""

import logging
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from facesieve.errors import FacesieveError
from facesieve.recipes.run import Run, whole

CHECKPOINT_SECONDS = 30.0
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit(
    run: Run,
    stage: str,
    model: nn.Module,
    optimizer: Callable[[Any], torch.optim.Optimizer],
    rates: np.ndarray,
    loss: Callable[[int, np.random.Generator], Tensor],
    seed: int,
) -> None:
    """Take a step for each learning rate in `rates`, going on from the stage's checkpoint if it has one.

    A step draws only from the generator that `loss` is given, and all other state is in `model`, so a
    resumed run ends with the weights of an unbroken one.
    """
    model.to(DEVICE, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    stepper, path, done = optimizer(model.parameters()), run.work / f"{stage}.pt", 0
    if path.exists():
        state = torch.load(path, DEVICE, weights_only=True)
        model.load_state_dict(state["model"])
        stepper.load_state_dict(state["optimizer"])
        done = state["done"]
    saved = time.monotonic()
    with run.progress(stage) as advance:
        for step in range(done, len(rates)):
            stepper.param_groups[0]["lr"] = float(rates[step])
            stepper.zero_grad()
            value = loss(step, np.random.default_rng([seed, step, *stage.encode()]))
            if not value.isfinite():
                raise FacesieveError(f"{stage} diverged at step {step}")
            value.backward()
            stepper.step()
            if step + 1 == len(rates) or time.monotonic() - saved >= CHECKPOINT_SECONDS:
                with whole(path) as part:
                    state = {"model": model.state_dict(), "optimizer": stepper.state_dict(), "done": step + 1}
                    torch.save(state, part)
                saved = time.monotonic()
            advance((step + 1) / len(rates))


def forward(network: nn.Module, pictures: Tensor) -> Any:
    """A training pass, in bfloat16 where the hardware has it: elsewhere it is emulated, and slower."""
    if DEVICE.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=native):
        return network(pictures.to(DEVICE, memory_format=torch.channels_last))


def export(network: nn.Module, example: Tensor, dynamic: dict[int, Any], path: Path) -> None:
    """Write one self-contained ONNX file. `dynamic` maps the input's free axes to a `torch.export.Dim`."""
    network = network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # or it lists what torchvision would add
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own internals
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["pictures"],
            dynamic_shapes=[dynamic],
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    with whole(path) as part:
        program.save(part, external_data=False)
