"""The engines that scan a gallery, and the choice between them."""

from __future__ import annotations

import os
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from facesieve.errors import EngineError, InputError

if TYPE_CHECKING:
    from facesieve.sieve import Engine

XCLBIN_VARIABLE = "FACESIEVE_XCLBIN"


def emulating() -> bool:
    """Whether XRT talks to Vitis's simulator in place of a card."""
    return "XCL_EMULATION_MODE" in os.environ


def card_addresses() -> list[str]:
    """The PCI addresses of the cards that XRT's kernel driver has taken. Finding them loads nothing."""
    return sorted(path.name for path in Path("/sys/bus/pci/drivers/xocl").glob("*:*"))


def named_xclbin(xclbin: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """`xclbin`, or else the bitstream that the environment names."""
    if not (xclbin := xclbin or os.environ.get(XCLBIN_VARIABLE)):
        raise EngineError(
            f"the card engine needs a bitstream: set {XCLBIN_VARIABLE} to an .xclbin file. "
            "`facesieve devices` shows what else is missing"
        )
    return xclbin


def resolve(engine: str | Engine, xclbin: str | os.PathLike[str] | None = None) -> Engine:
    """The engine that "auto", "cpu" or "card" stands for. An engine object is returned as it is.

    `xclbin` names the card's bitstream, in place of the variable FACESIEVE_XCLBIN.
    """
    if not isinstance(engine, str | type) and all(hasattr(engine, a) for a in ("search", "forget", "close")):
        return engine
    if not isinstance(engine, str) or engine not in ("auto", "cpu", "card"):
        raise InputError(f'engine must be "auto", "cpu", "card" or an engine object, not {engine!r}')
    xclbin = named_xclbin(xclbin) if engine == "card" else xclbin or os.environ.get(XCLBIN_VARIABLE)
    if engine != "cpu" and xclbin:
        if engine == "card" or emulating() or card_addresses():
            from facesieve.engines.auto import AutoEngine
            from facesieve.engines.card.engine import CardEngine

            open_card = partial(CardEngine, Path(xclbin).absolute())
            return open_card() if engine == "card" else AutoEngine(open_card)
        message = f"searching on the CPU: there is no card for {xclbin}. See `facesieve devices`"
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    from facesieve.engines.cpu import CpuEngine

    return CpuEngine()
