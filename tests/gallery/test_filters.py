"""`where` keeps exactly the rows that it says, or says why it cannot."""

import operator
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import facesieve as fs

OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# Where integers and floats part company.
EDGES = [
    0,
    -0.0,
    0.5,
    -1,
    True,
    2**53,
    2**53 + 1,
    2.0**53,
    2**63 - 1,
    2.0**63,
    1 - 2**63,
    -(2.0**63),
    5e-324,
    1e300,
]
numbers = st.sampled_from(EDGES) | st.integers(-3, 3) | st.floats(allow_nan=False, allow_infinity=False)


def tagged(values):
    gallery = fs.Gallery(2)
    gallery.add(np.ones((len(values), 2)), tags=[{"x": value} for value in values])
    return gallery


def kept(gallery, wanted):
    ids = gallery.find(where={"x": wanted}).tolist()
    assert gallery.search([1, 1], None, where={"x": wanted})[0].ids.tolist() == ids
    return ids


@given(
    st.lists(st.lists(numbers, max_size=2), min_size=1, max_size=8),
    st.dictionaries(st.sampled_from(["<", "<=", ">", ">="]), numbers, min_size=1, max_size=2),
    st.lists(numbers, max_size=6),
    st.booleans(),
)
def test_numbers_compare_as_in_python_even_when_stored_as_text(rows, bounds, listed, as_text):
    gallery = tagged([list(map(str, row)) for row in rows] if as_text else rows)

    def within(value):
        return all(OPERATORS[name](value, bound) for name, bound in bounds.items())

    assert kept(gallery, bounds) == [id for id, row in enumerate(rows) if any(map(within, row))]
    assert kept(gallery, listed) == [id for id, row in enumerate(rows) if set(row) & set(listed)]
    others = [id for id, row in enumerate(rows) if row and not set(row) & set(listed)]
    assert kept(gallery, {"!=": listed}) == others


def test_text_matches_the_number_that_it_spells_but_not_other_text():
    gallery = tagged(["3", 3, "3.0", "003", "1.10", "1.1", "True", True, "east", None])
    assert kept(gallery, 3) == [0, 1, 2, 3]
    assert kept(gallery, "3") == [0, 1, 2]
    assert kept(gallery, "1.1") == [5]
    assert kept(gallery, "true") == kept(gallery, True) == [6, 7]
    assert kept(gallery, {"!=": "east"}) == list(range(8))


def test_a_date_is_its_whole_day_and_times_are_exact():
    noon = datetime(2024, 1, 31, 12)
    east = timezone(timedelta(hours=8))
    stored = [date(2024, 1, 30), noon, noon + timedelta(microseconds=1), "2024-01-31 23:59:59.5Z"]
    gallery = tagged(
        [*stored, datetime(2024, 2, 1, 7, tzinfo=east), np.datetime64("2024-02-01", "ns"), "never"]
    )
    assert kept(gallery, date(2024, 1, 31)) == kept(gallery, ["2024-01-31", noon]) == [1, 2, 3, 4]
    assert kept(gallery, {"<=": "2024-01-31", ">": noon}) == [2, 3, 4]
    assert kept(gallery, {">": np.datetime64("2024-01-31")}) == [5]
    assert kept(gallery, {"<": "2024-01-31T20:00+08"}) == [0]
    assert gallery.lookup([0, 1]).tags == [{"x": "2024-01-30"}, {"x": "2024-01-31T12:00:00"}]


@pytest.mark.parametrize(
    ("stored", "where", "cause"),
    [
        ("yes", {"x": {"!=": True}}, "holds text, which cannot be compared with True"),
        ("31/01/2024", {"x": {">": date(2024, 1, 1)}}, "holds text"),
        (3, {"x": "east"}, "holds numbers"),
        (3, {"x>=": 3}, "ends in an operator"),
        (3, {"x": {"$gte": 3}}, "not one of"),
        ("3", {"x": ">=3"}, "looks like a comparison"),
        (3, {"x": {}}, "no condition"),
        (3, {"x": None}, "not None"),
        (3, {"x": {"<": np.nan}}, "finite"),
        (3, {"x": {">": 1, "<": "2024-01-01"}}, "a number and a date"),
    ],
)
def test_a_filter_that_could_never_match_is_an_error(stored, where, cause):
    gallery = tagged([stored])
    for _ in range(2):
        with pytest.raises(fs.InputError, match=cause):
            gallery.search([1, 1], where=where)


def test_a_remembered_filter_follows_every_change(new, rows):
    gallery, adults = new(16), {"age": {">=": 18}}
    gallery.add(rows[[0, 0, 0]], tags={"age": np.array([17, 18, 19])})
    assert gallery.find(where=adults).tolist() == [1, 2]
    gallery.add(rows[[0, 0]], tags=[{"age": 30.5}, {"age": 3}])
    gallery.remove(1)
    assert gallery.find(where=adults).tolist() == [2, 3]
    gallery.update(0, tags={"age": "18"})
    assert [pair[:2] for pair in gallery.duplicates(max_distance=0, where=adults)] == [(0, 2), (0, 3), (2, 3)]
    gallery.compact()
    assert gallery.find(where=adults).tolist() == [0, 2, 3]
