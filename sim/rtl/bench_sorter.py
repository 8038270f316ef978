"""The sorter's cocotb bench. It reads the parameters from the design, so it serves any of them."""

import itertools
import logging
import os
from collections.abc import Iterator
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiStreamBus, AxiStreamFrame, AxiStreamSink, AxiStreamSource
from numpy.typing import NDArray

from facesieve.golden import sorter as golden
from facesieve.golden.sorter import BEAT_QUERIES, KEY_MAX, KEY_MIN, ROW_BITS
from sim.rtl.jobs import BEAT, Job, pack

bench_test = cocotb.test(timeout_time=200, timeout_unit="us")  # 50,000 clocks, so a hang fails


class Bench:
    """Drives the sorter's streams, and checks each job's output against the golden model."""

    def __init__(self, dut: Any) -> None:
        self.dut = dut
        self.queries, self.depth = int(dut.QUERIES.value), int(dut.DEPTH.value)
        keys, units = int(dut.KEYS.value), int(dut.UNITS.value)
        self.lanes = [max(1, keys - unit) for unit in range(units)]  # unequal, as on a card
        self.rng = np.random.default_rng(cocotb.RANDOM_SEED % 2**32)
        self.sequences = itertools.count(0xFFFF_FFFE)  # wraps in the third job
        self.settings = self._stream(AxiStreamSource, "settings")
        self.units = [self._stream(AxiStreamSource, f"keys{unit}") for unit in range(units)]
        self.sorted = self._stream(AxiStreamSink, "sorted")

    def _stream(self, kind: type, name: str) -> Any:
        logging.getLogger(f"cocotb.{self.dut._name}.{name}").setLevel(logging.ERROR)
        bus = AxiStreamBus.from_prefix(self.dut, name)
        return kind(bus, self.dut.ap_clk, self.dut.ap_rst_n, reset_active_level=False, byte_lanes=1)

    @classmethod
    async def start(cls, dut: Any, stalls: bool = True) -> "Bench":
        dut.ap_rst_n.value = 0
        Clock(dut.ap_clk, 4, "ns").start(start_high=False)
        await ClockCycles(dut.ap_clk, 3)
        bench = cls(dut)
        if stalls:
            for stream in (bench.settings, *bench.units, bench.sorted):
                stream.set_pause_generator(bench._pauses())
        await bench.reset()
        cocotb.start_soon(bench._check_output_holds())
        return bench

    def _pauses(self) -> Iterator[bool]:
        """Bursts and gaps, mostly short, and a few long enough to fill or drain a pipeline."""
        while True:
            yield from [False] * self.rng.geometric(0.2)
            yield from [True] * self.rng.choice([1, 2, 12], p=[0.6, 0.35, 0.05])

    async def _check_output_holds(self) -> None:
        """AXI-Stream's rule: a beat on offer stays, unchanged, until it is taken."""
        dut, waiting = self.dut, None
        while True:
            await RisingEdge(dut.ap_clk)
            offer = (dut.sorted_tdata.value, dut.sorted_tlast.value) if dut.sorted_tvalid.value else None
            assert waiting is None or offer == waiting
            waiting = offer if dut.ap_rst_n.value and not dut.sorted_tready.value else None

    async def reset(self) -> None:
        self.dut.ap_rst_n.value = 0
        await ClockCycles(self.dut.ap_clk, 3)
        for stream in (self.settings, *self.units, self.sorted):
            stream.clear()
        self.dut.ap_rst_n.value = 1

    @property
    def enough_rows(self) -> int:
        """So many that the array fills and the floors rise."""
        return 2 * self.depth + 2 * sum(self.lanes) + 1

    def keys(self, rows: int | None = None, low: int = KEY_MIN, high: int = KEY_MAX) -> NDArray[np.int64]:
        shape = (self.queries, self.enough_rows if rows is None else rows)
        return self.rng.integers(low, high, shape, endpoint=True)

    def job(self, keys: NDArray[np.int64], **options: Any) -> Job:
        return pack(keys, self.lanes, self.queries, sequence=next(self.sequences) % 2**32, **options)

    def send_settings(self, job: Job) -> None:
        self.settings.send_nowait(AxiStreamFrame(job.settings.tolist()))

    def send_keys(self, job: Job) -> None:
        for source, beats in zip(self.units, job.units, strict=True):
            source.send_nowait(AxiStreamFrame([int.from_bytes(beat.tobytes(), "little") for beat in beats]))

    async def expect(self, job: Job) -> list[int]:
        stream = (await self.sorted.recv()).tdata
        assert stream[:-1] == golden.run(job.settings, job.units, self.depth).tolist()
        return stream

    async def check(self, *jobs: Job) -> list[int]:
        """Queue all the jobs at once. Returns the last one's output."""
        for job in jobs:
            self.send_settings(job)
            self.send_keys(job)
        return [await self.expect(job) for job in jobs][-1]


