"""The engine's `Device` on a loaded card: clear errors, whole passes, and safety after a hang."""

import ctypes
import os
import signal
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from facesieve.engines.card import protocol
from facesieve.engines.card.runtime import COMPLETED, NEW, QUEUED, RUNNING, SUBMITTED, Card, Launch, Memory
from facesieve.engines.card.xclbin import Bitstream
from facesieve.errors import EngineError

RESET = "End this process, then reset the card with `xbutil reset` or `xrt-smi reset`"
RUNTIME_ERRORS = (RuntimeError, MemoryError, OSError, LookupError, ValueError)  # what XRT and PYNQ raise

# Seconds to allow a pass. A card scans all its HBM in 20 ms; the simulators take far longer.
TIMEOUTS = {"hw": 10.0, "virtual": 600.0, "hw_emu": 7200.0}


def _keep_for_ever(thing: object) -> None:
    """Keep its destructor from running, even when the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


# Runs that were started and not seen to end. XRT has no way to cancel one, and newer versions abort the
# process if one is destroyed. The card may also still be using its memory.
_unfinished: set["Run"] = set()
_keep_for_ever(_unfinished)
_devices: weakref.WeakSet["Device"] = weakref.WeakSet()
_parents_cards: list[Card] = []  # in a forked child
_keep_for_ever(_parents_cards)


def _disown_devices() -> None:
    for device in _devices:
        device.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_devices)


def hung_cards() -> set[str]:
    """The cards with a run that outlasted its device. Those runs that have ended since are let go."""
    for run in list(_unfinished):
        if run.device.closed:
            with suppress(EngineError):
                run.done()
    return {run.device.name for run in list(_unfinished) if run.device.closed}


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C. If only some kernels were started, they would wait for the others for ever."""
    if threading.current_thread() is not threading.main_thread() or not signal.getsignal(signal.SIGINT):
        yield
        return
    received = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)


class Buffer:
    def __init__(self, device: "Device", memory: Memory) -> None:
        self._device = device
        self.memory: Any = memory
        self.host = np.asarray(memory)

    def to_device(self, start: int, stop: int) -> None:
        self._sync(True, start, stop)

    def from_device(self, start: int, stop: int) -> None:
        self._sync(False, start, stop)

    def _sync(self, to_device: bool, start: int, stop: int) -> None:
        try:
            if start < stop and not self._device.inherited:
                self.memory.sync(to_device, int(start), int(stop))
        except RUNTIME_ERRORS as error:
            error.__traceback__ = None  # its frames hold the buffer, which may fill a bank
            raise EngineError(f"{self._device.name}: a transfer failed ({error}). {RESET}") from None

    def free(self) -> None:
        self.memory, self.host = None, np.empty(0, np.uint8)


class Run:
    def __init__(self, device: "Device", launches: list[Launch], buffers: list[Buffer]) -> None:
        self.device = device
        self.launches = launches
        self._buffers = buffers
        self.running: list[Launch] = []
        self._held: list[object] = []  # what the card may still touch
        self._failed = False

    def start(self) -> None:
        self.device.check()
        self._held = [self.device.card, *(buffer.memory for buffer in self._buffers)]
        with _uninterrupted():
            _unfinished.add(self)
            try:
                for launch in self.launches:
                    launch.start()
                    self.running.append(launch)
            except RUNTIME_ERRORS as error:
                raise EngineError(f"{self.device.name}: a kernel did not start ({error}). {RESET}") from None

    def done(self) -> bool:
        # The writer is last, and ends last, so a poll usually asks only about that.
        while self.running:
            state = self.running[-1].state()
            if state in (NEW, QUEUED, RUNNING, SUBMITTED):
                return False
            self._failed |= state != COMPLETED
            self.running.pop()
        self._held = []
        _unfinished.discard(self)
        if self._failed:
            self._failed = False
            raise EngineError(f"{self.device.name}: XRT reports that a kernel failed. See `dmesg`. {RESET}")
        return True


class Device:
    """One engine's use of a card. Several in a process may share the card."""

    def __init__(self, name: str, card: Card, bitstream: Bitstream) -> None:
        self.name = name
        self.build = bitstream.build
        self.timeout = TIMEOUTS[bitstream.target]
        self.card: Any = card
        self.inherited = card in _parents_cards
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
        self._arguments = {
            port.bank: (kernel, n) for kernel in self.build.kernels for n, port in enumerate(kernel.ports)
        }
        _devices.add(self)

    @property
    def closed(self) -> bool:
        return self.card is None

    def check(self) -> None:
        if self.inherited:
            raise EngineError(f"{self.name} was opened before a fork, so only the parent process can use it")
        if self.closed:
            raise EngineError(f"{self.name} is closed")

    def disown(self) -> None:
        """In a forked child, whose handles and mappings are its parent's: never touch or free them."""
        self.inherited = True
        _parents_cards.append(self.card)
        for run in self._runs:
            _keep_for_ever(run.launches)
            run.running = []
        for buffer in self._buffers:
            _keep_for_ever(buffer.memory)
            buffer.host = np.zeros(len(buffer.host), np.uint8)

    def allocate(self, bank: int, size: int) -> Buffer:
        self.check()
        try:
            buffer = Buffer(self, self.card.allocate(*self._arguments[bank], int(size)))
        except RUNTIME_ERRORS as error:
            raise EngineError(
                f"{self.name}: HBM bank {bank} has no room for {size:,} bytes ({error}). "
                "Close other galleries on this card, or add a card"
            ) from None
        self._buffers.add(buffer)
        return buffer

    def bind(self, job: protocol.Buffer, banks: Sequence[protocol.Buffer], results: protocol.Buffer) -> Run:
        self.check()
        buffers: list[Any] = [*banks, job, results]  # in the order of their banks
        try:
            launches = [
                self.card.prepare(kernel, [buffers[port.bank].memory for port in kernel.ports])
                for kernel in self.build.kernels
            ]
        except RUNTIME_ERRORS as error:
            raise EngineError(f"{self.name}: cannot set the kernels' arguments ({error})") from None
        run = Run(self, launches, buffers)
        self._runs.add(run)
        return run

    def close(self) -> None:
        self.card = None
        hung_cards()
        for run in self._runs:
            run.launches = []
        for buffer in self._buffers:
            buffer.free()
