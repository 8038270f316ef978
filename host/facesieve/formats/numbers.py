"""Features as text. simdjson reads numbers, and orjson writes them, several times faster than numpy does."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import simdjson

from facesieve.errors import InputError
from facesieve.formats.columns import chunk_rows
from facesieve.standard import padded_dim

# The one float32 whose shortest decimal, read as float64 and then narrowed, gives its neighbour.
_ROUNDS_TWICE = np.uint32(0x15AE43FD).view(np.float32)
_WRAPPING = re.compile(r"np\.(?:float|int)\d+|[\[\]{}()]")


class Values:
    """Gathers features, one list of numbers at a time, into float64 arrays."""

    def __init__(self, dim: int) -> None:
        padded_dim(dim)
        self.dim, self.count = dim, 0
        self._array = np.empty((chunk_rows(dim), dim))

    @property
    def full(self) -> bool:
        return self.count == len(self._array)

    def add(self, numbers: Any) -> None:
        if len(numbers) != self.dim:
            raise InputError(f"the feature has {len(numbers)} values, but the first has {self.dim}")
        self._array[self.count] = numbers if isinstance(numbers, np.ndarray) else list(map(number, numbers))
        self.count += 1

    def take(self) -> np.ndarray:
        taken, self._array, self.count = self._array[: self.count], np.empty_like(self._array), 0
        return taken


def number(cell: Any) -> float:
    """One number, with a decimal point or a decimal comma."""
    try:
        return float(cell.replace(",", ".").replace("−", "-") if isinstance(cell, str) else cell)
    except (TypeError, ValueError):
        if cell in ("...", "…"):
            raise InputError("'...' stands where values were left out when the feature was printed") from None
        raise InputError(f"{cell!r:.40} is not a number" if cell != "" else "a number is missing") from None


def quick_json(text: str) -> Any:
    """A JSON list of numbers as an array, or an object as a dict with such arrays. Otherwise None."""

    def plain(value: Any) -> Any:
        if isinstance(value, simdjson.Array):
            array = np.frombuffer(value.as_buffer(of_type="d"))  # flattens nested lists
            return array if 0 < len(array) == len(value) else value.as_list()
        return value.as_dict() if isinstance(value, simdjson.Object) else value

    with suppress(ValueError, TypeError, RuntimeError, KeyError):
        found: Any = simdjson.Parser().parse(text)
        return (
            {key: plain(found[key]) for key in found} if isinstance(found, simdjson.Object) else plain(found)
        )
    return None


def number_list(cell: Any) -> Any:
    """A feature in one cell: a list, or one as JSON, Python, numpy or PostgreSQL prints it."""
    if isinstance(cell, str):
        text, cell = cell, quick_json(cell if cell.startswith("[") else f"[{cell}]")
        if cell is None:
            text = _WRAPPING.sub("", text).strip()
            parts = text.split(";") if ";" in text else text.split(",") if "," in text else text.split()
            cell = [part.strip() for part in parts]
    if isinstance(cell, np.ndarray):
        return cell
    if not isinstance(cell, list) or not cell:
        raise InputError("the feature is missing, or is not a list of numbers")
    return cell[0] if len(cell) == 1 and isinstance(cell[0], list) else cell  # a model's batch of one


def number_rows(values: np.ndarray) -> Iterator[bytes]:
    """Each row as a JSON list of the shortest decimals that read back to the same bits."""
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    elif values.dtype == np.float32 and (np.abs(values) == _ROUNDS_TWICE).any():
        values = values.astype(np.float64)
    return (orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY) for row in np.ascontiguousarray(values))