@bench_test
async def random_keys(dut: Any) -> None:
    bench = await Bench.start(dut)
    keys = bench.keys()
    await bench.check(bench.job(keys, live=bench.rng.random(keys.shape) < 0.8, first_row=2**29 - 2**16 - 3))


@bench_test
async def ties_go_to_the_lower_row(dut: Any) -> None:
    bench = await Bench.start(dut)
    job = bench.job(bench.keys(8 * bench.enough_rows, -1, 0)[:1])
    backwards = Job(job.settings, [np.concatenate([beats[-2::-1], beats[-1:]]) for beats in job.units])
    await bench.check(job, backwards)


@bench_test
async def extreme_keys(dut: Any) -> None:
    bench = await Bench.start(dut)
    extremes = np.array([KEY_MIN, KEY_MIN + 1, -1, 0, KEY_MAX - 1, KEY_MAX])
    await bench.check(
        bench.job(extremes[bench.keys(bench.depth, 0, 5)]), bench.job(np.full((1, 1), KEY_MIN + 1))
    )


@bench_test
async def sorted_input(dut: Any) -> None:
    bench = await Bench.start(dut, stalls=False)
    rising = np.sort(bench.keys())
    await bench.check(bench.job(rising), bench.job(rising[:, ::-1]))


@bench_test
async def short_input(dut: Any) -> None:
    bench = await Bench.start(dut)
    sizes = (0, 1, bench.depth - 1, bench.depth, bench.depth + 1)
    await bench.check(
        *(bench.job(bench.keys(rows)[:1]) for rows in sizes), bench.job(bench.keys(), live=False)
    )


@bench_test
async def floors_and_cursors(dut: Any) -> None:
    bench = await Bench.start(dut)
    for _ in range(3):
        floor, cursor_key = bench.keys(2, -2, 2).T + np.array([[-1], [1]])
        cursor_row = bench.rng.integers(bench.enough_rows, size=bench.queries)
        keys = bench.keys(low=-3, high=3)
        await bench.check(bench.job(keys, floor=floor, cursor_key=cursor_key, cursor_row=cursor_row))


@bench_test
async def an_empty_place_that_falls_off_does_not_lower_the_floor(dut: Any) -> None:
    bench = await Bench.start(dut, stalls=False)
    round_trip = bench.depth + 20  # clocks for a key to reach the array's end, and a floor to come back
    keys = np.zeros((1, round_trip * sum(bench.lanes)), np.int64)
    keys[0, 0] = 1
    await bench.check(bench.job(keys, floor=1))


@bench_test
async def a_cursor_resumes_at_its_own_row(dut: Any) -> None:
    bench = await Bench.start(dut)
    stream = await bench.check(bench.job(np.full((1, 4), 7), cursor_key=7, cursor_row=2))
    assert stream[:2] == [7 << 32 | 2, 7 << 32 | 3]


