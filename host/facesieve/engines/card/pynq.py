"""The driver for PYNQ 3.0.1, the last version that finds Alveo cards."""

import asyncio
import threading
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import pynq

from facesieve.engines.card.build import Kernel
from facesieve.engines.card.protocol import State
from facesieve.engines.card.xclbin import Bitstream

_lock = threading.Lock()  # PYNQ's list of running commands is not safe from two threads


class PynqMemory:
    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer
        self.__array_interface__ = buffer.__array_interface__

    def sync(self, to_device: bool, start: int, stop: int) -> None:
        part = self.buffer[start:stop]
        if to_device:
            part.sync_to_device()
        else:
            part.sync_from_device()


class PynqLaunch:
    def __init__(self, ip: Any, memories: Sequence[PynqMemory]) -> None:
        self._ip = ip
        # Only the addresses, so that a buffer can be freed while its launch is still about.
        self._arguments = [SimpleNamespace(device_address=m.buffer.device_address) for m in memories]

    def start(self) -> None:
        with _lock:
            self._handle = self._ip.start_ert(*self._arguments)

    def state(self) -> State:
        # The handle's own wait() has no timeout, and hides a failed command.
        if not self._handle.done:
            with _lock:
                self._ip.device._handle_events()
        if not self._handle.done:
            return State.RUNNING
        return State.FAILED if self._handle._future.exception() else State.COMPLETED


def _devices() -> list[Any]:
    with _lock:
        try:
            asyncio.get_event_loop()
        except RuntimeError:  # PYNQ needs one to open a card, and only the main thread is given one
            asyncio.set_event_loop(asyncio.new_event_loop())
        return pynq.Device.devices


class PynqDriver:
    """Card `index`. Until `load`, it can only allocate, and only if the card has this bitstream already."""

    def __init__(self, index: int, bitstream: Bitstream) -> None:
        self.name = f"card {index}"
        self.build = bitstream.build
        self.timeout = bitstream.timeout
        self._bitstream = bitstream
        self._device = _devices()[index]

    @staticmethod
    def shell(index: int) -> str | None:
        """The shell of a card, or None if there is no such card."""
        devices = _devices()
        return devices[index].name if index < len(devices) else None

    def load(self) -> None:
        """Program the card, and take its kernels exclusively."""
        self._overlay = pynq.Overlay(str(self._bitstream.path), device=self._device)
        weakref.finalize(self, self._device.free_bitstream).atexit = False
        for kernel in self.build.kernels:  # before PYNQ opens them, which it would do as shared
            self._device.open_context(self._overlay.ip_dict[f"{kernel.name}_1"], shared=False)

    def allocate(self, bank: int, size: int) -> PynqMemory:
        # PYNQ has its own table of memories only after a load, and allocates by the index alone.
        memory = {"idx": self._bitstream.banks[bank], "streaming": False, "size": 0, "base_address": 0}
        return PynqMemory(pynq.allocate(size, "u1", target=self._device.get_memory(memory)))

    def prepare(self, kernel: Kernel, memories: Sequence[PynqMemory]) -> PynqLaunch:
        return PynqLaunch(getattr(self._overlay, f"{kernel.name}_1"), memories)
