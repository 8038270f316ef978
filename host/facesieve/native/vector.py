"""Fixed-width vectors for kernels. LLVM splits each into whatever registers the CPU has.

`+ - * & | ^ << >>` work lane by lane, with a vector or a scalar on the right. Floats round as IEEE 754
says at every step, so results are the same on every CPU; only `multiply_add` may fuse.
"""

import operator
from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from facesieve.native.memory import I32, call

Vector = Any


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"Vector({self.dtype}, {lanes})")


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        )


def shuffle(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    """Emit the vector of the given lanes of `a` followed by `b`."""
    picks = list(lanes)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def spread(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector with `scalar` in every lane."""
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return shuffle(builder, one, one, [0] * lanes)


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments as vectors like the first."""
    like = signature.args[0]
    return [
        value if kind == like else spread(builder, context.cast(builder, value, kind, like.dtype), like.lanes)
        for kind, value in zip(signature.args, args, strict=True)
    ]


def _operator(function: Any, on_integers: str, on_floats: str = "") -> None:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = on_floats if isinstance(signature.args[0].dtype, types.Float) else on_integers
        return getattr(builder, name)(*_operands(context, builder, signature, args))

    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, VectorType) else None)
    lower_builtin(function, VectorType, types.Any)(emit)


_operator(operator.add, "add", "fadd")
_operator(operator.sub, "sub", "fsub")
_operator(operator.mul, "mul", "fmul")
_operator(operator.and_, "and_")
_operator(operator.or_, "or_")
_operator(operator.xor, "xor")
_operator(operator.lshift, "shl")
_operator(operator.rshift, "lshr")


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in each of a constant number of lanes."""
    result = VectorType(value, lanes.literal_value)
    return result(result.dtype, lanes), lambda _, builder, __, args: spread(builder, args[0], result.lanes)


@intrinsic(prefer_literal=True)
def load(_: Any, where: Any, lanes: Any) -> Any:
    """A constant number of elements from a pointer, at any alignment."""
    result = VectorType(where.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], context.get_value_type(result).as_pointer()), align=1)

    return result(where, lanes), emit


@intrinsic
def store(_: Any, where: Any, vector: Any) -> Any:
    """Write a vector's bytes at a pointer, at any alignment."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[1], builder.bitcast(args[0], args[1].type.as_pointer()), align=1)

    return types.void(where, vector), emit


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Integer lanes, taken as signed, as floats or as integers of another size; or floats as wider ones."""
    source, result = vector.dtype, VectorType(dtype.instance_type, vector.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if isinstance(result.dtype, types.Float):
            change = builder.fpext if isinstance(source, types.Float) else builder.sitofp
        else:
            change = builder.sext if result.dtype.bitwidth > source.bitwidth else builder.trunc
        return change(args[0], context.get_value_type(result))

    return result(vector, dtype), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the CPU can. For bounds only, never for a distance."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.fmuladd.v{a.lanes}f{a.dtype.bitwidth}"
        return call(builder, name, args[0].type, *_operands(context, builder, signature, args))

    return a(a, b, c), emit


@intrinsic
def at_least(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i is set unless `a[i] < b[i]`. Integer lanes are unsigned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.fcmp_unordered if isinstance(a.dtype, types.Float) else builder.icmp_unsigned
        flags = compare(">=", *_operands(context, builder, signature, args))
        return builder.zext(builder.bitcast(flags, ir.IntType(a.lanes)), ir.IntType(64))

    return types.int64(a, b), emit


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of two floats, lane by lane."""
    return a(a, b), lambda _, builder, __, args: _larger(builder, *args)


def _fold(builder: Any, vector: Any, join: Any) -> Any:
    while (half := vector.type.count // 2) > 0:
        lower, upper = (shuffle(builder, vector, vector, range(at, at + half)) for at in (0, half))
        vector = join(lower, upper)
    return builder.extract_element(vector, I32(0))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order: the upper half is added to the lower until one is left."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _fold(builder, args[0], builder.fadd if isinstance(vector.dtype, types.Float) else builder.add)

    return vector.dtype(vector), emit


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest lane of floats."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _fold(builder, args[0], lambda a, b: _larger(builder, a, b))

    return vector.dtype(vector), emit


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))