@bench_test
async def slots_that_belong_to_no_query_are_ignored(dut: Any) -> None:
    bench = await Bench.start(dut)
    job = bench.job(bench.keys(high=0))
    for beats in job.units:
        fields = beats.view(BEAT)[:, 0]
        queries = BEAT_QUERIES * (fields["head"][:, None] >> ROW_BITS) + np.arange(BEAT_QUERIES)
        fields["keys"][queries >= bench.queries] = KEY_MAX
    await bench.check(job)


@bench_test
async def the_end_beat_has_no_keys(dut: Any) -> None:
    bench = await Bench.start(dut)
    job = pack(bench.keys(3), bench.lanes, bench.queries, sequence=5)  # which would read as row 5
    for beats in job.units:
        beats.view(BEAT)["keys"][-1] = KEY_MAX
    await bench.check(job)


@bench_test
async def back_to_back_jobs(dut: Any) -> None:
    """Each job's keys lie below those before, so a stale entry or floor would show."""
    bench = await Bench.start(dut, stalls=False)
    jobs = [bench.job(bench.keys(low=top - 99, high=top)) for top in (1000, 0, -1000)]
    for job in jobs:
        bench.send_keys(job)
    await ClockCycles(dut.ap_clk, 30)  # keys may come long before their settings
    for job in jobs:
        bench.send_settings(job)
    for job in jobs:
        await bench.expect(job)


@bench_test
async def blocked_output_loses_nothing(dut: Any) -> None:
    bench = await Bench.start(dut, stalls=False)
    bench.sorted.pause = True
    checking = cocotb.start_soon(bench.check(*(bench.job(bench.keys(bench.depth)) for _ in range(3))))
    await ClockCycles(dut.ap_clk, 6 * bench.queries * bench.depth + 100)
    bench.sorted.pause = False
    await checking


@bench_test
async def reset_in_mid_run(dut: Any) -> None:
    bench = await Bench.start(dut)
    for phase in (dut.settings_tvalid, dut.keys0_tready, dut.sorted_tvalid):
        doomed = bench.job(bench.keys(low=1))
        bench.send_settings(doomed)
        bench.send_keys(doomed)
        await RisingEdge(phase)
        await ClockCycles(dut.ap_clk, 2 * bench.depth if phase is dut.keys0_tready else 2)
        await bench.reset()
        await bench.check(bench.job(bench.keys(bench.depth - 1, high=0)))


@bench_test
async def a_unit_on_another_job_is_reported(dut: Any) -> None:
    bench = await Bench.start(dut)
    job = bench.job(bench.keys(1))
    job.units[-1][-1, 0] ^= 1 << 31
    assert (await bench.check(job))[-2] >> 32 == 1 << len(job.units) - 1
    assert (await bench.check(bench.job(bench.keys(1))))[-2] >> 32 == 0


@bench_test
async def the_trailer_counts_clocks_and_stalls(dut: Any) -> None:
    bench = await Bench.start(dut, stalls=False)
    busy = bench.job(np.sort(bench.keys(30 + 15 * sum(bench.lanes))))  # more than the filters' FIFOs hold
    stalls, clocks = divmod((await bench.check(busy))[-1], 2**32)
    assert clocks - stalls <= len(busy.units[0]) <= clocks
    assert stalls > 0

    idle = bench.job(bench.keys(high=0), floor=1)  # nothing passes, so a beat goes in on every clock
    for _ in range(2):  # the second job's keys wait for the first job's results, which is no stall
        bench.send_settings(idle)
        bench.send_keys(idle)
    for _ in range(2):
        assert (await bench.expect(idle))[-1] == len(idle.units[0])


@cocotb.test(timeout_time=2, timeout_unit="ms", skip="SORTER_JOB" not in os.environ)
async def recorded_job(dut: Any) -> None:
    """Replay the .npz file that SORTER_JOB names: the settings, then each unit's beats."""
    bench = await Bench.start(dut)
    settings, *units = np.load(os.environ["SORTER_JOB"]).values()
    await bench.check(Job(settings, units))
