"""What an xclbin says about itself. Reading it needs no XRT, so a wrong file never reaches a card."""

import os
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO
from uuid import UUID

from facesieve.engines.card.build import Build
from facesieve.errors import EngineError

# These layouts are those of XRT's xclbin.h. A table is a count, and then its entries.
MAGIC = b"xclbin2\0"
# The fields read are the magic, length, major version, mode, platform, uuid and count of sections.
HEADER = struct.Struct("<8s296xQ18xBxH18x64s16s16xI4x")
SECTION = struct.Struct("<I20xQQ")  # kind, offset, size
MEMORY_COUNT = struct.Struct("<i4x")
MEMORY = struct.Struct("<BB6xQQ16s")  # type, used, KiB, base address, tag
CLOCK_COUNT = struct.Struct("<h")
CLOCK = struct.Struct("<HB5x128s")  # MHz, type, name

HW_EMU_MODES = (4, 6)
VIRTUAL = "virtual-"  # comes before the board in a virtual card's platform name
KERNEL_CLOCK = "DATA_CLK"  # the platform's clock 0. Its KERNEL_CLK is another, which the design does not use.
HBM_CLOCK = "hbm_aclk"

# Seconds to allow a pass. A card scans all its HBM in 20 ms; the simulators take far longer.
TIMEOUTS = {"hw": 10.0, "virtual": 600.0, "hw_emu": 7200.0}


class Section(IntEnum):
    BITSTREAM = 0
    EMBEDDED_METADATA = 2
    MEM_TOPOLOGY = 6
    CONNECTIVITY = 7
    IP_LAYOUT = 8
    CLOCK_FREQ_TOPOLOGY = 11
    USER_METADATA = 16  # the Build, as JSON


@dataclass(frozen=True)
class Bitstream:
    """A facesieve xclbin."""

    path: Path
    uuid: UUID
    platform: str
    target: str  # "hw", "hw_emu" or "virtual"
    build: Build
    banks: Mapping[int, int]  # the index by which XRT knows each HBM bank
    kernel_mhz: int | None  # the clocks that the linker achieved, if the file has them
    hbm_mhz: int | None

    @property
    def timeout(self) -> float:
        return TIMEOUTS[self.target]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Bitstream":
        try:
            with Path(path).open("rb") as file:
                return cls._parse(Path(path).resolve(), file)
        except OSError as error:
            raise EngineError(f"cannot use {path}: {error.strerror}") from None
        except struct.error:
            raise EngineError(f"cannot use {path}: it is cut short or damaged. Copy it again") from None
        except EngineError as error:
            raise EngineError(f"cannot use {path}: {error}") from None

    @classmethod
    def _parse(cls, path: Path, file: BinaryIO) -> "Bitstream":
        header = file.read(HEADER.size)
        if not header.startswith(MAGIC):
            raise EngineError("it is not an xclbin. `make xclbin` builds one")
        _, length, _, mode, platform, uuid, count = HEADER.unpack(header)
        if not HEADER.size + count * SECTION.size <= length <= os.fstat(file.fileno()).st_size:
            raise struct.error
        table = SECTION.iter_unpack(file.read(count * SECTION.size))
        places = {kind: (offset, size) for kind, offset, size in table}
        if Section.USER_METADATA not in places:
            raise EngineError("it is not a facesieve bitstream. `make xclbin` builds one")

        def section(kind: Section) -> bytes:
            offset, size = places.get(kind, (0, 0))
            if offset + size > length:
                raise struct.error
            file.seek(offset)
            return file.read(size)

        build = Build.from_json(section(Section.USER_METADATA))
        banks = _banks(section(Section.MEM_TOPOLOGY))
        clocks = _clocks(section(Section.CLOCK_FREQ_TOPOLOGY))
        platform = _text(platform)
        return cls(
            path=path,
            uuid=UUID(bytes=uuid),
            platform=platform,
            target="hw_emu" if mode in HW_EMU_MODES else "virtual" if VIRTUAL in platform else "hw",
            build=build,
            banks=banks,
            kernel_mhz=clocks.get(KERNEL_CLOCK),
            hbm_mhz=clocks.get(HBM_CLOCK),
        )


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _entries(table: bytes, head: struct.Struct, entry: struct.Struct) -> list[tuple[Any, ...]]:
    (count,) = head.unpack_from(table) if table else (0,)
    return [entry.unpack_from(table, head.size + n * entry.size) for n in range(count)]


def _banks(table: bytes) -> dict[int, int]:
    banks = {}
    for index, (*_, tag) in enumerate(_entries(table, MEMORY_COUNT, MEMORY)):
        if hbm := re.fullmatch(r"HBM\[([0-9]+)\]", _text(tag)):
            banks[int(hbm[1])] = index
    return banks


def _clocks(table: bytes) -> dict[str, int]:
    return {_text(name): mhz for mhz, _, name in _entries(table, CLOCK_COUNT, CLOCK) if mhz}
