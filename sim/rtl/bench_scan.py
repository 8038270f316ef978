"""A cocotb bench for the Verilog that Vitis makes of a scan unit, with stalls on every port.

VECTORS names the folder that sim/csim/vectors.py writes. UNIT is the unit's number, FIRST_LANE
its first lane's, and ADDRESS_REGISTERS lists where its control port takes each bank's address.
"""

import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext import axi

START, DONE, CONTINUE = 1 << 0, 1 << 1, 1 << 4  # of ap_ctrl_chain's register, at offset 0
BANK_BYTES = 256 << 20


def _pauses() -> Iterator[bool]:
    while True:
        yield random.random() < 0.3


def _bank(dut: Any, lane: int) -> Any:
    bus = axi.AxiReadBus.from_prefix(dut, f"m_axi_gmem{lane}")
    del bus.ar.arlock, bus.ar._signals["arlock"]  # HLS makes it two bits wide, as in AXI3
    return axi.AxiRamRead(bus, dut.ap_clk, dut.ap_rst_n, reset_active_level=False, size=32 * BANK_BYTES)


@cocotb.test(timeout_time=2, timeout_unit="ms")
async def keys_match_the_golden_model(dut: Any) -> None:
    def vector(name: str) -> bytes:
        return Path(os.environ["VECTORS"], f"{name}.bin").read_bytes()

    dut.ap_rst_n.value = 0
    Clock(dut.ap_clk, 4, "ns").start(start_high=False)
    await ClockCycles(dut.ap_clk, 8)  # HLS registers its reset three times
    timing = (dut.ap_clk, dut.ap_rst_n, False)
    control = axi.AxiLiteMaster(axi.AxiLiteBus.from_prefix(dut, "s_axi_control"), *timing)
    job = axi.AxiStreamSource(axi.AxiStreamBus.from_prefix(dut, "job"), *timing)
    keys = axi.AxiStreamSink(axi.AxiStreamBus.from_prefix(dut, "keys"), *timing)
    sums = axi.AxiStreamSink(axi.AxiStreamBus.from_prefix(dut, "lane_sums"), *timing)
    registers = [int(offset, 16) for offset in os.environ["ADDRESS_REGISTERS"].split()]
    banks = [_bank(dut, lane) for lane in range(len(registers))]
    for channel in (job, keys, sums, *(bank.r_channel for bank in banks)):
        channel.set_pause_generator(_pauses())
    await ClockCycles(dut.ap_clk, 8)
    dut.ap_rst_n.value = 1
    await ClockCycles(dut.ap_clk, 8)

    for lane, (bank, register) in enumerate(
        zip(banks, registers, strict=True), int(os.environ["FIRST_LANE"])
    ):
        bank.write(lane * BANK_BYTES, vector(f"bank{lane}"))
        await control.write_qword(register, lane * BANK_BYTES)

    for _ in range(2):  # the second pass shows any state that the first left behind
        await control.write_dword(0, START)
        job.send_nowait(vector("unit_job"))
        assert bytes((await keys.recv()).tdata) == vector(f"keys{os.environ['UNIT']}")
        assert bytes((await sums.recv()).tdata) == vector(f"lane_sums{os.environ['UNIT']}")
        while not await control.read_dword(0) & DONE:
            pass
        await control.write_dword(0, CONTINUE)
