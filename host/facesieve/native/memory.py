"""Raw memory for kernels: typed pointers, stack space, prefetches and atomics.

A pointer is indexed like an array, and `pointer + n` moves it by n elements. Nothing checks bounds.
"""

import mmap
import operator
import os
from contextlib import suppress
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

Pointer = Any
LINE = 64  # bytes in a cache line
I32, I64 = ir.IntType(32), ir.IntType(64)


def anonymous_memory(size: int) -> mmap.mmap:
    """Zeroed private memory that costs nothing until it is written, in huge pages where there are any."""
    buffer = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call to an LLVM intrinsic or a C function."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def emit_address(context: Any, builder: Any, kind: Any, source: Any, target: Any) -> Any:
    """Emit a pointer of the type `target`, from an integer, another pointer, bytes or an array."""
    if isinstance(kind, types.Integer):
        return builder.inttoptr(source, target)
    if isinstance(kind, types.Buffer):
        source = context.make_array(kind)(context, builder, source).data
    return builder.bitcast(source, target)


@intrinsic
def pointer(_: Any, source: Any, dtype: Any) -> Any:
    """A pointer to `dtype` at an integer address, at another pointer, or at the data of bytes or an array."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return emit_address(context, builder, source, args[0], context.get_value_type(result))

    return result(source, dtype), emit


@intrinsic
def aligned(_: Any, array: Any) -> Any:
    """The address of the first whole cache line of an array, which must have a line to spare."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, I64)
        return builder.and_(builder.add(address, I64(LINE - 1)), I64(-LINE))

    return types.int64(array), emit


@type_callable(operator.add)
def _type_advance(_: Any) -> Any:
    return lambda a, b: a if isinstance(a, types.CPointer) and isinstance(b, types.Integer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.intp)])


@intrinsic(prefer_literal=True)
def scratch(_: Any, dtype: Any, count: Any) -> Any:
    """Uninitialised stack space for a constant `count` of elements, until the calling function returns."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            space = builder.alloca(ir.ArrayType(context.get_data_type(result.dtype), count.literal_value))
        space.align = LINE
        return builder.bitcast(space, context.get_value_type(result))

    return result(dtype, count), emit


@intrinsic
def prefetch(_: Any, where: Any) -> Any:
    """Start reading a cache line. Any address is safe."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.bitcast(args[0], cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(where), emit


@intrinsic
def acquire(_: Any, where: Any) -> Any:
    """Read a value that other threads write, and see all that they wrote before it."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(where.dtype)
        return builder.load_atomic(args[0], "acquire", where.dtype.bitwidth // 8, typ=kind)

    return where.dtype(where), emit


@intrinsic
def release(_: Any, where: Any, _value: Any) -> Any:
    """Write a value that other threads `acquire`."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store_atomic(args[1], args[0], "release", where.dtype.bitwidth // 8)

    return types.void(where, where.dtype), emit


@intrinsic
def give_way(_: Any) -> Any:
    """Let another thread have this core."""

    def emit(_context: Any, builder: Any, *_: Any) -> None:
        call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", I32)

    return types.void(), emit


@intrinsic
def replace(_: Any, where: Any, _expected: Any, _value: Any) -> Any:
    """Change an integer if it holds what is expected, in one step, and return whether it did."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "seq_cst", "seq_cst"), 1)

    return types.boolean(where, where.dtype, where.dtype), emit


def _atomic(operation: str) -> Any:
    def typer(_: Any, where: Any, _value: Any) -> Any:
        def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, args[0], args[1], "seq_cst")

        return where.dtype(where, where.dtype), emit

    return intrinsic(typer)


# Each changes an integer in one step and returns what it held before.
fetch_add = _atomic("add")
exchange = _atomic("xchg")
