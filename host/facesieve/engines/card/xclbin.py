"""What an xclbin says about itself. Reading it needs no XRT, so a wrong file never reaches a card."""

import os
import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from uuid import UUID

from facesieve.engines.card.build import Build
from facesieve.errors import EngineError

# The layout is that of `struct axlf` in XRT's xclbin.h.
MAGIC = b"xclbin2\0"
# The fields read are the magic, length, major version, mode, platform, uuid and count of sections.
HEADER = struct.Struct("<8s296xQ18xBxH18x64s16s16xI4x")
SECTION = struct.Struct("<I20xQQ")  # kind, offset, size
HW_EMU_MODES = (4, 6)
VIRTUAL = "virtual-"  # comes before the board in a virtual card's platform name


class Section(IntEnum):
    BITSTREAM = 0
    EMBEDDED_METADATA = 2
    MEM_TOPOLOGY = 6
    CONNECTIVITY = 7
    IP_LAYOUT = 8
    USER_METADATA = 16  # the Build, as JSON


def board(platform: str) -> str:
    """The card that a platform or a shell is for: "u280", for xilinx_u280_gen3x16_xdma_base_1."""
    return platform.split("_")[1] if "_" in platform else platform


@dataclass(frozen=True)
class Bitstream:
    """A facesieve xclbin."""

    path: Path
    uuid: UUID
    platform: str
    target: str  # "hw", "hw_emu" or "virtual"
    build: Build

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Bitstream":
        try:
            with Path(path).open("rb") as file:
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
                offset, size = places[Section.USER_METADATA]
                if offset + size > length:
                    raise struct.error
                file.seek(offset)
                build = Build.from_json(file.read(size))
        except OSError as error:
            raise EngineError(f"cannot use {path}: {error.strerror}") from None
        except struct.error:
            raise EngineError(f"cannot use {path}: it is cut short or damaged. Copy it again") from None
        except EngineError as error:
            raise EngineError(f"cannot use {path}: {error}") from None
        platform = platform.partition(b"\0")[0].decode(errors="replace")
        target = "hw_emu" if mode in HW_EMU_MODES else "virtual" if VIRTUAL in platform else "hw"
        return cls(Path(path).resolve(), UUID(bytes=uuid), platform, target, build)
