"""How kernels and their parts are declared.

A *kernel* is called from Python, runs free of the GIL, and is kept on disk once compiled. A *routine* or an
*inline* is a part of kernels, which Python cannot call.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from facesieve.native.cache import keep_on_disk
from facesieve.native.compiler import PartCompiler

# Kernels allocate nothing, so they need no reference counts (_nrt). They never reorder arithmetic.
_OPTIONS = {"nogil": True, "fastmath": False, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_PART_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": PartCompiler, **_OPTIONS}

routine: Any = njit(forceinline=False, **_PART_OPTIONS)
inline: Any = njit(forceinline=True, **_PART_OPTIONS)  # it always melts into its caller


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, or load what an earlier process compiled."""
    return keep_on_disk(njit(**_OPTIONS), function)


@intrinsic
def stay_apart(_: Any) -> Any:
    """Keep the enclosing routine from melting into a large caller, where its loop would lack registers."""
    return types.void(), lambda _, builder, *__: builder.function.attributes.add("noinline")


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba would compile a kernel twice if it saw both kinds of array."""
    view = array.view()
    view.setflags(write=False)
    return view


# A fork waits for another thread's compiling to end, or the child would wait for that thread for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
