"""How kernels are compiled and cached."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit, types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

_PACKAGE = Path(__file__).parents[1]
_FOUNDATIONS = ("native", "standard", "sieve")

# Kernels allocate nothing, so they need no reference counts (_nrt). They never reorder arithmetic.
_OPTIONS = {"nogil": True, "fastmath": False, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Parts of kernels, which Python cannot call: `inline` melts into its caller, `routine` need not.
routine: Any = njit(no_cpython_wrapper=True, forceinline=False, **_OPTIONS)
inline: Any = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
# For a large part with one caller: Numba pastes it in, and so does not first compile it on its own.
once: Any = njit(inline="always", **_OPTIONS)


@intrinsic
def stay_apart(_: Any) -> Any:
    """Keep the enclosing routine from melting into a large caller, where its loop would lack registers."""
    return types.void(), lambda _, builder, *__: builder.function.attributes.add("noinline")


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


class _Loader:
    """A target context that does not refresh. That imports all that compiling needs, and SciPy too, which
    takes a third of a second and is of no use to a cached kernel."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return (lambda: None) if name == "refresh" else getattr(self._context, name)


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return super().load_overload(sig, _Loader(target_context))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, free of the GIL, and keep the machine code on disk."""
    # Numba notices edits to a kernel's own file only. It names the cache after the function, so a digest
    # in that name keeps it from running stale code when something that the kernel calls has changed.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    compiled = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache folder is writable
        compiled._cache = _Cache(function)
    return compiled
