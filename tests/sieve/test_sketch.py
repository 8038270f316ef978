import numpy as np
import pytest

from facesieve.sieve import Axes, Rows, Segment, Sketch
from facesieve.sieve.mirror import Mirror
from facesieve.standard import Features, Space
from tests import cases


def written(dtype, dim, stops, count=70):
    features, space = cases.make("noise", dtype, count, dim, seed=1)[0], Space(dim, dtype, "euclidean")
    axes = cases.any_axes(space, features, stops)
    buffer = np.zeros(Sketch.size(space, axes, count), np.uint8)
    sketch = Sketch(space, axes, count, buffer)
    sketch.write(0, features[:33])
    sketch.write(33, features[33:])
    return sketch, buffer


@pytest.mark.parametrize("dtype", cases.TYPES)
@pytest.mark.parametrize(("dim", "stops"), [(1, ()), (129, (32, 64)), (1024, (96,)), (4096, ())])
def test_erasing_leaves_nothing_and_touches_no_other_row(dtype, dim, stops):
    sketch, buffer = written(dtype, dim, stops)
    assert sketch.damaged(0, 72).tolist() == [70, 71]
    sketch.erase(np.arange(0, 70, 2))
    assert sketch.damaged(0, 70).tolist() == list(range(0, 70, 2))
    sketch.erase(np.arange(1, 70, 2))
    assert not buffer.any()


def test_any_flipped_bit_shows_in_one_row():
    sketch, buffer = written("float32", 100, (32, 64), 64)
    random = np.random.default_rng(0)
    for place in random.integers(0, len(buffer), 500):
        bit = np.uint8(1 << random.integers(8))
        buffer[place] ^= bit
        assert len(sketch.damaged(0, 64)) == 1
        buffer[place] ^= bit


def test_a_sketch_along_other_axes_is_damaged_throughout():
    sketch, buffer = written("float32", 64, (32,))
    others = cases.any_axes(sketch.space, Features(np.eye(64, dtype="f4")), (32,), seed=1)
    assert len(Sketch(sketch.space, others, 70, buffer).damaged(0, 70)) == 70


def test_a_sketch_refuses_to_write_outside_itself():
    space = Space(4, "float64")
    sketch = Sketch(space, Axes.plain(space), 64)
    for at, rows in [(63, np.ones((2, 4))), (-1, np.ones(4)), (0, np.ones(5)), (0, np.ones(4, "f4"))]:
        with pytest.raises(ValueError, match="cannot be written"):
            sketch.write(at, Features(rows))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stops", [(), (32,)])
def test_erased_and_damaged_rows_can_be_sketched(stops):
    space = Space(64, "float32")
    values = np.repeat(np.array([0, np.nan, np.inf, 3e38], "f4")[:, None], 64, axis=1)
    rows = Rows.of(space, Features(values), cases.any_axes(space, Features(values), stops))
    np.testing.assert_array_equal(rows.read(np.arange(4)).values, values)


def test_axes_come_back_from_their_bytes_unless_those_are_damaged():
    sketch, _ = written("float32", 100, (32, 64))
    data = sketch.axes.to_bytes()
    assert Axes.from_bytes(sketch.space, data).to_bytes() == data
    for damaged in (b"", data[:-1], data[:500] + b"\x01" + data[501:]):
        with pytest.raises(ValueError, match="damaged"):
            Axes.from_bytes(sketch.space, damaged)


def test_a_mirror_names_what_a_copy_lacks_and_what_it_must_let_go():
    space, mirror = Space(4, "float32"), Mirror()
    axes = Axes.plain(space)
    first, second = (Segment.in_memory(space, axes, 64) for _ in range(2))

    def follow(rows, stop=None):
        drop, appends = mirror.changes(rows, stop)
        mirror.dropped(drop)
        for append in appends:
            mirror.appended(rows, append)
        return drop, [(segment.id, start, stop) for segment, start, stop in appends]

    assert follow(Rows(space, axes, [first], [10])) == ([], [(first.id, 0, 10)])
    grown = Rows(space, axes, [first, second], [64, 9])
    assert follow(grown, 70) == ([], [(first.id, 10, 64), (second.id, 0, 6)])
    assert [(id, x.tolist()) for id, x in mirror.erasures(grown, np.array([3, 69, 70]))] == [
        (first.id, [3]),
        (second.id, [5]),
    ]
    assert follow(Rows(space, axes, [second], [6])) == ([first.id], [])
    moved = Axes(axes.centre + 1, axes.basis)
    assert follow(Rows(space, moved, [second], [6])) == ([second.id], [(second.id, 0, 6)])
