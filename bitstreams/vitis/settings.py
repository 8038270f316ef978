"""Turns a build.toml into what Vitis reads: `python -m bitstreams.vitis.settings TOML FOLDER [BOARD]`."""

import sys
from pathlib import Path

from facesieve.engines.card.boards import find_board
from facesieve.engines.card.build import SORTER, Build
from facesieve.errors import EngineError
from sim.csim.parameters import header
from sim.model.boards import stream_bits


def source_of(kernel: str) -> tuple[str, str]:
    """A kernel's file in hls/ and its unit's number, if it has one: facesieve_scan1 is ("scan", "1")."""
    name = kernel.removeprefix("facesieve_")
    stem = name.rstrip("0123456789")
    return stem, name.removeprefix(stem)


def sorter_streams(build: Build) -> dict[str, bool]:
    """The sorter's streams, and whether each is an input."""
    inputs = {link.sink_port: True for link in build.links if link.sink == SORTER}
    return inputs | {link.source_port: False for link in build.links if link.source == SORTER}


def make_settings(build: Build) -> list[str]:
    lines = [
        f"PLATFORM := {build.platform}",
        f"PART := {find_board(build.platform).part}",
        f"CLOCK_MHZ := {build.clock_mhz}",
        f"SORTER_STREAMS := {' '.join(sorter_streams(build))}",
        f"KERNELS := {' '.join(kernel.name for kernel in build.kernels)}",
    ]
    for kernel in build.kernels:
        stem, unit = source_of(kernel.name)
        lines.append(f"{kernel.name}.SOURCE := {stem}.cpp")
        lines.append(f"{kernel.name}.FLAGS := -DTEST_{stem.upper()}" + (f" -DUNIT={unit}" if unit else ""))
    return lines


def link_settings(build: Build) -> list[str]:
    # Clock 0 is the platform's scalable one: if timing fails, Vitis lowers it and still makes a bitstream.
    lines = [f"kernel_frequency=0:{build.clock_mhz}", "", "[connectivity]"]
    for kernel in build.kernels:
        lines += [f"nk={kernel.name}:1:{kernel.name}_1", f"slr={kernel.name}_1:SLR{kernel.slr}"]
        lines += [f"sp={kernel.name}_1.{port.name}:HBM[{port.bank}]" for port in kernel.ports]
        lines.append("")
    lines += [f"nk={SORTER}:1:{SORTER}_1", f"slr={SORTER}_1:SLR{build.hub_slr}", ""]
    return lines + [
        f"stream_connect={link.source}_1.{link.source_port}:{link.sink}_1.{link.sink_port}:{link.depth}"
        for link in build.links
    ]


def sorter_wrapper(build: Build) -> list[str]:
    """The sorter with its parameters fixed, and with the ports of HLS's ap_axiu on each stream in use.

    The linker wants every stream connected, so those of absent units must not appear.
    """
    ports = ["input wire ap_clk", "input wire ap_rst_n"]
    connections = [".ap_clk(ap_clk)", ".ap_rst_n(ap_rst_n)"]
    constants = []
    for stream, is_input in sorter_streams(build).items():
        along, against = ("input", "output") if is_input else ("output", "input")
        bits = stream_bits(stream)
        ports += [f"{along} wire {stream}_tvalid", f"{against} wire {stream}_tready"]
        ports += [f"{along} wire {stream}_tlast", f"{along} wire [{bits - 1}:0] {stream}_tdata"]
        connections += [f".{stream}_t{name}({stream}_t{name})" for name in ("valid", "ready", "last", "data")]
        for name in ("keep", "strb"):
            ports.append(f"{along} wire [{bits // 8 - 1}:0] {stream}_t{name}")
            if not is_input:
                constants.append(f"  assign {stream}_t{name} = {{{bits // 8}{{1'b1}}}};")
    for unit in range(len(build.lanes), 3):
        connections += [
            f".keys{unit}_t{tie}" for tie in ("valid(1'b0)", "ready()", "last(1'b0)", "data(512'd0)")
        ]

    parameters = ", ".join(f".{name}({value})" for name, value in build.sorter_parameters.items())
    return [
        "`timescale 1ns / 1ps",
        f"module {SORTER} (",
        ",\n".join(f"    {port}" for port in ports),
        ");",
        *constants,
        f"  sorter #({parameters}) u_sorter (",
        ",\n".join(f"      {connection}" for connection in connections),
        "  );",
        "endmodule",
    ]


def write_settings(build: Build, folder: Path) -> None:
    """A file that would not change keeps its time, so that Make does not start hours of work again."""
    origin = f"Generated from bitstreams/{build.name}/build.toml."
    files = {
        "parameters.h": header(build),
        "build.json": build.to_json(),
        "link.cfg": "\n".join([f"# {origin}", *link_settings(build), ""]),
        f"{SORTER}.v": "\n".join([f"// {origin}", *sorter_wrapper(build), ""]),
        "settings.mk": "\n".join([f"# {origin}", *make_settings(build), ""]),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = folder / name
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")


def main(toml: str, folder: str, board: str | None = None) -> None:
    try:
        write_settings(Build.from_toml(toml, board), Path(folder))
    except EngineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
