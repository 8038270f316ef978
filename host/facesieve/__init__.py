"""Exact face-feature comparison and top-K retrieval to DB4403/T 165—2021."""

from importlib import import_module
from typing import Any

from facesieve.errors import EngineError, FacesieveError, InputError, ServiceError, StorageError, UnknownIdError

# Names load on first use, so that `import facesieve` and `facesieve --help` do not wait for Numba.
_HOMES = {
    "Features": "standard",
    "compare": "standard",
    "quantize": "standard",
    "CpuEngine": "engines.cpu",
    "CardEngine": "engines.card",
    "RayEngine": "engines.cluster",
    "Gallery": "gallery",
    "Match": "gallery",
    "Matches": "gallery",
    "read_features": "formats",
    "connect": "client",
    "search_many": "client",
}
__all__ = ["EngineError", "FacesieveError", "InputError", "ServiceError", "StorageError", "UnknownIdError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'facesieve' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"facesieve.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
