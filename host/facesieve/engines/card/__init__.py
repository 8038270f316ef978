"""Search on Alveo cards. docs/kernels.md follows a query from here to the sorter and back."""

from typing import Any

__all__ = ["CardEngine"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that reading a build's parameters does not wait for Numba.
    if name != "CardEngine":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from facesieve.engines.card.engine import CardEngine

    return CardEngine
