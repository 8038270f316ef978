"""A feature as the standard encodes it: d values of one type, and the scalars that restore them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from facesieve.errors import InputError
from facesieve.native.jit import frozen
from facesieve.standard.arrays import real_array

DTYPES = tuple(np.dtype(name) for name in ("float64", "float32", "float16", "int8"))
FLOAT64, FLOAT32, FLOAT16, INT8 = range(4)  # how kernels name them
KINDS = {dtype: kind for kind, dtype in enumerate(DTYPES)}
STANDARD_DIMS = (128, 256, 512, 1024)
MAX_DIM = 4096

_STANDARD_NAMES = {"fp64": "float64", "fp32": "float32", "fp16": "float16"}
_CHUNK_VALUES = 1 << 20
_ABSENT = frozen(np.empty(0, np.float32))


def feature_dtype(dtype: DTypeLike) -> np.dtype:
    """One of the four types, from its numpy name or the standard's (`fp16`)."""
    try:
        name = _STANDARD_NAMES.get(dtype, dtype) if isinstance(dtype, str) else dtype
        found = np.dtype(name).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        found = None
    if dtype is None or found not in KINDS:
        raise InputError(f"the type must be float64, float32, float16 or int8, not {dtype!r}")
    return found


def padded_dim(dim: int) -> int:
    """The dimension that carries `dim` values under clause 5.2. Above 1024 there is no padding."""
    if isinstance(dim, bool) or not isinstance(dim, Integral) or not 1 <= dim <= MAX_DIM:
        raise InputError(f"the dimension must be a whole number from 1 to {MAX_DIM}, not {dim!r}")
    return next((size for size in STANDARD_DIMS if size >= dim), int(dim))


class Packed(NamedTuple):
    """Features as kernels take them: one Numba type, whatever the user's array was like."""

    values: np.ndarray  # int8 (rows, bytes), contiguous and in the machine's byte order
    kind: int
    scale: np.ndarray  # float32 (rows,), or empty for none
    offset: np.ndarray


