import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facesieve.golden import search as golden
from facesieve.sieve import Rows, TopK, merge
from facesieve.sieve import topk as module
from facesieve.standard import Space
from tests import cases

GALLERY, QUERIES = cases.make("ties", "int8", 300, 6)
TABLE = golden.distances(GALLERY, QUERIES)


@pytest.fixture(scope="module")
def rows():
    return Rows.of(Space(6, "int8"), GALLERY)


def offer(top, numbers, margin=1e-9):
    return top.offer(margin - TABLE[:, numbers], np.tile(numbers, (3, 1)), np.full(3, len(numbers)))


@given(st.sampled_from([1, 7, 300, None]), st.booleans(), st.integers(0, 999))
def test_neither_the_order_of_offers_nor_merging_changes_the_answer(rows, k, grouped, seed):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 20, 300, np.int32) if grouped else None
    whole, parts = TopK(rows, QUERIES, k, 0.9, groups), []
    for numbers in np.array_split(random.permutation(300), 4):
        part = TopK(rows, QUERIES, k, 0.9, groups)
        assert offer(whole, numbers) == offer(part, numbers) == -1
        parts.append(part.hits("test", 1))
    cases.assert_exact(whole.hits("test", 1), TABLE, k, 0.9, groups=groups)
    cases.assert_exact(merge([*parts, parts[0]], k, groups), TABLE, k, 0.9, groups=groups)


def test_refining_stops_at_the_floor(rows):
    top = TopK(rows, QUERIES, 5, np.inf, None)
    offer(top, np.arange(300))
    fifth = np.sort(TABLE)[:, 4:5]
    assert top.refined == (fifth + 1e-9 >= TABLE).sum()
    np.testing.assert_allclose(top.floors, -fifth[:, 0], atol=1e-12)


def test_a_key_below_its_row_is_reported(rows):
    assert offer(TopK(rows, QUERIES, 5, np.inf, None), np.array([17]), margin=-1e-6) == 17


@pytest.mark.parametrize("groups", [None, np.arange(300, dtype=np.int32) % 40])
def test_a_range_search_grows_its_room(rows, groups, monkeypatch):
    monkeypatch.setattr(module, "RANGE_ROOM", 6)
    top = TopK(rows, QUERIES, None, 0.9, groups)
    for numbers in np.array_split(np.arange(300), 5):
        offer(top, numbers)
    cases.assert_exact(top.hits("test", 1), TABLE, None, 0.9, groups=groups)
