"""How kernels are compiled and cached."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

_PACKAGE = Path(__file__).parents[1]
_FOUNDATIONS = ("native", "standard", "sieve")

# Kernels allocate nothing, so they need no reference counts (_nrt). They never reorder arithmetic.
_OPTIONS = {"nogil": True, "fastmath": False, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Parts of kernels, which Python cannot call: `inline` melts into its caller, `routine` need not.
routine: Any = njit(no_cpython_wrapper=True, forceinline=False, **_OPTIONS)
inline: Any = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)

once: Any = inline


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba would compile a kernel twice if it saw both kinds of array."""
    view = array.view()
    view.setflags(write=False)
    return view


@cache
def _digest(folder: Path) -> str:
    folders = {folder, *(_PACKAGE / name for name in _FOUNDATIONS)}
    sources = sorted(path for each in folders for path in each.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, free of the GIL, and keep the machine code on disk."""
    # Numba notices edits to a kernel's own file only. It names the cache after the function, so a digest
    # in that name keeps it from running stale code when something that the kernel calls has changed.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache folder is writable
        return njit(**_OPTIONS)(function)
