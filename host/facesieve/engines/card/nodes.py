"""Keeps a card's device node from this process's children.

The kernel driver takes a card back only when the last descriptor and the last mapping of its node have gone.
A child that kept either would hold the card after its parent's death, and the guard could not erase it.
"""

import ctypes
import mmap
import os
from contextlib import suppress
from pathlib import Path

_MAP_FIXED = 0x10  # Linux's; the mmap module lacks it
_names: set[str] = set()  # such as renderD128. A GPU's nodes have such names too, and are left alone.


def keep_from_children() -> None:
    """Call this once a card is open."""
    _names.update(node.name for node in Path("/sys/bus/pci/drivers/xocl").glob("*/drm/renderD*"))
    for descriptor in _descriptors():
        os.set_inheritable(descriptor, False)


def _descriptors() -> list[int]:
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # one is the listing's own, which is closed by now
            if link.readlink().name in _names:
                found.append(int(link.name))
    return found


def _let_go() -> None:
    """In a forked child. XRT still has the numbers and addresses, so they stay valid but lead nowhere."""
    if not _names:
        return
    with Path(os.devnull).open("rb") as nothing:
        for descriptor in _descriptors():
            os.dup2(nothing.fileno(), descriptor, inheritable=False)
    for mapping in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        if mapping.rpartition("/")[2] in _names:
            start, stop = (int(address, 16) for address in mapping.split()[0].split("-"))
            _blank(start, stop - start)


def _blank(address: int, size: int) -> None:
    access = mmap.PROT_READ | mmap.PROT_WRITE
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    libc = ctypes.CDLL(None)
    libc.mmap(ctypes.c_void_p(address), ctypes.c_size_t(size), access, flags, -1, ctypes.c_long(0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
