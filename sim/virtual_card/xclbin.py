"""Package a build's simulation as an xclbin that real XRT loads onto the virtual card.

It has the sections that `v++ --link` would write for the build. The bitstream is libcard.so.
Usage: python -m sim.virtual_card.xclbin BUILD.json LIBCARD.so OUTPUT.xclbin
"""

import hashlib
import struct
import sys
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from facesieve.engines.card.boards import HBM_MHZ
from facesieve.engines.card.build import SORTER, Build, Kernel
from facesieve.engines.card.xclbin import (
    CLOCK,
    CLOCK_COUNT,
    HBM_CLOCK,
    HEADER,
    KERNEL_CLOCK,
    MAGIC,
    MEMORY,
    MEMORY_COUNT,
    SECTION,
    VIRTUAL,
    Section,
)

# From XRT's xclbin.h.
IP = struct.Struct("<IIQ64s")  # type, properties, base address, name
CONNECTION = struct.Struct("<iii")  # argument, IP, memory
MEM_HBM, MEM_STREAMING_CONNECTION = 6, 9
IP_KERNEL = 1
CT_DATA, CT_KERNEL, CT_SYSTEM = 1, 2, 3
AP_CTRL_CHAIN, AP_CTRL_NONE = 1 << 8, 2 << 8
NO_ADDRESS = 2**64 - 1
BANKS = 32


def shell(build: Build) -> str:
    """The platform's name on the virtual card, which no real card has."""
    return build.platform.replace("_", f"_{VIRTUAL}", 1)


def _kernels(build: Build) -> list[tuple[Kernel, int]]:
    """Each kernel with the address of its registers. The sorter has none."""
    streams = [link.sink_port for link in build.links if link.sink == SORTER] + ["sorted"]
    placed = [(kernel, 0x800000 + (n << 16)) for n, kernel in enumerate(build.kernels)]
    return [*placed, (Kernel(SORTER, (), tuple(streams), slr=0), NO_ADDRESS)]


def _metadata(build: Build) -> bytes:
    core = project = Element("project", name=build.name)
    for tag in ("platform", "device", "core"):
        core = SubElement(core, tag)
    outputs = {(link.source, link.source_port) for link in build.links}
    for kernel, address in _kernels(build):
        controlled = address != NO_ADDRESS
        node = SubElement(core, "kernel", name=kernel.name, vlnv=f"xilinx.com:hls:{kernel.name}:1.0")
        node.set("hwControlProtocol", "ap_ctrl_chain" if controlled else "ap_ctrl_none")
        if controlled:
            node.set("swReset", "true")  # as csynth.tcl asks
            SubElement(node, "port", name="S_AXI_CONTROL", mode="slave", range="0x1000", dataWidth="32")
        for n, name in enumerate([port.name for port in kernel.ports] + list(kernel.streams)):
            argument = SubElement(node, "arg", name=name, id=str(n), port=name, size="0x8", hostSize="0x8")
            if n < len(kernel.ports):
                mode = "master"
                argument.attrib.update(addressQualifier="1", type="void*", offset=hex(0x10 + 12 * n))
            else:
                mode = "write_only" if (kernel.name, name) in outputs else "read_only"
                argument.attrib.update(addressQualifier="4", type="stream", offset="0x0")
            SubElement(node, "port", name=name, mode=mode, range="0xFFFFFFFF", dataWidth="512")
        instance = SubElement(node, "instance", name=f"{kernel.name}_1")
        SubElement(instance, "addrRemap", base=hex(address) if controlled else "", port="S_AXI_CONTROL")
    return tostring(project)


def _table(count: str, entries: list[bytes]) -> bytes:
    return struct.pack(count, len(entries)) + b"".join(entries)


def _topology(build: Build) -> bytes:
    size = build.bank_mib << 20
    banks = [
        MEMORY.pack(MEM_HBM, n <= build.result_bank, size >> 10, n * size, b"HBM[%d]" % n)
        for n in range(BANKS)
    ]
    streams = [MEMORY.pack(MEM_STREAMING_CONNECTION, 1, 0, 0, b"dc_%d" % n) for n in range(len(build.links))]
    return _table(MEMORY_COUNT.format, banks + streams)


def _layout(build: Build) -> bytes:
    ips = []
    for kernel, address in _kernels(build):
        control = AP_CTRL_NONE if address == NO_ADDRESS else AP_CTRL_CHAIN
        ips.append(IP.pack(IP_KERNEL, control, address, f"{kernel.name}:{kernel.name}_1".encode()))
    return _table("<i4x", ips)


def _connectivity(build: Build) -> bytes:
    streams = {}
    for n, link in enumerate(build.links):
        streams[link.source, link.source_port] = streams[link.sink, link.sink_port] = BANKS + n
    connections = []
    for ip, (kernel, _) in enumerate(_kernels(build)):
        memories = [port.bank for port in kernel.ports] + [streams[kernel.name, s] for s in kernel.streams]
        connections += [CONNECTION.pack(argument, ip, memory) for argument, memory in enumerate(memories)]
    return _table("<i", connections)


def clocks(kernel_mhz: int, hbm_mhz: int) -> bytes:
    """The three that an HBM platform has."""
    entries = [
        CLOCK.pack(hbm_mhz, CT_SYSTEM, HBM_CLOCK.encode()),
        CLOCK.pack(500, CT_KERNEL, b"KERNEL_CLK"),
        CLOCK.pack(kernel_mhz, CT_DATA, KERNEL_CLOCK.encode()),
    ]
    return _table(CLOCK_COUNT.format, entries)


def sections(build: Build, library: bytes) -> dict[Section, bytes]:
    return {
        Section.BITSTREAM: library,
        Section.EMBEDDED_METADATA: _metadata(build),
        Section.MEM_TOPOLOGY: _topology(build),
        Section.CONNECTIVITY: _connectivity(build),
        Section.IP_LAYOUT: _layout(build),
        Section.CLOCK_FREQ_TOPOLOGY: clocks(build.clock_mhz, HBM_MHZ),
        Section.USER_METADATA: build.to_json().encode(),
    }


def package(contents: dict[Section, bytes], platform: str, mode: int = 0) -> bytes:
    """An xclbin of these sections. Its UUID follows from them."""
    start = HEADER.size + len(contents) * SECTION.size
    table = body = b""
    for kind, content in contents.items():
        table += SECTION.pack(kind, start + len(body), len(content))
        body += content + bytes(-len(content) % 8)
    uuid = hashlib.sha256(body).digest()[:16]
    header = HEADER.pack(MAGIC, start + len(body), 2, mode, platform.encode(), uuid, len(contents))
    return header + table + body


if __name__ == "__main__":
    description, library, output = map(Path, sys.argv[1:])
    build = Build.from_json(description.read_bytes())
    output.write_bytes(package(sections(build, library.read_bytes()), shell(build)))
