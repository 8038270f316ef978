"""The driver for pyxrt, XRT's own Python binding, from XRT 2.13 on."""

import ctypes
import errno
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyxrt

from facesieve.engines.card.build import Kernel
from facesieve.engines.card.protocol import State
from facesieve.engines.card.xclbin import Bitstream

_TO_DEVICE = pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE
_FROM_DEVICE = pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_FROM_DEVICE

# A command's states, from ert.h: new, queued, running, submitted and completed. The rest are failures.
_STATES = dict.fromkeys((1, 2, 3, 7), State.RUNNING) | {4: State.COMPLETED}

_DMA_ERRORS = {errno.EIO, errno.EINTR, errno.ENODEV, errno.ENOMEM, errno.ETIMEDOUT, 512}  # 512: ERESTARTSYS
_errno_location = ctypes.CDLL(None).__errno_location
_errno_location.restype = ctypes.POINTER(ctypes.c_int)


class XrtMemory:
    def __init__(self, device: Any, size: int, group: int) -> None:
        self.bo = pyxrt.bo(device, size, pyxrt.bo.flags.normal, group)
        # XRT's buffer does not keep its device open. If it outlived that, as in a traceback, it would be
        # freed through a dead handle, and opening another card could fail with "id mismatch".
        self._device = device
        host = np.frombuffer(self.bo.map(), np.uint8)
        host[:] = 0  # it comes from malloc, so it may hold old features, which would go to HBM as padding
        # pyxrt's view does not keep the buffer alive. An array made from this object does.
        self.__array_interface__ = host.__array_interface__

    def sync(self, to_device: bool, start: int, stop: int) -> None:
        # From 2.16 on, XRT drops the result of the driver's sync. Only errno shows that stale data remains.
        error = _errno_location().contents
        error.value = 0
        self.bo.sync(_TO_DEVICE if to_device else _FROM_DEVICE, stop - start, start)
        if error.value in _DMA_ERRORS:
            raise OSError(error.value, os.strerror(error.value))


class XrtLaunch:
    def __init__(self, kernel: Any, memories: Sequence[XrtMemory]) -> None:
        self._run = pyxrt.run(kernel)
        for index, memory in enumerate(memories):
            self._run.set_arg(index, memory.bo)

    def start(self) -> None:
        self._run.start()

    def state(self) -> State:
        # run.wait() would hold the GIL and ignore Ctrl-C.
        return _STATES.get(int(self._run.state()), State.FAILED)


class XrtDriver:
    """Card `index`. Until `load`, it can only allocate, and only if the card has this bitstream already."""

    def __init__(self, index: int, bitstream: Bitstream) -> None:
        self.name = f"card {index}"
        self.build = bitstream.build
        self.timeout = bitstream.timeout
        self._path = str(bitstream.path)
        self._device = pyxrt.device(index)
        self._groups = dict(bitstream.banks)

    @staticmethod
    def shell(index: int) -> str | None:
        """The shell of a card, or None if there is no such card."""
        try:
            device = pyxrt.device(index)
        except RuntimeError:
            return None
        return str(device.get_info(pyxrt.xrt_info_device.name))

    def load(self) -> None:
        """Program the card, and take its kernels exclusively."""
        self._kernels = self._open_kernels([kernel.name for kernel in self.build.kernels])
        for kernel in self.build.kernels:
            for argument, port in enumerate(kernel.ports):  # newer XRT adds the context to a bank's index
                self._groups[port.bank] = self._kernels[kernel.name].group_id(argument)

    def _open_kernels(self, names: list[str]) -> dict[str, Any]:
        # Once a hardware context can be exclusive, the older calls are deprecated.
        if hasattr(getattr(pyxrt, "hw_context", None), "access_mode"):
            uuid = self._device.register_xclbin(pyxrt.xclbin(self._path))
            context = pyxrt.hw_context(self._device, uuid, pyxrt.hw_context.access_mode.exclusive)
            return {name: pyxrt.kernel(context, name) for name in names}
        uuid = self._device.load_xclbin(self._path)
        exclusive = pyxrt.kernel.cu_access_mode.exclusive
        return {name: pyxrt.kernel(self._device, uuid, name, exclusive) for name in names}

    def allocate(self, bank: int, size: int) -> XrtMemory:
        return XrtMemory(self._device, size, self._groups[bank])

    def prepare(self, kernel: Kernel, memories: Sequence[XrtMemory]) -> XrtLaunch:
        return XrtLaunch(self._kernels[kernel.name], memories)
