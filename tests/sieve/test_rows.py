import numpy as np
import pytest

from facesieve.sieve import Rows, Segment
from facesieve.standard import Features, Space
from tests import cases


@pytest.mark.parametrize("dtype", cases.TYPES)
@pytest.mark.parametrize("dim", [1, 129, 1024, 4096])
def test_rows_come_back_as_written_and_erasing_leaves_nothing(dtype, dim):
    features, space = cases.make("noise", dtype, 70, dim, seed=1)[0], Space(dim, dtype, "euclidean")
    buffer = bytearray(Segment.size(space, 70))
    segment = Segment(space, np.zeros(dim), 70, buffer)
    segment.write(0, features[:33])
    segment.write(33, features[33:])
    segment.erase(np.arange(0, 70, 2))
    odd = np.arange(1, 70, 2)
    np.testing.assert_array_equal(segment.read(odd).values, features.values[odd], strict=True)
    np.testing.assert_array_equal(segment.read(odd).restore(), features.restore()[odd])
    segment.erase(odd)
    assert not any(buffer)


def test_every_int8_value_survives_every_stretch():
    peaks = np.arange(129)[:, None]
    values = np.clip(np.arange(-128, 128), -peaks, peaks).astype(np.int8)
    rows = Rows.of(Space(256, "int8", "euclidean"), Features(values))
    np.testing.assert_array_equal(rows.read(np.arange(129)).values, values)


def test_a_segment_refuses_to_write_outside_itself():
    segment = Segment(Space(4, "float64"), np.zeros(4), 64)
    for at, rows in [(63, np.ones((2, 4))), (-1, np.ones(4)), (0, np.ones(5)), (0, np.ones(4, "f4"))]:
        with pytest.raises(ValueError, match="cannot be written"):
            segment.write(at, Features(rows))
