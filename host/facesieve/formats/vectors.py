"""From a cell to the features in it, whatever the format of its file."""

import ast
import base64
import math
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import orjson

from facesieve.errors import InputError
from facesieve.formats.hints import Hints
from facesieve.standard import padded_dim
from facesieve.standard.features import feature_dtype

_SINGULAR = ("feature", "embedding", "vector", "encoding", "descriptor")
FEATURE_NAMES = [name + ending for name in _SINGULAR for ending in ("", "s")]

_HEX = re.compile(r"(?:\\x|0x)?([0-9a-fA-F]{32,})")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32,}={0,2}")
_CONTAINERS = (b"\x93NUMPY", b"\x80\x02c", b"\x80\x03c", b"\x80\x04\x95", b"\x80\x05\x95")  # .npy and pickles
# What numpy and PyTorch print around numbers.
_DECORATION = re.compile(r"np\.\w+\(([^()]*)\)|array|tensor|,\s*(?:dtype|device|grad_fn)=[^,)]*")
_INNERMOST_LIST = re.compile(r"[\[({]([^\[\](){}]*)[\])}]")


def read_cell(cell: Any, hints: Hints) -> np.ndarray:
    """The one or more features in `cell`, with shape (n, d)."""
    if isinstance(cell, str):
        cell = _parsed(cell.strip())
    if isinstance(cell, dict):
        return read_cell(_inside(cell), hints)
    if isinstance(cell, bytes):
        cell = _unpacked(cell, hints)
    if isinstance(cell, np.ndarray):
        return cell.reshape(matrix_shape(cell.shape))
    if not isinstance(cell, list | tuple) or not cell:
        raise InputError("the feature is missing, or is not a list of numbers")
    if isinstance(cell[0], list | tuple | dict):
        faces = [read_cell(each, hints) for each in cell]
        if len(dims := {face.shape[1] for face in faces}) > 1 or dims == {1}:
            raise InputError(
                f"the cell holds lists of {sorted(dims)} values, which are not faces of one model"
            )
        return np.concatenate(faces)
    try:
        return _row(cell)
    except (struct.error, OverflowError):
        return _row([number(each) for each in cell])


def plain_rows(texts: Iterable[str], dim: int) -> np.ndarray | None:
    """The quick way to rows, if each text is `dim` numbers between commas, as JSON spells them."""
    pack = struct.Struct(f"{dim}d").pack
    packed = bytearray()
    try:
        for text in texts:
            if "u" in text or "l" in text:  # true and false would pass for numbers
                return None
            packed += pack(*orjson.loads(f"[{text}]"))
    except (orjson.JSONDecodeError, struct.error):
        return None
    return np.frombuffer(packed).reshape(-1, dim)


def number(cell: Any) -> float:
    """One number, with a decimal point or a decimal comma."""
    try:
        return float(cell.replace(",", ".").replace("−", "-") if isinstance(cell, str) else cell)
    except (TypeError, ValueError, OverflowError):
        if str(cell) in ("...", "…"):
            raise InputError("'...' stands where values were left out when the feature was printed") from None
        raise InputError(f"{cell!r:.40} is not a number" if str(cell) else "a number is missing") from None


def is_number(cell: Any) -> bool:
    try:
        return isinstance(cell, str | Real) and number(cell) is not None
    except InputError:
        return False


def dimension_in(cell: Any, hints: Hints) -> int:
    """The dimension of the features in `cell`, or 0 if it holds something else."""
    with suppress(InputError):
        return 0 if is_number(cell) else read_cell(cell, hints).shape[1]
    return 0


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """(n, d) for one feature, for several, or for a model's stacked outputs, such as (n, d, 1, 1)."""
    if not shape or sum(size != 1 for size in shape[1:]) > 1:
        raise InputError(f"features must have shape (d,) or (n, d), not {shape}")
    count, dim = (1, shape[0]) if len(shape) == 1 else (shape[0], math.prod(shape[1:]))
    padded_dim(dim)
    return count, dim


def _row(numbers: Any) -> np.ndarray:
    """`struct` takes Python's floats three times as fast as `np.array`, and takes no text or None for one."""
    return np.ndarray((1, len(numbers)), np.float64, struct.Struct(f"{len(numbers)}d").pack(*numbers))


def _parsed(text: str) -> Any:
    """What JSON, Python, numpy, PyTorch or a database printed, as lists, dicts or bytes."""
    if text.startswith("["):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
    if digits := _HEX.fullmatch(text):
        with suppress(ValueError):
            return bytes.fromhex(digits[1])
    elif _BASE64.fullmatch(text):
        with suppress(ValueError):
            return base64.b64decode(text)
    text = _DECORATION.sub(r"\1", text)
    if ":" in text:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    only_lists = not _INNERMOST_LIST.sub("", text).strip("[](){}, \t\r\n")
    lists = [_split(each) for each in (_INNERMOST_LIST.findall(text) if only_lists else [text])]
    return lists[0] if len(lists) == 1 else lists


def _split(text: str) -> list[str]:
    separator = ";" if ";" in text else "," if "," in text else None
    return [part.strip() for part in text.split(separator)]


def _inside(cell: dict[Any, Any]) -> Any:
    """The feature in a face's record, or the values of a typed array as JavaScript writes it."""
    indices = [str(index) for index in range(len(cell))]
    if cell.keys() == set(indices):
        return [cell[index] for index in indices]
    return next((cell[name] for name in FEATURE_NAMES if name in cell), None)


def _unpacked(blob: bytes, hints: Hints) -> np.ndarray:
    if blob.startswith(_CONTAINERS):
        raise InputError("the feature is a pickle or a whole .npy file: save its values alone, by tobytes()")
    if hints.value_type is None:
        cause = (
            f"the feature is {len(blob)} bytes, such as {len(blob) // 4} float32 or {len(blob) // 8} float64"
        )
        raise hints.error(cause, "name the type of its values with {value_type}")
    dtype = feature_dtype(hints.value_type)
    if len(blob) % dtype.itemsize:
        raise InputError(f"the feature's {len(blob)} bytes are not whole {dtype} values")
    return np.frombuffer(blob, dtype.newbyteorder("<"))
