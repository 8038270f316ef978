"""Printing a column at a time gives what printing each cell would."""

import io
import json
from contextlib import redirect_stdout
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from facesieve.cli import output
from facesieve.formats.cells import csv_line

COLUMNS = ("n", "100%", "name", "any")
texts = st.none() | st.sampled_from(["%s", "=1", 'a,"b"', "李", ""]) | st.text(max_size=3)
rows = st.lists(st.tuples(st.integers(), st.floats(), texts, st.sampled_from([1, 1.0, True, "1", None])))


def printed(rows, form):
    """In blocks of three rows and pieces of two, after a block of none."""
    blocks = [list(zip(*rows[start : start + 3], strict=True)) for start in range(0, len(rows), 3)]
    with patch.object(output, "_PIECE", 2), redirect_stdout(io.StringIO()) as out:
        output.stream(COLUMNS, [[[]] * 4, *blocks], form)
    return out.getvalue()


@given(rows)
def test_json(rows):
    expected = repr([dict(zip(COLUMNS, row, strict=True)) for row in rows])
    assert repr(json.loads(printed(rows, "json"))) == expected
    assert repr(list(map(json.loads, printed(rows, "jsonl").splitlines()))) == expected


@given(rows)
def test_csv(rows):
    rest = printed(rows, "csv").removeprefix("n,100%,name,any\n")
    for whole, number, *others in rows:
        first, second, rest = rest.split(",", 2)
        assert (first, repr(float(second))) == (str(whole), repr(number))
        line = csv_line(others) + "\n"
        assert rest.startswith(line)
        rest = rest.removeprefix(line)
    assert rest == ""


def test_a_table_lines_up_wide_letters_and_rows_of_later_blocks():
    rows = [(1, 0.5, "李雷", None), (2, 1 / 3, "a", 1), (3, 1e-9, None, True), (1000, 2.0, "b\tc", "")]
    assert printed(rows, "table").splitlines() == [
        "n     100%      name  any",
        "1     0.5       李雷  -",
        "2     0.333333  a     1",
        "3     1e-09     -     True",
        "1000  2         b\\tc",
    ]
