"""Cards without XRT, for the card engine: one on the real HLS source and RTL, one on the golden model."""

import ctypes
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from facesieve.engines.card.build import Build
from facesieve.engines.card.protocol import Buffer
from facesieve.errors import EngineError
from facesieve.golden.kernel import Kernels

ROOT = Path(__file__).resolve().parents[2]
BUILDS = sorted(path.parent.name for path in ROOT.glob("bitstreams/*/build.toml"))
POISON = 0xA5  # what device memory holds until it is written


def build_named(name: str) -> Build:
    return Build.from_toml(ROOT / "bitstreams" / name / "build.toml")


def aligned(size: int) -> np.ndarray:
    """Zeroed bytes that start on a word of HBM."""
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size]


class MemoryBuffer:
    """Two separate copies, so that a forgotten transfer shows as it would on a card."""

    def __init__(self, owner: "MemoryDevice", bank: int, size: int) -> None:
        self._owner, self.bank = owner, bank
        self.host, self.device = aligned(size), aligned(size)
        self.device[:] = POISON

    def to_device(self, start: int, stop: int) -> None:
        self._copy("to_device", self.host, self.device, start, stop)

    def from_device(self, start: int, stop: int) -> None:
        self._copy("from_device", self.device, self.host, start, stop)

    def free(self) -> None:
        self._owner.buffers.remove(self)

    def _copy(self, event: str, source: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
        if not 0 <= start < stop <= len(source) or self not in self._owner.buffers:
            raise EngineError(f"bytes {start} to {stop} are not in a buffer")
        target[start:stop] = source[start:stop]
        self._owner.events.append((event, self.bank, stop - start))


class MemoryRun:
    def __init__(self, owner: "MemoryDevice", buffers: Sequence[Buffer]) -> None:
        self._owner = owner
        self._job, self._results, *self._banks = (b.device for b in buffers if isinstance(b, MemoryBuffer))
        self._future: Future[None] | None = None

    def start(self) -> None:
        if not self.done():
            raise EngineError("a run was started twice")
        self._owner.events.append(("start", 0, 0))
        self._future = self._owner.queue.submit(self._execute)

    def done(self) -> bool:
        if self._future and self._future.done():
            finished, self._future = self._future, None
            finished.result()
        return self._future is None

    def _execute(self) -> None:
        began = time.perf_counter()
        self._owner.execute(self._job, self._banks, self._results)
        self._owner.kernel_seconds += time.perf_counter() - began


class MemoryDevice:
    """A `Device` whose HBM is host memory. Passes run in order, on a thread of their own."""

    timeout = 300.0

    def __init__(self, build: Build) -> None:
        self.name, self.build = f"the simulated {build.name}", build
        self.buffers: list[MemoryBuffer] = []
        self.events: list[tuple[str, int, int]] = []  # (what, bank, bytes)
        self.kernel_seconds = 0.0
        self.queue = ThreadPoolExecutor(1)

    def allocate(self, bank: int, size: int) -> MemoryBuffer:
        if size + sum(len(b.host) for b in self.buffers if b.bank == bank) > self.build.bank_mib << 20:
            raise EngineError(f"HBM[{bank}] of {self.name} is full")
        self.buffers.append(MemoryBuffer(self, bank, size))
        self.events.append(("allocate", bank, size))
        return self.buffers[-1]

    def bind(self, job: Buffer, banks: Sequence[Buffer], results: Buffer) -> MemoryRun:
        return MemoryRun(self, [job, results, *banks])

    def close(self) -> None:
        self.queue.shutdown()

    def execute(self, job: np.ndarray, banks: Sequence[np.ndarray], results: np.ndarray) -> None:
        raise NotImplementedError


class GoldenDevice(MemoryDevice):
    """Runs the golden model, so it takes any build and needs no compiler."""

    def execute(self, job: np.ndarray, banks: Sequence[np.ndarray], results: np.ndarray) -> None:
        results.view(np.uint64)[:] = Kernels(self.build.to_json()).run(job, banks)


@cache
def _library(name: str) -> ctypes.CDLL:
    path = ROOT / "build" / name / "libcard.so"
    if not path.exists():
        raise EngineError(f"{path} is missing: run `make csim`")
    library = ctypes.CDLL(str(path))
    library.card_open.restype = ctypes.c_void_p
    library.card_build.restype = library.card_pass.restype = library.card_trace.restype = ctypes.c_char_p
    return library


def _pointers(arrays: Sequence[np.ndarray]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


class SimulatedDevice(MemoryDevice):
    """Runs the HLS source and the Verilated sorter, as `make csim` compiled them."""

    def __init__(self, name: str) -> None:
        self._library = _library(name)
        super().__init__(Build.from_json(self._library.card_build()))
        self._card = ctypes.c_void_p(self._library.card_open())

    def close(self) -> None:
        super().close()
        self._library.card_close(self._card)
        self._card = ctypes.c_void_p()

    def execute(self, job: np.ndarray, banks: Sequence[np.ndarray], results: np.ndarray) -> None:
        self._check(self._library.card_pass(self._card, job.ctypes, _pointers(banks), results.ctypes))

    def streams(self, job: np.ndarray, banks: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """What the HLS kernels send the sorter: the settings, and each unit's beats, (beats, 16)."""
        parsed = Kernels(self.build.to_json()).read_job(job)
        settings = np.empty(1 + parsed.settings.size, np.uint32)
        units = [
            np.empty((len(parsed.live) * len(parsed.codes) + 1, 16), np.uint32) for _ in self.build.lanes
        ]
        self._check(
            self._library.card_trace(
                self._card, job.ctypes, _pointers(banks), settings.ctypes, _pointers(units)
            )
        )
        return settings, units

    def _check(self, failure: bytes | None) -> None:
        if failure:
            raise EngineError(f"{self.name}: {failure.decode()}")
