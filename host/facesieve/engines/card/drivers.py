"""Find cards through pyxrt or PYNQ, check a bitstream against them, and load it."""

import errno
import gc
import os
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING

from facesieve.engines import emulating
from facesieve.engines.card.boards import board_name
from facesieve.engines.card.device import RESET, hung_cards
from facesieve.engines.card.guard import post_guard
from facesieve.engines.card.nodes import keep_from_children
from facesieve.engines.card.protocol import DRIVER_ERRORS, Driver
from facesieve.engines.card.xclbin import Bitstream
from facesieve.errors import EngineError, InputError

if TYPE_CHECKING:
    from facesieve.engines.card.pynq import PynqDriver
    from facesieve.engines.card.xrt import XrtDriver

SET_UP = "Install XRT, run `source /opt/xilinx/xrt/setup.sh`, and use the Python that XRT was built for"
INSTALL = {"xrt": SET_UP, "pynq": "Install the `pynq` extra, in an environment of its own"}
_FORCE_PROGRAM = "Runtime.force_program_xclbin"  # XRT takes any switch of xrt.ini from the environment too
_BUFFERS_REMAIN = "not permitted"  # EPERM: XRT programs no card on which a buffer is still allocated

# A card's kernels are held exclusively, so the engines of one process share what is open.
_loaded: weakref.WeakValueDictionary[tuple[int, str, object], Driver] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class CardBusy(EngineError):
    """Another process holds the card, or the kernel driver has yet to take it back from a dead one."""


class CardHung(EngineError):
    """The kernel driver refuses every load and every start, until the card is reset."""


def driver_class(driver: str) -> "type[XrtDriver | PynqDriver]":
    if not isinstance(driver, str) or driver not in INSTALL:
        raise InputError(f'driver must be "xrt" or "pynq", not {driver!r}')
    try:
        return getattr(import_module(f"facesieve.engines.card.{driver}"), f"{driver.title()}Driver")
    except (ImportError, OSError) as error:
        raise EngineError(f"the {driver} driver cannot start ({error}). {INSTALL[driver]}") from None


def shells(driver: str) -> Iterator[str]:
    """The shell of each card that the driver finds, in the order of their indices."""
    kind = driver_class(driver)
    if emulating():
        # The emulator makes up a card for any index. All handles to it are one, so to open it for a look
        # and close it again would stop a simulation that is running.
        yield "emulated"
        return
    for index in count():
        try:
            shell = kind.shell(index)
        except DRIVER_ERRORS as error:
            raise EngineError(f"cannot open card {index} ({error})") from None
        if shell is None:
            return
        yield shell


def misfit(bitstream: Bitstream, shell: str) -> str | None:
    """Why the bitstream cannot run on a card with this shell, as far as their names tell."""
    if bitstream.target == "hw_emu":
        if os.environ.get("XCL_EMULATION_MODE") == "hw_emu":
            return None
        return (
            f"{bitstream.path} is for hardware emulation. Run it with `make hw-emu`, or build with TARGET=hw"
        )
    if emulating():
        return f"XCL_EMULATION_MODE is set, but {bitstream.path} is not for emulation. Unset it"
    built_for, board = board_name(bitstream.platform), board_name(shell)
    if built_for != board:
        return (
            f"{bitstream.path} is for a {built_for} and the card is a {board}. "
            f"Build one for this card with `make xclbin BOARD={board}`"
        )
    return None


def _refusal(what: str, error: Exception) -> EngineError:
    """What to do about a load that failed. XRT and PYNQ give the driver's errno only in words."""
    said = str(error).lower()
    what = f"{what} ({error})"
    if "busy" in said or f"context - {-errno.EBUSY}," in said:
        return CardBusy(
            f"{what}. Another process holds it. Stop that process, or choose another card."
            " If one was just killed, the card is being erased: try again in a few seconds"
        )
    if "deadlock" in said:
        return CardHung(f"{what}. A kernel has hung on it. {RESET}")
    if _BUFFERS_REMAIN in said:
        return EngineError(f"{what}. A buffer on it is still allocated. End the process that had it last")
    if "not supported" in said:
        return EngineError(
            f"{what}. Its shell is not the one that the bitstream was built for. Flash that shell, or rebuild"
        )
    return EngineError(
        f"{what}. XRT's own message or `dmesg` says whether it is in use, has another shell, or needs a reset"
    )


