"""The PyTorch training loop that the networks share."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from facesieve.errors import FacesieveError
from facesieve.recipes.run import Run, whole

CHECKPOINT_SECONDS = 30.0
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass
class Batches(Dataset):
    """A batch for each step. It depends on the seed and the step alone, so any process can make it."""

    draw: Callable[[int, np.random.Generator], Any]
    seed: int
    workers: int = 0  # processes that draw ahead

    def __getitem__(self, step: int) -> Any:
        return self.draw(step, np.random.default_rng([self.seed, step]))

    def at(self, steps: range) -> Iterable[Any]:
        """Each step's batch, with its arrays as tensors."""
        return DataLoader(self, batch_size=None, sampler=steps, num_workers=self.workers)


def fit(
    run: Run,
    stage: str,
    model: nn.Module,
    optimizer: Callable[[Any], torch.optim.Optimizer],
    rates: np.ndarray,
    batches: Batches,
    loss: Callable[[int, Any], Tensor],
) -> None:
    """Take a step for each learning rate in `rates`, going on from the stage's checkpoint if it has one.

    All state must be in `model`, so that a resumed run ends with the weights of an unbroken one.
    """
    model.to(DEVICE, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    stepper = optimizer(model.parameters())
    checkpoint = run.work / f"{stage}.pt"
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, DEVICE, weights_only=True)
        model.load_state_dict(state["model"])
        stepper.load_state_dict(state["optimizer"])
        done = state["done"]
    saved = time.monotonic()
    with run.progress(stage) as advance:
        for step, batch in enumerate(batches.at(range(done, len(rates))), done):
            stepper.param_groups[0]["lr"] = float(rates[step])
            stepper.zero_grad()
            value = loss(step, batch)
            value.backward()
            stepper.step()
            if step + 1 == len(rates) or time.monotonic() - saved >= CHECKPOINT_SECONDS:
                if not value.isfinite():  # checked only here, since it makes the host wait for a GPU
                    raise FacesieveError(f"{stage} diverged before step {step + 1}")
                state = {"model": model.state_dict(), "optimizer": stepper.state_dict(), "done": step + 1}
                with whole(checkpoint) as part:
                    torch.save(state, part)
                saved = time.monotonic()
            advance((step + 1) / len(rates))


def rise_hold_fall(peak: float, steps: int) -> np.ndarray:
    """Learning rates that rise over the first 3% of the steps, and fall to nearly 0 over the last 60%."""
    done = np.arange(1, steps + 1) / steps
    rising = np.minimum(1, done / 0.03)
    falling = np.minimum(1, (1.005 - done) / 0.6)
    return peak * rising * falling


def on_device(values: Tensor | np.ndarray) -> Tensor:
    return torch.as_tensor(values).to(DEVICE, non_blocking=True)


def forward(network: nn.Module, pictures: Tensor) -> Any:
    """A training pass, in bfloat16 where the hardware has it: elsewhere it is emulated, and slower."""
    if DEVICE.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=native):
        return network(pictures.contiguous(memory_format=torch.channels_last))
