"""A card through PYNQ 3.0.1, the last version that drives Alveo cards."""

import asyncio
import threading
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import pynq

from facesieve.engines.card.build import Kernel
from facesieve.engines.card.runtime import COMPLETED, FAILED, QUEUED
from facesieve.engines.card.xclbin import Bitstream

_lock = threading.Lock()  # PYNQ's list of running commands is not safe from two threads


class Memory:
    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer
        self.__array_interface__ = buffer.__array_interface__

    def sync(self, to_device: bool, start: int, stop: int) -> None:
        part = self.buffer[start:stop]
        if to_device:
            part.sync_to_device()
        else:
            part.sync_from_device()


class Launch:
    def __init__(self, ip: Any, memories: Sequence[Memory]) -> None:
        self._ip = ip
        # Only the addresses, so that a buffer can be freed while its launch is still about.
        self._arguments = [SimpleNamespace(device_address=m.buffer.device_address) for m in memories]

    def start(self) -> None:
        with _lock:
            self._handle = self._ip.start_ert(*self._arguments)

    def state(self) -> int:
        # The handle's own wait() has no timeout, and hides a failed command.
        if not self._handle.done:
            with _lock:
                self._ip.device._handle_events()
        if not self._handle.done:
            return QUEUED
        return FAILED if self._handle._future.exception() else COMPLETED


def _devices() -> list[Any]:
    with _lock:
        try:
            asyncio.get_event_loop()
        except RuntimeError:  # PYNQ needs one to open a card, and only the main thread is given one
            asyncio.set_event_loop(asyncio.new_event_loop())
        return pynq.Device.devices


class Card:
    def __init__(self, index: int) -> None:
        self._device = _devices()[index]
        self.shell: str = self._device.name

    def load(self, bitstream: Bitstream) -> None:
        self._overlay = pynq.Overlay(str(bitstream.path), device=self._device)
        weakref.finalize(self, self._device.free_bitstream).atexit = False
        for kernel in bitstream.build.kernels:  # before PYNQ opens them, which it would do as shared
            self._device.open_context(self._overlay.ip_dict[f"{kernel.name}_1"], shared=False)

    def _ip(self, kernel: Kernel) -> Any:
        return getattr(self._overlay, f"{kernel.name}_1")

    def allocate(self, kernel: Kernel, argument: int, size: int) -> Memory:
        bank = self._ip(kernel).args[kernel.ports[argument].name].mem
        return Memory(pynq.allocate(size, "u1", target=self._device.get_memory_by_name(bank)))

    def prepare(self, kernel: Kernel, memories: Sequence[Memory]) -> Launch:
        return Launch(self._ip(kernel), memories)