@contextmanager
def _reprogramming() -> Iterator[None]:
    """Have XRT program the card even if it has this bitstream already.

    Nothing else resets the sorter or empties the links, which may hold a job of a process that was killed.
    """
    if _FORCE_PROGRAM in os.environ:
        yield
        return
    os.environ[_FORCE_PROGRAM] = "true"
    try:
        yield
    finally:
        del os.environ[_FORCE_PROGRAM]


def _load(index: int, bitstream: Bitstream, driver: str, guarded: bool) -> Driver:
    card = driver_class(driver)(index, bitstream)
    with _reprogramming():
        try:
            card.load()
        except DRIVER_ERRORS as error:
            if _BUFFERS_REMAIN not in str(error).lower():
                raise
            gc.collect()  # an old traceback, say, may be all that holds them
            card.load()
    if guarded and not emulating():
        keep_from_children()
        post_guard(card, bitstream.path, index, driver)
    return card


def _open(index: int, shell: str, bitstream: Bitstream, driver: str, guarded: bool) -> Driver:
    name = f"card {index}"
    if reason := misfit(bitstream, shell):
        raise EngineError(f"{name}: {reason}")
    if name in hung_cards():
        raise EngineError(f"{name} has still not finished an earlier pass. {RESET}")
    key = index, driver, bitstream.uuid
    if shared := _loaded.get(key):
        return shared
    if any(other[0] == index for other in _loaded):
        raise EngineError(
            f"{name} is open in this process with another bitstream or driver. Close that first"
        )
    try:
        card = _load(index, bitstream, driver, guarded)
    except DRIVER_ERRORS as error:
        error.__traceback__ = None  # or it would keep the card open
        raise _refusal(f"{name} did not take {bitstream.path}", error) from None
    _loaded[key] = card
    return card


def open_cards(
    xclbin: str | os.PathLike[str],
    devices: int | Sequence[int] | None = None,
    driver: str = "xrt",
    guarded: bool = True,
) -> list[Driver]:
    """Load the bitstream on the cards with these indices or, by default, on every card that takes it.

    Each card's kernels are taken exclusively: streams join them, so two processes' starts must never
    interleave. A card that is `guarded` is erased if this process dies while it holds that card.
    """
    bitstream = Bitstream.read(xclbin)
    with _lock:
        found = list(shells(driver))
        if not found:
            raise EngineError("there is no card. `facesieve devices` shows what is missing")
        if devices is not None:
            return [_open(n, found[n], bitstream, driver, guarded) for n in _indices(devices, len(found))]
        opened, refusals = [], []
        suited = [index for index, shell in enumerate(found) if not misfit(bitstream, shell)]
        for index in suited or [0]:
            try:
                opened.append(_open(index, found[index], bitstream, driver, guarded))
            except EngineError as error:
                refusals.append(str(error))
    if not opened:
        raise EngineError("; ".join(refusals))
    for refusal in refusals:
        warnings.warn(f"going on without one card: {refusal}", RuntimeWarning, stacklevel=2)
    return opened


def _indices(devices: int | Sequence[int], found: int) -> list[int]:
    indices = list(devices) if isinstance(devices, Sequence) else [devices]
    if not indices or any(type(index) is not int for index in indices) or len(set(indices)) < len(indices):
        raise InputError(f"devices must list distinct card indices, such as [0, 1], not {devices!r}")
    if missing := [index for index in indices if index not in range(found)]:
        raise EngineError(f"there is no card {missing[0]}: `facesieve devices` lists the {found} found")
    return indices
