"""One card's buffers, and the passes in flight on it.

HBM checks whole words against their ECC, so a word that was never written can be neither read nor partly
written. Every transfer here is therefore of whole words, and the results' buffer starts as zeros.
"""

import math
import secrets
import threading
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass
from operator import add, sub
from typing import NamedTuple

import numpy as np

from facesieve.engines.card.build import WORD_BYTES, Shape
from facesieve.engines.card.checksum import checksum, job_moments
from facesieve.engines.card.device import RESET, Buffer, Device, Run
from facesieve.engines.card.lane import Lane
from facesieve.engines.card.layout import Job, Results, read_clocks
from facesieve.errors import EngineError

SLOTS = 2  # one pass runs while the host refines the other

# Kernels pair up their jobs by order alone, so two engines on one card must not interleave their starts.
_STARTING = threading.Lock()


class CardFault(EngineError):
    """A card returned something that cannot be right."""

    def __init__(self, device: Device, what: str) -> None:
        super().__init__(
            f"card fault: {device.name} returned {what}. The next search loads the gallery again."
            f" If the fault stays, check that the bitstream met timing. {RESET}"
        )


class Counters(NamedTuple):
    """Totals over some passes. The sorter counts the clocks itself, from its settings to the last key."""

    passes: int = 0
    clocks: int = 0
    stalls: int = 0  # clocks on which it refused keys
    bytes_read: int = 0  # by the lanes

    def plus(self, other: "Counters") -> "Counters":
        return Counters(*map(add, self, other))

    def since(self, earlier: "Counters") -> "Counters":
        return Counters(*map(sub, self, earlier))


@dataclass
class _Slot:
    job: Buffer
    results: Buffer
    run: Run
    mask: np.ndarray | None = None  # the one that `job` holds on the card
    mask_moments: tuple[int, int] = (0, 0)
    has_queries: bool = False


class _Pass(NamedTuple):
    slot: _Slot
    job: Job
    sequence: int
    checksums: list[int]


class Card:
    """A device, with a buffer for each lane once `allocate` has been called."""

    def __init__(self, device: Device, timeout: float | None) -> None:
        self.device = device
        self.lanes: list[Lane] = []
        self._timeout = device.timeout if timeout is None else timeout
        self._slots: list[_Slot] = []
        self._flying: deque[_Pass] = deque()
        self._sequence = secrets.randbits(32)  # so that no other engine's results can pass for ours
        self._stuck: str | None = None
        self.counters = Counters()

    def allocate(self, shape: Shape, tiles: int) -> None:
        """Make room for `tiles` in each lane. If that fails, nothing stays allocated."""
        build = self.device.build
        with ExitStack() as undo:

            def buffer(bank: int, size: int) -> Buffer:
                made = self.device.allocate(bank, _whole_words(size))
                undo.callback(made.free)
                return made

            banks = [buffer(lane, tiles * shape.tile_bytes) for lane in range(build.lane_count)]
            slots = []
            for _ in range(SLOTS):
                job = buffer(build.job_bank, shape.mask_start + shape.mask_bytes(tiles))
                results = buffer(build.result_bank, 8 * build.result_words)
                results.host[:] = 0
                results.to_device(0, len(results.host))
                slots.append(_Slot(job, results, self.device.bind(job, banks, results)))
            undo.pop_all()
        self._shape = shape
        self._slots = slots
        self.lanes = [Lane(bank, shape) for bank in banks]

    def erase_queries(self) -> None:
        """Zero the last jobs' codes. Their headers stay, since an abandoned pass may yet read them."""
        for slot in self._slots:
            if slot.has_queries:
                slot.job.host[self._shape.codes_start : self._shape.mask_start] = 0
                slot.job.to_device(0, _whole_words(self._shape.mask_start))
                slot.has_queries = False

    def free(self) -> None:
        """No pass may be in flight."""
        banks, slots = [lane.buffer for lane in self.lanes], self._slots
        self.lanes, self._slots = [], []
        for buffer in (*banks, *(slot.job for slot in slots), *(slot.results for slot in slots)):
            buffer.free()

    def start(self, job: Job) -> None:
        """Queue a pass. Fewer than SLOTS may be in flight."""
        slot = self._slots[bool(self._flying) and self._flying[0].slot is self._slots[0]]
        self._sequence = (self._sequence + 1) % 2**32
        tiles = self._shape.tiles(job.rows)
        checksums = [self._send(job, slot), *[lane.checksum(tiles) for lane in self.lanes]]
        self._flying.append(_Pass(slot, job, self._sequence, checksums))
        with _STARTING:
            slot.run.start()

    def _send(self, job: Job, slot: _Slot) -> int:
        """Put a job in a slot, and return its checksum."""
        memory, end = slot.job.host, self._shape.mask_start
        slot.has_queries = True
        parts = job.write(self._shape, self._sequence, memory)
        total, weighted = job_moments(memory, 0, end)
        if job.mask is not None:
            if job.mask is not slot.mask:
                slot.mask = None  # until the transfer is known to have worked
                end = job.write_mask(self._shape, memory)
                slot.mask_moments = job_moments(memory, self._shape.mask_start, end)
            total, weighted = total + slot.mask_moments[0], weighted + slot.mask_moments[1]
        slot.job.to_device(0, _whole_words(end))
        slot.mask = job.mask
        return checksum(total, weighted, parts)

    def finish(self) -> Results:
        """Wait for the oldest pass."""
        slot, job, sequence, checksums = self._land(self._timeout)
        slot.results.from_device(0, len(slot.results.host))
        try:
            results = Results.read(self.device.build, job, sequence, checksums, slot.results.host)
        except ValueError as error:
            raise CardFault(self.device, str(error)) from None
        clocks, stalls = read_clocks(self.device.build, slot.results.host)
        bytes_read = self._shape.tiles(job.rows) * self._shape.tile_bytes * len(self.lanes)
        self.counters = self.counters.plus(Counters(1, clocks, stalls, bytes_read))
        return results

    def drain(self, patience: float = math.inf) -> None:
        """Wait for the passes that an interrupted search left behind, each for at most `patience` seconds."""
        while self._flying:
            self._land(min(patience, self._timeout))

    def _land(self, timeout: float) -> _Pass:
        if self._stuck:
            raise EngineError(self._stuck)
        run, began = self._flying[0].slot.run, time.monotonic()
        while not run.done():
            waited = time.monotonic() - began
            if waited > timeout:
                self._stuck = f"{self.device.name} did not finish a pass within {timeout:g} s. {RESET}"
                raise EngineError(self._stuck)
            time.sleep(2e-5 if waited < 10 else 0.01)  # XRT's own wait would hold the GIL
        return self._flying.popleft()


def _whole_words(size: int) -> int:
    return size + -size % WORD_BYTES
