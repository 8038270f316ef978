"""Changing the type of features."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from facesieve.errors import InputError
from facesieve.standard.features import Features, as_features, feature_dtype
from facesieve.standard.space import Space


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
        lost = (cast != chunk.values if exact else np.isinf(cast)).any(axis=1)
        if lost.any():
            row = lost.argmax()
            cause = (
                f"holds a value that overflows {dtype}"
                if np.isinf(cast[row]).any()
                else f"is {features.dtype} and would lose precision as {dtype}: "
                f"round it with facesieve.quantize, or name dtype={dtype.name!r} when making the gallery"
            )
            raise InputError(f"row {first + start + row} {cause}")
    return Features(values, features.scale, features.offset, features.model)


@np.errstate(over="ignore", under="ignore", invalid="ignore")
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
            x -= offset[rows, None]
        reach = np.maximum(high - offset[rows], offset[rows] - low)
        scale[rows] = np.where(whole | (reach == 0), 1, reach / 127)
        unfit = ~(np.isfinite(scale[rows]) & (scale[rows] >= np.finfo(np.float32).tiny))
        if unfit.any():
            row = first + start + unfit.argmax()
            raise InputError(f"row {row} overflows or underflows int8 with float32 scalars")
        x /= scale[rows, None]
        values[rows] = np.rint(x, out=x)
    converted = Features(values, scale, offset if scalars == 2 else None, features.model)
    return converted if features.values.ndim == 2 else converted[0]
