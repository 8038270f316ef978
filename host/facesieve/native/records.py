"""Records with named fields, which kernels read and write in place.

A class's annotations are its layout, as in C:

    class Queue(Record):
        count: int
        keys: Float32s

In a kernel, `Queue(where)` is the record at an address, a pointer or an array's data. Fields are attributes,
`queue[i]` is the i-th record from that one on, and `field(queue, "count")` points at one field, for an
atomic step. In Python, `Queue.dtype` is the same layout for numpy, and `Queue.new(...)` fills one in.
"""

import operator
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from facesieve.native.memory import I64, Pointer, emit_address

# Fields that point at numbers.
Bytes = Annotated[Pointer, np.uint8]
Int8s = Annotated[Pointer, np.int8]
UInt16s = Annotated[Pointer, np.uint16]
Int32s = Annotated[Pointer, np.int32]
Int64s = Annotated[Pointer, np.int64]
Float32s = Annotated[Pointer, np.float32]
Float64s = Annotated[Pointer, np.float64]

Self = TypeVar("Self")
_ADDRESS = np.dtype(np.int64)


class Record:
    """Fields are numbers, pointers to numbers, pointers to other records, or tuples of numbers.

    `class Shared(Record, align=LINE)` pads each record, so that two threads' records share no cache line.
    """

    dtype: ClassVar[np.dtype]
    numba_type: ClassVar[Any]

    def __init__(self, where: Any) -> None:
        raise TypeError("only a kernel can point at a record")

    def __getitem__(self: Self, index: int) -> Self:
        raise TypeError("only a kernel can point at a record")

    def __init_subclass__(cls, align: int = 1) -> None:
        hints = get_type_hints(cls, include_extras=True)
        kinds = {name: _kinds(hint) for name, hint in hints.items() if name not in Record.__annotations__}
        packed: Any = np.dtype([(name, stored) for name, (stored, _) in kinds.items()], align=True)
        size = packed.itemsize + -packed.itemsize % align
        offsets = [packed.fields[name][1] for name in kinds]
        formats = [packed[name] for name in kinds]
        cls.dtype = np.dtype({"names": list(kinds), "formats": formats, "offsets": offsets, "itemsize": size})
        fields = {name: (packed.fields[name][1], kind) for name, (_, kind) in kinds.items()}
        cls.numba_type = RecordType(f"{cls.__module__}.{cls.__name__}", fields, size)

        type_callable(cls)(lambda _: lambda where: cls.numba_type)
        lower_builtin(cls, types.Any)(_emit_record)

    @classmethod
    def new(cls, **fields: Any) -> np.ndarray:
        """An array of one record. An array stands for its address, so it must outlive the record."""
        record = np.zeros(1, cls.dtype)
        for name, value in fields.items():
            record[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
        return record


def _kinds(hint: Any) -> tuple[np.dtype, Any]:
    """A field's type for numpy, and for Numba."""
    if get_origin(hint) is Annotated:
        return _ADDRESS, types.CPointer(from_dtype(np.dtype(get_args(hint)[1])))
    if get_origin(hint) is tuple:
        stored, kind = _kinds(get_args(hint)[0])
        return np.dtype((stored, len(get_args(hint)))), types.UniTuple(kind, len(get_args(hint)))
    if issubclass(hint, Record):
        return _ADDRESS, hint.numba_type
    if issubclass(hint, tuple):
        parts = {name: _kinds(part) for name, part in get_type_hints(hint).items()}
        stored = np.dtype([(name, stored) for name, (stored, _) in parts.items()], align=True)
        return stored, types.BaseTuple.from_types([kind for _, kind in parts.values()], hint)
    stored = np.dtype(np.int64 if hint is int else hint)
    return stored, from_dtype(stored)


class RecordType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, Any]], size: int) -> None:
        self.fields = fields  # name -> (offset, type)
        self.size = size
        super().__init__(name)


register_model(RecordType)(models.OpaqueModel)


def _emit_record(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return emit_address(context, builder, signature.args[0], args[0], cgutils.voidptr_t)


def _emit_field(context: Any, builder: Any, kind: RecordType, record: Any, name: str) -> Any:
    offset, field_kind = kind.fields[name]
    return builder.bitcast(
        builder.gep(record, [I64(offset)]), context.get_value_type(field_kind).as_pointer()
    )


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, kind: RecordType, name: str) -> Any:
        return kind.fields[name][1] if name in kind.fields else None


@lower_getattr_generic(RecordType)
def _emit_get(context: Any, builder: Any, kind: RecordType, record: Any, name: str) -> Any:
    return builder.load(_emit_field(context, builder, kind, record, name))


@lower_setattr_generic(RecordType)
def _emit_set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    record, value = args
    builder.store(value, _emit_field(context, builder, signature.args[0], record, name))


@type_callable(operator.getitem)
def _type_later(_: Any) -> Any:
    return lambda a, b: a if isinstance(a, RecordType) and isinstance(b, types.Integer) else None


@lower_builtin(operator.getitem, RecordType, types.Integer)
def _emit_later(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, index_kind = signature.args
    index = context.cast(builder, args[1], index_kind, types.int64)
    return builder.gep(args[0], [builder.mul(index, I64(kind.size))])


@intrinsic(prefer_literal=True)
def field(_: Any, record: Any, name: Any) -> Any:
    """A pointer to one field of a record."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _emit_field(context, builder, record, args[0], name.literal_value)

    return types.CPointer(record.fields[name.literal_value][1])(record, name), emit
