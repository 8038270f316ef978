"""What the card engine asks of a driver. Every failure is an `EngineError`."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from facesieve.engines.card.build import Build


class Buffer(Protocol):
    """Memory in one HBM bank, and its twin on the host. Ranges are in bytes."""

    host: NDArray[np.uint8]  # writable; no view of it may be used after `free`

    def to_device(self, start: int, stop: int) -> None: ...

    def from_device(self, start: int, stop: int) -> None: ...

    def free(self) -> None: ...


class Run(Protocol):
    """Every HLS kernel, with its arguments set. It can start again once it is done."""

    def start(self) -> None:
        """Queue one pass behind any that is running, and return at once."""

    def done(self) -> bool:
        """Whether no kernel is still at work, which is so before the first start. It never blocks."""


class Device(Protocol):
    """One card, with a bitstream loaded."""

    name: str
    build: Build
    timeout: float  # seconds to allow a pass, unless the user says otherwise

    def allocate(self, bank: int, size: int) -> Buffer: ...

    def bind(self, job: Buffer, banks: Sequence[Buffer], results: Buffer) -> Run:
        """Set the kernels' arguments. `banks` has a buffer for each lane."""

    def close(self) -> None:
        """Let go of the card, even if a run has hung."""
