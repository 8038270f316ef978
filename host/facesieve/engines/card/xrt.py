"""A card through pyxrt, XRT's own Python binding, from XRT 2.13 on."""

import ctypes
import errno
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyxrt

from facesieve.engines.card.build import Kernel
from facesieve.engines.card.xclbin import Bitstream

_TO_DEVICE = pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE
_FROM_DEVICE = pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_FROM_DEVICE
_DMA_ERRORS = {errno.EIO, errno.EINTR, errno.ENODEV, errno.ENOMEM, errno.ETIMEDOUT, 512}  # 512: ERESTARTSYS
_errno_location = ctypes.CDLL(None).__errno_location
_errno_location.restype = ctypes.POINTER(ctypes.c_int)


class Memory:
    def __init__(self, device: Any, size: int, group: int) -> None:
        self.bo = pyxrt.bo(device, size, pyxrt.bo.flags.normal, group)
        # XRT's buffer does not keep its device open. If it outlived that, as in a traceback, it would be
        # freed through a dead handle, and opening another card could fail with "id mismatch".
        self._device = device
        # pyxrt's view does not keep the buffer alive. An array made from this object does.
        self.__array_interface__ = np.frombuffer(self.bo.map(), np.uint8).__array_interface__

    def sync(self, to_device: bool, start: int, stop: int) -> None:
        # From 2.16 on, XRT drops the result of the driver's sync. Only errno shows that stale data remains.
        error = _errno_location().contents
        error.value = 0
        self.bo.sync(_TO_DEVICE if to_device else _FROM_DEVICE, stop - start, start)
        if error.value in _DMA_ERRORS:
            raise OSError(error.value, os.strerror(error.value))


class Launch:
    def __init__(self, kernel: Any, memories: Sequence[Memory]) -> None:
        self._run = pyxrt.run(kernel)
        for index, memory in enumerate(memories):
            self._run.set_arg(index, memory.bo)

    def start(self) -> None:
        self._run.start()

    def state(self) -> int:
        return int(self._run.state())  # run.wait() would hold the GIL and ignore Ctrl-C


class Card:
    def __init__(self, index: int) -> None:
        try:
            self._device = pyxrt.device(index)
        except RuntimeError as error:
            raise IndexError(index) from error
        self.shell: str = self._device.get_info(pyxrt.xrt_info_device.name)

    def load(self, bitstream: Bitstream) -> None:
        device, path, kernels = self._device, str(bitstream.path), bitstream.build.kernels
        # Once a hardware context can be exclusive, the older calls are deprecated.
        if hasattr(getattr(pyxrt, "hw_context", None), "access_mode"):
            uuid = device.register_xclbin(pyxrt.xclbin(path))
            context = pyxrt.hw_context(device, uuid, pyxrt.hw_context.access_mode.exclusive)
            self._kernels = {k.name: pyxrt.kernel(context, k.name) for k in kernels}
        else:
            uuid = device.load_xclbin(path)
            exclusive = pyxrt.kernel.cu_access_mode.exclusive
            self._kernels = {k.name: pyxrt.kernel(device, uuid, k.name, exclusive) for k in kernels}

    def allocate(self, kernel: Kernel, argument: int, size: int) -> Memory:
        return Memory(self._device, size, self._kernels[kernel.name].group_id(argument))

    def prepare(self, kernel: Kernel, memories: Sequence[Memory]) -> Launch:
        return Launch(self._kernels[kernel.name], memories)
