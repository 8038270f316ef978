"""DB4403/T 165—2021: features, their padding and quantisation, and the distance between them."""

from facesieve.standard.comparison import compare
from facesieve.standard.conversion import convert, quantize
from facesieve.standard.features import DTYPES, MAX_DIM, Features, as_features, padded_dim
from facesieve.standard.space import METRICS, Space, check_calibration

__all__ = [
    "DTYPES",
    "MAX_DIM",
    "METRICS",
    "Features",
    "Space",
    "as_features",
    "check_calibration",
    "compare",
    "convert",
    "padded_dim",
    "quantize",
]
