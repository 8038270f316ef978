"""A request's JSON, with its features read straight into arrays. A Python float for each takes far longer."""

from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import simdjson


def loads(text: bytes) -> Any:
    """`orjson.loads`, but lists of features may come as float64 arrays. Anything odd is left to orjson."""
    with suppress(ValueError, TypeError, IndexError, RuntimeError):
        fields = _fields(simdjson.Parser().parse(text), ("features", "a", "b"))
        # simdjson flattens any nesting, so every list must be accounted for.
        outline = orjson.dumps(fields, lambda array: [[]] * len(array) if array.ndim == 2 else [])
        if outline.count(b"[") == text.count(b"["):
            return fields
    return orjson.loads(text)


def _fields(node: Any, numeric: tuple[str, ...]) -> dict[str, Any]:
    names, fields = list(node.keys()) if isinstance(node, simdjson.Object) else [], {}
    if len(set(names)) < len(names) or not "".join(names).isidentifier() or len(names) > 16:
        raise ValueError  # simdjson looks for a name one field at a time, and ends it at a NUL
    for name in names:
        value = node[name]
        if isinstance(value, simdjson.Object):
            value = _fields(value, ("values",)) if name in numeric else value.as_dict()
        elif isinstance(value, simdjson.Array):
            value = _array(value) if name in numeric else value.as_list()
        fields[name] = value
    return fields


def _array(node: Any) -> np.ndarray:
    rows = set(map(len, node)) if isinstance(node[0], simdjson.Array) else ()
    if len(rows) > 1:
        raise ValueError
    return np.frombuffer(node.as_buffer(of_type="d")).reshape(len(node), *rows)
