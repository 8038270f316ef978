"""Exact face-feature comparison and top-K retrieval to DB4403/T 165—2021."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from facesieve.errors import (
    EngineError,
    FacesieveError,
    InputError,
    ServiceError,
    StorageError,
    UnknownIdError,
)

if TYPE_CHECKING:  # for editors and type checkers
    from facesieve.client import connect, search_many
    from facesieve.engines.card import CardEngine
    from facesieve.engines.cluster import RayEngine
    from facesieve.engines.cpu import CpuEngine
    from facesieve.formats import read_features
    from facesieve.gallery import Gallery, Match, Matches
    from facesieve.standard import Features, compare, quantize

# Nothing calls home. These libraries report their use unless told not to, and read this when imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Hugging Face's client, and hf_xet beneath it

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
__all__ = [
    "CardEngine",
    "CpuEngine",
    "EngineError",
    "FacesieveError",
    "Features",
    "Gallery",
    "InputError",
    "Match",
    "Matches",
    "RayEngine",
    "ServiceError",
    "StorageError",
    "UnknownIdError",
    "compare",
    "connect",
    "quantize",
    "read_features",
    "search_many",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'facesieve' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"facesieve.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
