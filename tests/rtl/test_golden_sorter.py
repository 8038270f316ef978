import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from facesieve.golden.sorter import EMPTY, KEY_MAX, KEY_MIN, best

keys = st.sampled_from([KEY_MIN + 1, -1, 0, 1, KEY_MAX])


def test_entries_are_packed_best_first():
    entries = best([5, -1, 5, KEY_MIN + 1, KEY_MIN], [9, 2, 3, 1, 0], depth=5)
    assert entries.tolist() == [
        0x5_0000_0003,
        0x5_0000_0009,
        0xFFFF_FFFF_0000_0002,
        0xFFFF_8001_0000_0001,
        EMPTY,
    ]


@given(st.lists(keys, max_size=20), keys, st.integers(1, 5))
def test_following_the_cursor_gives_every_entry_once(values, floor, depth):
    found, cursor = [], (KEY_MAX, 0)
    while True:
        entries = best(values, range(len(values)), depth, floor, cursor)
        found += [(key, row) for row, key in entries[entries != EMPTY].view(np.int32).reshape(-1, 2).tolist()]
        if entries[-1] == EMPTY:
            break
        cursor = (found[-1][0], found[-1][1] + 1)
    wanted = [(key, row) for row, key in enumerate(values) if key >= floor]
    assert found == sorted(wanted, key=lambda entry: (-entry[0], entry[1]))