class Features:
    """One feature, shape (d,), or several, shape (n, d), restored as `values * scale + offset`.

    `values` is kept without a copy if it is float64, float32, float16 or int8; bfloat16 becomes float32,
    and other real numbers float64. It may also be a tensor, a pandas or Arrow column of vectors, a list of
    vectors, or of shape (n, 1, d).

    `scale` and `offset` are each one number or one per row, and are held as float32, as the
    standard has them. `model` names the network that made the features.
    """

    __slots__ = ("model", "offset", "scale", "values")

    def __init__(
        self,
        values: ArrayLike,
        scale: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        model: str | None = None,
    ) -> None:
        self.values = _values(values)
        self.scale = None if scale is None else _scalars(scale, "scale", self.values.shape[:-1])
        self.offset = None if offset is None else _scalars(offset, "offset", self.values.shape[:-1])
        if model is not None and not isinstance(model, str):
            raise InputError(f"model must be a name, not {model!r}")
        self.model = model

    @property
    def dim(self) -> int:
        return self.values.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        dtype = self.values.dtype
        return dtype if dtype.isnative else dtype.newbyteorder("=")

    @property
    def scalars(self) -> int:
        """How many scalars a raw record carries: none, the scale, or the scale and the offset."""
        return 2 if self.offset is not None else int(self.scale is not None)

    def __len__(self) -> int:
        return len(self.values) if self.values.ndim == 2 else 1

    def __getitem__(self, rows: Any) -> Features:
        """Some rows, picked as numpy would. A single feature counts as one row."""
        if not isinstance(rows, slice) and (isinstance(rows, tuple | None) or np.ndim(rows) > 1):
            raise InputError(
                "Features take one index, a slice or a flat list of rows; index .values for more"
            )
        picked: Any = object.__new__(Features)
        single = self.values.ndim == 1
        picked.values, picked.scale, picked.offset = (
            part if part is None else (part[None] if single else part)[rows]
            for part in (self.values, self.scale, self.offset)
        )
        picked.model = self.model
        return picked

    def __repr__(self) -> str:  # never the values, which would put biometric data in logs
        return (
            f"Features({len(self)} × {self.dim} {self.dtype}, scalars={self.scalars}, model={self.model!r})"
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """For numpy, the restored features: `values` themselves where there are no scalars."""
        values = self.restore() if self.scalars else self.values
        return np.array(values, dtype) if copy else np.asarray(values, dtype)

    def restore(self) -> np.ndarray:
        """`values * scale + offset` in float64."""
        restored = self.values.astype(np.float64)
        if self.scale is not None:
            restored *= self.scale[..., None]
        if self.offset is not None:
            restored += self.offset[..., None]
        return restored

    def chunks(self, step: int = 0) -> Iterator[tuple[int, Features]]:
        """(first row, rows) in pieces of a few megabytes, so that no step copies a large input whole."""
        step = step or _CHUNK_VALUES // self.dim
        if len(self) <= step and self.values.ndim == 2:
            return iter(((0, self),))
        return ((start, self[start : start + step]) for start in range(0, len(self), step))

    def kernel_step(self) -> int:
        """How many rows to give a kernel at once: far more, if `packed` need not copy them."""
        values = self.values
        return (
            _CHUNK_VALUES
            * (32 if values.flags.c_contiguous and values.dtype.isnative else 1)
            // values.shape[-1]
        )

    def packed(self) -> Packed:
        values = np.ascontiguousarray(self.values, self.dtype)
        raw = (values if values.ndim == 2 else values[None]).view(DTYPES[INT8])
        raw.setflags(write=False)  # see `frozen`
        return Packed(raw, KINDS[values.dtype], _packed(self.scale, len(raw)), _packed(self.offset, len(raw)))

    def to_bytes(self) -> bytes:
        """A raw record for each row: the values, then padding that restores to zero, then the scalars."""
        records = np.zeros(len(self), record_dtype(self.dim, self.dtype, self.scalars))
        records["values"][:, : self.dim] = self.values
        for name, part in (("scale", self.scale), ("offset", self.offset))[: self.scalars]:
            records[name] = 1 if part is None else part
        if (padding := records["values"][:, self.dim :]).size:
            padding[:] = _padding(records)
        return records.tobytes()

    @classmethod
    def from_bytes(cls, data: Any, dim: int, dtype: DTypeLike, scalars: int = 0) -> Features:
        """The (n, dim) features in whole raw records, as `to_bytes` writes them. `data` is any buffer."""
        record = record_dtype(dim, dtype, scalars)
        try:
            records = np.frombuffer(data, record)
        except TypeError:
            raise InputError(f"raw records must be bytes, not {type(data).__name__}") from None
        except ValueError:
            raise InputError(
                f"{memoryview(data).nbytes} bytes are not whole records of {record.itemsize}: "
                f"{padded_dim(dim)} {feature_dtype(dtype)} values and {scalars} float32 scalars"
            ) from None
        if (padding := records["values"][:, dim:]).size:
            filled = padding.any(axis=1) & (padding != _padding(records)).any(axis=1)
            if filled.any():
                raise InputError(
                    f"row {filled.argmax()} has values in its padding, so its dimension is not {dim}"
                )
        scale, offset = records["scale"] if scalars else None, records["offset"] if scalars == 2 else None
        return cls(records["values"][:, :dim], scale, offset)

    @classmethod
    def concatenate(cls, parts: Sequence[Features]) -> Features:
        """The rows of one or more parts, in order. All have one dimension, type and model."""

        def scalars(name: str, absent: float) -> np.ndarray | None:
            found = [getattr(part, name) for part in parts]
            if all(each is None for each in found):
                return None
            pairs = zip(parts, found, strict=True)
            return np.hstack([np.full(len(part), absent, "f4") if x is None else x for part, x in pairs])

        values = np.vstack([part.values for part in parts])
        return cls(values, scalars("scale", 1), scalars("offset", 0), parts[0].model)


def as_features(features: Features | ArrayLike) -> Features:
    """`features` itself, an array's rows, or the rows of a list of `Features`."""
    if isinstance(features, Features):
        return features
    if not isinstance(features, list | tuple) or not any(isinstance(each, Features) for each in features):
        return Features(features)
    parts = [as_features(each) for each in features]
    if len(kinds := {(part.dim, part.dtype.name, part.model) for part in parts}) > 1:
        raise InputError(f"these features differ in dimension, type or model: {sorted(kinds, key=str)}")
    return Features.concatenate(parts)


def record_dtype(dim: int, dtype: DTypeLike, scalars: int) -> np.dtype:
    """The layout of one raw record."""
    if scalars not in (0, 1, 2):
        raise InputError(f"a record has 0, 1 or 2 scalars, not {scalars!r}")
    values = ("values", feature_dtype(dtype).newbyteorder("<"), (padded_dim(dim),))
    return np.dtype([values, ("scale", "<f4"), ("offset", "<f4")][: 1 + int(scalars)])


def _padding(records: np.ndarray) -> np.ndarray:
    """For each record, as a column, the value of its type that comes nearest to restoring to zero."""
    dtype = records["values"].dtype
    if "offset" not in (records.dtype.names or ()):
        return np.zeros((len(records), 1), dtype)
    with np.errstate(all="ignore"):
        ideal = np.nan_to_num(0.0 - records["offset"] / records["scale"].astype(np.float64))
    if dtype == np.int8:
        return np.rint(ideal).clip(-128, 127).astype(dtype)[:, None]
    return ideal.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)[:, None]


def _values(given: ArrayLike) -> np.ndarray:
    values = real_array(given, "features")
    if values.ndim == 3 and values.shape[1] == 1:  # each row from a batch of one
        values = values[:, 0]
    if values.ndim not in (1, 2) or not 1 <= values.shape[-1] <= MAX_DIM:
        raise InputError(
            f"features must have shape (d,) or (n, d), d from 1 to {MAX_DIM}, not {values.shape}"
        )
    if values.dtype.kind == "f" or values.dtype == DTYPES[INT8]:
        return values
    if values.size and max(int(values.max()), -int(values.min())) > 2**53:
        raise InputError("features hold whole numbers above 2**53, which float64 would round")
    return values.astype(np.float64)


def _scalars(given: ArrayLike, name: str, shape: tuple[int, ...]) -> np.ndarray:
    exact = real_array(given, name)
    if exact.size == 1:
        exact = exact.reshape(())
    elif exact.shape in (shape, (*shape, 1)):
        exact = exact.reshape(shape)
    else:
        raise InputError(f"{name} must be one number or one per row, not shape {exact.shape}")
    with np.errstate(over="ignore", under="ignore"):
        scalars = exact.astype(np.float32)
    bad = ~np.isfinite(scalars) | ((scalars == 0) != (exact == 0))
    rule = "it must be finite and fit float32"
    if name == "scale" and not bad.any():
        bad, rule = scalars < 0, "it cannot be negative"
    if bad.any():
        raise InputError(f"the {name} of row {bad.argmax()} is {exact.flat[bad.argmax()]}: {rule}")
    return np.broadcast_to(scalars, shape)


def _packed(scalars: np.ndarray | None, count: int) -> np.ndarray:
    return _ABSENT if scalars is None else frozen(np.full(count, scalars, np.float32))
