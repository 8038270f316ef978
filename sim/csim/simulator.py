"""Drivers for cards that need no XRT: one on the real HLS source and RTL, one on the golden model."""

import ctypes
import math
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from facesieve.engines.card.build import BEAT_QUERIES, WORD_BYTES, Build, Kernel
from facesieve.engines.card.protocol import State
from facesieve.errors import EngineError
from facesieve.golden.kernel import Kernels

ROOT = Path(__file__).resolve().parents[2]
BUILDS = sorted(path.parent.name for path in ROOT.glob("bitstreams/*/build.toml"))
POISON = 0xA5  # what device memory holds until it is written

Event = tuple[str, int, int]  # what, bank, bytes


def build_named(name: str, board: str | None = None) -> Build:
    return Build.from_toml(ROOT / "bitstreams" / name / "build.toml", board)


def aligned(size: int) -> np.ndarray:
    """Zeroed bytes that start on a word of HBM."""
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size]


class Region:
    """Part of a bank, and its twin on the host. A forgotten transfer shows, as it would on a card."""

    def __init__(self, events: list[Event], bank: int, size: int) -> None:
        self._events, self.bank = events, bank
        self.host, self.device = aligned(size), aligned(size)
        self.device[:] = POISON

    def to_device(self, start: int, stop: int) -> None:
        self._copy("to_device", self.host, self.device, start, stop)

    def from_device(self, start: int, stop: int) -> None:
        self._copy("from_device", self.device, self.host, start, stop)

    def _copy(self, event: str, source: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
        if not 0 <= start < stop <= len(source):
            raise IndexError(f"bytes {start} to {stop} are not in the buffer")
        if start % WORD_BYTES or stop % WORD_BYTES:
            raise IndexError(f"bytes {start} to {stop} are not whole words, which HBM's ECC needs")
        target[start:stop] = source[start:stop]
        self._events.append((event, self.bank, stop - start))


class HostMemory:
    """The engine's hold on a region. A test can still read the region once this has gone."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.__array_interface__ = region.host.__array_interface__

    def sync(self, to_device: bool, start: int, stop: int) -> None:
        (self.region.to_device if to_device else self.region.from_device)(start, stop)


class HostLaunch:
    def __init__(self, submit: Callable[[], Future[None]]) -> None:
        self._submit = submit

    def start(self) -> None:
        self._pass = self._submit()

    def state(self) -> State:
        if not self._pass.done():
            return State.RUNNING
        self._pass.result()  # what a simulation raised says more than State.FAILED would
        return State.COMPLETED


class HostDriver:
    """A `Driver` whose HBM is host memory. Passes run in order, on a thread of their own."""

    timeout = 300.0

    def __init__(self, build: Build) -> None:
        self.name, self.build = f"the simulated {build.name}", build
        self.buffers: list[Region] = []  # those that are allocated
        self.events: list[Event] = []
        self.kernel_seconds = 0.0
        self._queue = ThreadPoolExecutor(1)
        self._started: dict[int, np.ndarray] = {}  # the next pass's arguments so far, by bank
        self._next_pass: Future[None] = Future()

    def allocate(self, bank: int, size: int) -> HostMemory:
        if size + sum(len(b.host) for b in self.buffers if b.bank == bank) > self.build.bank_mib << 20:
            raise MemoryError("it is full")
        memory = HostMemory(Region(self.events, bank, size))
        self.buffers.append(memory.region)
        weakref.finalize(memory, self.buffers.remove, memory.region).atexit = False
        self.events.append(("allocate", bank, size))
        return memory

    def prepare(self, kernel: Kernel, memories: Sequence[HostMemory]) -> HostLaunch:
        arguments = {port.bank: m.region.device for port, m in zip(kernel.ports, memories, strict=True)}
        return HostLaunch(partial(self._start, arguments))

    def _start(self, arguments: dict[int, np.ndarray]) -> Future[None]:
        """Start one kernel. The pass runs once all have been started."""
        self._started |= arguments
        this_pass = self._next_pass
        if len(self._started) > self.build.result_bank:
            self.events.append(("start", 0, 0))
            self._queue.submit(self._run, self._started, this_pass)
            self._started, self._next_pass = {}, Future()
        return this_pass

    def _run(self, arguments: dict[int, np.ndarray], outcome: Future[None]) -> None:
        *banks, job, results = (arguments[bank] for bank in sorted(arguments))
        began = time.perf_counter()
        try:
            self.execute(job, banks, results)
        except Exception as error:
            outcome.set_exception(error)
        else:
            self.kernel_seconds += time.perf_counter() - began
            outcome.set_result(None)

    def execute(self, job: np.ndarray, banks: Sequence[np.ndarray], results: np.ndarray) -> None:
        raise NotImplementedError


class GoldenDriver(HostDriver):
    """Runs the golden model, so it takes any build and needs no compiler."""

    def execute(self, job: np.ndarray, banks: Sequence[np.ndarray], results: np.ndarray) -> None:
        results.view(np.uint64)[: self.build.result_words] = Kernels(self.build.to_json()).run(job, banks)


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


class SimulatedDriver(HostDriver):
    """Runs the HLS source and the Verilated sorter, as `make csim` compiled them."""

    def __init__(self, name: str) -> None:
        self._library = _library(name)
        super().__init__(Build.from_json(self._library.card_build()))
        self._card = ctypes.c_void_p(self._library.card_open())
        weakref.finalize(self, self._library.card_close, self._card).atexit = False

    def execute(self, job: np.ndarray, banks: Sequence[np.ndarray], results: np.ndarray) -> None:
        self._check(self._library.card_pass(self._card, job.ctypes, _pointers(banks), results.ctypes))

    def streams(self, job: np.ndarray, banks: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """What the HLS kernels send the sorter: the settings, and each unit's beats, (beats, 16)."""
        parsed = Kernels(self.build.to_json()).read_job(job)
        settings = np.empty(1 + parsed.settings.size, np.uint32)
        beats = len(parsed.live) * math.ceil(len(parsed.codes) / BEAT_QUERIES) + 1
        units = [np.empty((beats, 16), np.uint32) for _ in self.build.lanes]
        self._check(
            self._library.card_trace(
                self._card, job.ctypes, _pointers(banks), settings.ctypes, _pointers(units)
            )
        )
        return settings, units

    def _check(self, failure: bytes | None) -> None:
        if failure:
            raise EngineError(f"{self.name}: {failure.decode()}")
