"""Changing the type of features."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from facesieve.errors import InputError
from facesieve.standard.features import Features, as_features, feature_dtype, padded_dim
from facesieve.standard.space import Space

# From the significant digits that each type always keeps, to the most that printing one of its values takes.
_PRINTED_DIGITS = {np.dtype("float32"): range(6, 10), np.dtype("float16"): range(3, 6)}
_FLOAT64_SLACK = 1e-15  # a few roundings


def quantize(features: Features | ArrayLike, dtype: DTypeLike = "int8", scalars: int = 1) -> Features:
    """`features` rounded to `dtype`, in the same shape.

    For int8, each row gets a scale that maps its largest magnitude to 127. With `scalars=2` it gets an
    offset as well, and its range fills −127 to 127. A row of whole numbers that fit is kept as it is.
    """
    features, dtype = as_features(features), feature_dtype(dtype)
    if scalars not in (1, 2):
        raise InputError(f"int8 features have 1 or 2 scalars, not {scalars!r}")
    Space(features.dim, dtype, "euclidean").check(features)
    if dtype != np.int8 or features.dtype == dtype:
        return convert(features, dtype, exact=False)
    return _to_int8(features, scalars, 0)


def convert(features: Features, dtype: np.dtype, *, exact: bool, first: int = 0) -> Features:
    """Finite `features` as `dtype`. If `exact`, any rounding is an error. Errors count rows from `first`."""
    if features.dtype == dtype:
        return features
    if dtype == np.int8 and not exact:
        return _to_int8(features, 1, first)
    with np.errstate(all="ignore"):
        values = features.values.astype(dtype)
    for start, chunk in features.chunks():
        cast = np.atleast_2d(values)[start : start + len(chunk)]
        overflows = np.isinf(cast).any(axis=1)
        if overflows.any():
            raise InputError(f"row {first + start + overflows.argmax()} holds a value that overflows {dtype}")
        if exact and (lost := _loses(chunk.values, cast).any(axis=1)).any():
            row = first + start + lost.argmax()
            raise InputError(
                f"row {row} is {features.dtype} and would lose precision as {dtype}",
                python=f"round it with facesieve.quantize, or make the gallery with dtype={dtype.name!r}",
                shell=f"--dtype {dtype} rounds it",
                http=f"send it as {dtype}",
            )
    return Features(values, features.scale, features.offset, features.model)


@np.errstate(all="ignore")
def _loses(given: np.ndarray, cast: np.ndarray) -> np.ndarray:
    """Which of the values `given` cannot be had back from `cast`.

    Features that were saved as text arrive as float64 decimals, such as 0.0346, which no float32 equals. Such
    a value loses nothing if its float32 prints as the same decimal.
    """
    lost = cast != given
    if given.dtype != np.float64 or cast.dtype not in _PRINTED_DIGITS or not lost.any():
        return lost
    first_digit = 10.0 ** np.floor(np.log10(np.abs(given)))
    for digits in _PRINTED_DIGITS[cast.dtype]:
        last_digit = first_digit / 10.0 ** (digits - 1)
        printed = np.rint(cast / last_digit) * last_digit
        lost &= ~(np.abs(printed - given) <= _FLOAT64_SLACK * np.abs(given))
    return lost


@np.errstate(over="ignore", under="ignore", invalid="ignore", divide="ignore")
def _to_int8(features: Features, scalars: int, first: int) -> Features:
    values = np.empty((len(features), features.dim), np.int8)
    scale, offset = np.empty(len(features), np.float32), np.zeros(len(features), np.float32)
    for start, chunk in features.chunks():
        rows, x = slice(start, start + len(chunk)), chunk.restore()
        low, high = x.min(axis=1), x.max(axis=1)
        whole = (low >= -128) & (high <= 127) & (high == np.rint(high))
        whole[whole] = (x[whole] == np.rint(x[whole])).all(axis=1)
        if scalars == 2:
            offset[rows] = np.where(whole, 0, (low + high) / 2)
        reach = np.maximum(high - offset[rows], offset[rows] - low)
        scale[rows] = np.where(whole | (reach == 0), 1, reach / 127)
        if scalars == 2 and padded_dim(features.dim) > features.dim:
            # A record's padding must restore to zero, so move the steps until one of them falls there.
            on_step = np.rint(offset[rows] / scale[rows]) * scale[rows]
            offset[rows] = np.where((low < 0) & (high > 0), on_step, offset[rows])
        unfit = ~(np.isfinite(scale[rows]) & (scale[rows] >= np.finfo(np.float32).tiny))
        if unfit.any():
            row = first + start + unfit.argmax()
            raise InputError(f"row {row} overflows or underflows int8 with float32 scalars")
        if scalars == 2:
            x -= offset[rows, None]
        x /= scale[rows, None]
        values[rows] = np.rint(x, out=x).clip(-128, 127, out=x)
    converted = Features(values, scale, offset if scalars == 2 else None, features.model)
    return converted if features.values.ndim == 2 else converted[0]
