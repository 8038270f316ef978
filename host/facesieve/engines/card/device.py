"""An engine's use of a card, through any driver: clear errors, whole passes, and safety after a hang."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from facesieve.engines.card.protocol import DRIVER_ERRORS, Driver, Launch, Memory, State
from facesieve.engines.card.signals import uninterrupted
from facesieve.errors import EngineError

RESET = "End this process, then reset the card with `xbutil reset` or `xrt-smi reset`"


def _keep_for_ever(thing: object) -> None:
    """Keep its destructor from running, even when the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


# Runs that were started and not seen to end. XRT has no way to cancel one, and newer versions abort the
# process if one is destroyed. The card may also still be using its memory.
_unfinished: set["Run"] = set()
_keep_for_ever(_unfinished)
_devices: weakref.WeakSet["Device"] = weakref.WeakSet()
_parents_drivers: list[Driver] = []  # in a forked child
_keep_for_ever(_parents_drivers)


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


class Buffer:
    """Memory in one HBM bank, and its twin `host`. Ranges are in bytes."""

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
        except DRIVER_ERRORS as error:
            error.__traceback__ = None  # its frames hold the buffer, which may fill a bank
            raise EngineError(f"{self._device.name}: a transfer failed ({error}). {RESET}") from None

    def free(self) -> None:
        """The memory goes once no view of `host` is left."""
        self.memory = None
        self.host = np.empty(0, np.uint8)


class Run:
    """Every HLS kernel, with its arguments set. It can start again once it is done."""

    def __init__(self, device: "Device", launches: list[Launch], buffers: list[Buffer]) -> None:
        self.device = device
        self.launches = launches
        self.running: list[Launch] = []
        self._buffers = buffers
        self._held: list[object] = []  # what the card may still touch
        self._failed = False

    def start(self) -> None:
        """Queue one pass behind any that is running, and return at once."""
        self.device.check()
        self._held = [self.device.driver, *(buffer.memory for buffer in self._buffers)]
        with uninterrupted():  # if only some kernels were started, they would wait for the others for ever
            _unfinished.add(self)
            try:
                for launch in self.launches:
                    launch.start()
                    self.running.append(launch)
            except DRIVER_ERRORS as error:
                raise EngineError(f"{self.device.name}: a kernel did not start ({error}). {RESET}") from None

    def done(self) -> bool:
        """Whether no kernel is still at work, which is so before the first start. It never blocks."""
        # The writer is last, and ends last, so a poll usually asks only about that.
        while self.running:
            state = self.running[-1].state()
            if state is State.RUNNING:
                return False
            self._failed |= state is State.FAILED
            self.running.pop()
        self._held = []
        _unfinished.discard(self)
        if self._failed:
            self._failed = False
            raise EngineError(f"{self.device.name}: XRT reports that a kernel failed. See `dmesg`. {RESET}")
        return True


class Device:
    """One engine's buffers and runs on a card. Engines in one process may share the card's driver."""

    def __init__(self, driver: Driver) -> None:
        self.name = driver.name
        self.build = driver.build
        self.timeout = driver.timeout
        self.driver: Any = driver
        self.inherited = driver in _parents_drivers
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
        _devices.add(self)

    @property
    def closed(self) -> bool:
        return self.driver is None

    def check(self) -> None:
        if self.inherited:
            raise EngineError(f"{self.name} was opened before a fork, so only the parent process can use it")
        if self.closed:
            raise EngineError(f"{self.name} is closed")

    def disown(self) -> None:
        """In a forked child, whose handles and mappings are its parent's: never touch or free them."""
        self.inherited = True
        _parents_drivers.append(self.driver)
        for run in self._runs:
            _keep_for_ever(run.launches)
            run.running = []
        for buffer in self._buffers:
            _keep_for_ever(buffer.memory)
            buffer.host = np.zeros(len(buffer.host), np.uint8)

    def allocate(self, bank: int, size: int) -> Buffer:
        self.check()
        try:
            buffer = Buffer(self, self.driver.allocate(bank, int(size)))
        except DRIVER_ERRORS as error:
            raise EngineError(
                f"{self.name}: HBM bank {bank} has no room for {size:,} bytes ({error}). "
                "Close other galleries on this card, or add a card"
            ) from None
        self._buffers.add(buffer)
        return buffer

    def bind(self, job: Buffer, banks: Sequence[Buffer], results: Buffer) -> Run:
        """Set the kernels' arguments. `banks` has a buffer for each lane."""
        self.check()
        buffers = [*banks, job, results]  # in the order of their banks
        try:
            launches = [
                self.driver.prepare(kernel, [buffers[port.bank].memory for port in kernel.ports])
                for kernel in self.build.kernels
            ]
        except DRIVER_ERRORS as error:
            raise EngineError(f"{self.name}: cannot set the kernels' arguments ({error})") from None
        run = Run(self, launches, buffers)
        self._runs.add(run)
        return run

    def close(self) -> None:
        """Let go of the card, even if a run has hung."""
        self.driver = None
        hung_cards()
        for run in self._runs:
            run.launches = []
        for buffer in self._buffers:
            buffer.free()
