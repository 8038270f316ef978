"""What a driver provides. xrt.py and pynq.py drive real cards, and sim/csim has drivers that simulate one.

A driver is thin. It raises whatever its library raises, and it lets go of memory, or of the card, when the
last reference goes. device.py adds clear errors and safety, once for all of them.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, Protocol

from facesieve.engines.card.build import Build, Kernel

DRIVER_ERRORS = (RuntimeError, MemoryError, OSError, LookupError, ValueError)  # what XRT and PYNQ raise


class State(Enum):
    RUNNING = auto()  # or waiting for its turn
    COMPLETED = auto()
    FAILED = auto()


class Memory(Protocol):
    """Bytes in one HBM bank, and their twin on the host, which `np.asarray` gives and keeps alive."""

    __array_interface__: dict[str, Any]

    def sync(self, to_device: bool, start: int, stop: int) -> None:
        """Copy a range of bytes to the card, or from it."""


class Launch(Protocol):
    """One kernel, with its arguments set. It does not keep their memory alive, and it never blocks."""

    def start(self) -> None:
        """Queue a run behind the kernel's earlier ones."""

    def state(self) -> State:
        """Of the run that was started last."""


class Driver(Protocol):
    """One card, with a bitstream loaded."""

    name: str
    build: Build
    timeout: float  # seconds to allow a pass, unless the user says otherwise

    def allocate(self, bank: int, size: int) -> Memory:
        """The host's side starts as zeros. The card's may not be read until it has been written."""

    def prepare(self, kernel: Kernel, memories: Sequence[Any]) -> Launch:
        """`memories` has one of this driver's own for each of the kernel's ports."""
