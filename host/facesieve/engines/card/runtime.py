"""The little that differs between pyxrt and PYNQ. device.py builds a `Device` on it, once for both.

These raise whatever their library raises, and let go of the card when the last reference goes.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from facesieve.engines.card.build import Kernel
from facesieve.engines.card.xclbin import Bitstream

# A command's state, as in XRT's ert.h. All that are not listed here are failures too.
NEW, QUEUED, RUNNING, COMPLETED, FAILED, SUBMITTED = 1, 2, 3, 4, 5, 7


class Memory(Protocol):
    """A buffer object. `np.asarray` gives its host side, and keeps it alive."""

    __array_interface__: dict[str, Any]

    def sync(self, to_device: bool, start: int, stop: int) -> None: ...


class Launch(Protocol):
    """One kernel, with its arguments set. Neither method blocks."""

    def start(self) -> None: ...

    def state(self) -> int: ...


class Card(Protocol):
    """Made from a card's index, which is an IndexError if there is no such card."""

    shell: str

    def load(self, bitstream: Bitstream) -> None:
        """Program the card and take its kernels exclusively.

        They are joined by streams, so starts from two processes must never interleave.
        """

    def allocate(self, kernel: Kernel, argument: int, size: int) -> Memory:
        """Memory in the bank to which that argument is wired."""

    def prepare(self, kernel: Kernel, memories: Sequence[Any]) -> Launch: ...
