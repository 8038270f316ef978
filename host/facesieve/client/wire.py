"""What the client and the service agree on.

A binary body is one line of JSON, then the raw records of the features that the line describes.
"""

import re
from collections.abc import Sequence
from typing import Any

import orjson

from facesieve.errors import InputError
from facesieve.standard import Features
from facesieve.standard.features import record_dtype

JSON, BINARY = "application/json", "application/octet-stream"
TOKEN = re.compile(r"[!-~]+")  # what a header can carry


def pack(message: dict[str, Any]) -> bytes:
    """The binary body of a message, some of whose values are `Features`."""
    records = []

    def describe(features: Any) -> dict[str, Any]:
        records.append(features.to_bytes())
        return {
            "shape": features.values.shape,
            "dtype": features.dtype.name,
            "scalars": features.scalars,
            "model": features.model,
        }

    try:
        line = orjson.dumps(message, describe, orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError as error:
        raise InputError(f"the ids, subjects or tags cannot be sent: {error}") from None
    return b"".join([line, *records])


def unpack(
    records: bytes, shape: Sequence[int], dtype: str, scalars: int, model: str | None
) -> tuple[Features, bytes]:
    """The features at the start of `records`, and the bytes after them."""
    size = record_dtype(shape[-1], dtype, scalars).itemsize * (shape[0] if len(shape) == 2 else 1)
    if len(records) < size:
        raise InputError(f"the records of shape {list(shape)} take {size} bytes, but {len(records)} came")
    features = Features.from_bytes(records[:size], shape[-1], dtype, scalars)
    features.model = model
    return features if len(shape) == 2 else features[0], records[size:]
