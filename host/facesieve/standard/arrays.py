"""Numbers as numpy arrays, from the forms in which models and tables hand them over."""

from contextlib import suppress
from typing import Any

import numpy as np

from facesieve.errors import InputError


def real_array(given: Any, name: str) -> np.ndarray:
    """An array, a tensor, a column of vectors or a list of any of these, with no value changed."""
    if type(given) is np.ndarray and given.dtype.kind in "fi" and given.itemsize <= 8:
        return given  # the usual case, by the shortest way
    if np.ma.is_masked(given):
        raise InputError(f"{name} has masked entries")
    try:
        array = _unwrapped(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as rows of numbers, all of one length: {error}") from None
    if array.dtype.kind not in "fiu" or array.dtype.itemsize > 8:
        found = array.dtype if isinstance(given, np.ndarray) or array.ndim else type(given).__name__
        raise InputError(f"{name} must be real numbers of at most 64 bits, not {found}")
    return array


def _unwrapped(given: Any) -> np.ndarray:
    if isinstance(given, list | tuple):
        return _stacked(given)
    if hasattr(given, "detach"):  # PyTorch's, which may be on a GPU or have a gradient
        given = given.detach().cpu()
        given = given.float() if str(given.dtype) == "torch.bfloat16" else given
    array = np.asarray(given)
    if array.dtype == object and array.ndim:  # as pandas and Arrow give a column of vectors
        return _stacked(array.tolist())
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _stacked(cells: list[Any] | tuple[Any, ...]) -> np.ndarray:
    with suppress(ValueError, TypeError, RuntimeError):  # most lists need no help
        if (array := np.asarray(cells)).dtype.kind not in "OV":
            return array
    rows = [_unwrapped(cell) for cell in cells]
    for index, row in enumerate(rows):
        if row.ndim == 0 and (row.dtype == object or row != row):
            raise ValueError(f"row {index} is missing, or is not a vector")
        if row.shape != rows[0].shape:
            raise ValueError(f"row {index} has shape {row.shape}, and row 0 has {rows[0].shape}")
    return np.asarray(rows)
