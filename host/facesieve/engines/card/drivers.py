"""Find cards through pyxrt or PYNQ, check a bitstream against them, and load it."""

import errno
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import count

from facesieve.engines import emulating
from facesieve.engines.card.device import RESET, RUNTIME_ERRORS, Device, hung_cards
from facesieve.engines.card.guard import post_guard
from facesieve.engines.card.runtime import Card
from facesieve.engines.card.xclbin import Bitstream, board
from facesieve.errors import EngineError, InputError

SET_UP = "Install XRT, run `source /opt/xilinx/xrt/setup.sh`, and use the Python that XRT was built for"
INSTALL = {"xrt": SET_UP, "pynq": "Install the `pynq` extra, in an environment of its own"}

# A card's kernels are held exclusively, so the engines of one process share what is open.
_loaded: weakref.WeakValueDictionary[tuple[int, str, object], Card] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def runtime(driver: str) -> Callable[[int], Card]:
    """What opens a card, by its index, with the named driver."""
    if not isinstance(driver, str) or driver not in INSTALL:
        raise InputError(f'driver must be "xrt" or "pynq", not {driver!r}')
    try:
        return import_module(f"facesieve.engines.card.{driver}").Card
    except (ImportError, OSError) as error:
        raise EngineError(f"the {driver} driver cannot start ({error}). {INSTALL[driver]}") from None


def shells(driver: str) -> Iterator[str]:
    """The shell of each card that the driver finds, in the order of their indices."""
    open_card = runtime(driver)
    if emulating():
        # The emulator makes up a card for any index. All handles to it are one, so to open it for a look
        # and close it again would stop a simulation that is running.
        yield "emulated"
        return
    for index in count():
        try:
            yield open_card(index).shell
        except IndexError:
            return
        except RUNTIME_ERRORS as error:
            raise EngineError(f"cannot open card {index} ({error})") from None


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
    if board(bitstream.platform) != board(shell):
        return (
            f"{bitstream.path} is for a {board(bitstream.platform)} and the card is a {board(shell)}. "
            "Build one for this card with `make xclbin`"
        )
    return None


def _advice(error: Exception) -> str:
    """What to do about a load that failed. XRT and PYNQ give the driver's errno only in words."""
    said = str(error).lower()
    if "busy" in said or f"context - {-errno.EBUSY}," in said:
        return (
            "Another process holds it. Stop that process, or choose another card."
            " If one was just killed, the card is being erased: try again in a few seconds"
        )
    if "deadlock" in said:
        return f"A kernel has hung on it. {RESET}"
    if "not supported" in said:
        return "Its shell is not the one that the bitstream was built for. Flash that shell, or rebuild"
    return "XRT's own message or `dmesg` says whether it is in use, has another shell, or needs a reset"


def _open(index: int, shell: str, bitstream: Bitstream, driver: str, guarded: bool) -> Device:
    name, key = f"card {index}", (index, driver, bitstream.uuid)
    if reason := misfit(bitstream, shell):
        raise EngineError(f"{name}: {reason}")
    if name in hung_cards():
        raise EngineError(f"{name} has still not finished an earlier pass. {RESET}")
    if (card := _loaded.get(key)) is None:
        if any(other[0] == index for other in _loaded):
            raise EngineError(
                f"{name} is open in this process with another bitstream or driver. Close that first"
            )
        try:
            card = runtime(driver)(index)
            card.load(bitstream)
            if guarded and not emulating():
                post_guard(card, bitstream.path, index, driver)
        except RUNTIME_ERRORS as error:
            card = None  # or the traceback would keep the card open
            raise EngineError(f"{name} did not take {bitstream.path} ({error}). {_advice(error)}") from None
        _loaded[key] = card
    return Device(name, card, bitstream)


def open_devices(
    xclbin: str | os.PathLike[str],
    devices: int | Sequence[int] | None = None,
    driver: str = "xrt",
    guarded: bool = True,
) -> list[Device]:
    """Load the bitstream on the cards with these indices or, by default, on every card that takes it.

    A card that is `guarded` is erased if this process dies while it holds that card.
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
