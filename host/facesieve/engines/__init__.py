"""The engines that scan a gallery, and the choice between them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from facesieve.errors import EngineError, InputError

if TYPE_CHECKING:
    from facesieve.sieve import Engine

XCLBIN_VARIABLE = "FACESIEVE_XCLBIN"


def resolve(engine: str | Engine, xclbin: str | os.PathLike[str] | None = None) -> Engine:
    """The engine that "auto", "cpu" or "card" stands for. An engine object is returned as it is.

    `xclbin` names the card's bitstream, in place of the variable FACESIEVE_XCLBIN.
    """
    if not isinstance(engine, str) and all(hasattr(engine, name) for name in ("search", "forget", "close")):
        return engine
    if not isinstance(engine, str) or engine not in ("auto", "cpu", "card"):
        raise InputError(f'engine must be "auto", "cpu", "card" or an engine object, not {engine!r}')
    xclbin = xclbin or os.environ.get(XCLBIN_VARIABLE)
    if engine == "card":
        if not xclbin:
            raise EngineError(
                f"the card engine needs a bitstream: set {XCLBIN_VARIABLE} to an .xclbin file. "
                "`facesieve devices` shows what else is missing"
            )
        from facesieve.engines.card import CardEngine

        return CardEngine(xclbin)

    from facesieve.engines.cpu import CpuEngine

    return CpuEngine()
