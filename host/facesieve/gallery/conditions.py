"""A filter as ranges of marks' codes, and the scan that finds the rows which have a mark in them."""

import math
from typing import NamedTuple

import numpy as np

from facesieve.errors import InputError, StorageError
from facesieve.gallery import marks
from facesieve.gallery.labels import Scalar, clean_name
from facesieve.gallery.marks import FLOAT, INTEGER, KIND_BITS, SPELT_FLOAT, SPELT_INTEGER, TEXT, TIME
from facesieve.gallery.where import BOUNDS, Where
from facesieve.native.jit import frozen, kernel

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_NUMBERS = (INTEGER, FLOAT, SPELT_INTEGER, SPELT_FLOAT)
_KIND_NAMES = {TEXT: "text", INTEGER: "numbers or booleans", FLOAT: "numbers", TIME: "dates"}
_DAMAGED = -1


class Codes(NamedTuple):
    """The codes of one kind from `first` to `last`. For a value that has no code, `first` is `last` + 1."""

    kind: int
    first: int
    last: int


class Condition(NamedTuple):
    """A row passes if it has the key, and a mark among `codes`; or if `negated`, the key and no such mark."""

    key: str
    codes: tuple[Codes, ...]
    negated: bool
    shown: str  # the values, for messages

    def scan(
        self, salt: bytes, table: np.ndarray, starts: np.ndarray, stops: np.ndarray, mask: np.ndarray
    ) -> int:
        """Clear `mask` for the rows that fail, and return a bit for each kind that any row has for this key.

        Row i has the marks `table[starts[i]:stops[i]]`.
        """
        ranges = sorted(each for each in self.codes if each.first <= each.last)
        kinds, firsts, lasts = np.array(ranges, np.int64).reshape(-1, 3).T.copy()
        edges = kinds.searchsorted(np.arange(KIND_BITS + 2))
        for kind in set(kinds.tolist()):  # a time may lie within a day that is listed too
            own = lasts[edges[kind] : edges[kind + 1]]
            np.maximum.accumulate(own, out=own)
        key = np.uint64(marks.key_hash(salt, self.key)).view(np.int64)
        words = frozen(table.view(np.int64))
        held = _scan(words, frozen(starts), frozen(stops), key, edges, firsts, lasts, self.negated, mask)
        if held == _DAMAGED:
            raise StorageError("the gallery's tags are damaged: `facesieve check` names the rows")
        return held

    def check(self, held: int) -> None:
        """Raise if the kinds that rows hold for this key cannot be compared with the values wanted."""
        if held and self.codes and not any(held >> each.kind & 1 for each in self.codes):
            kinds = " and ".join(name for kind, name in _KIND_NAMES.items() if held >> kind & 1)
            raise InputError(
                f"the tag {self.key!r} holds {kinds}, which cannot be compared with {self.shown}"
            )


def conditions(where: Where, salt: bytes) -> tuple[Condition, ...]:
    """All that a row must pass. The bounds on a key are one condition, for one value to meet."""
    found = []
    for key, tests in where.items():
        for operator in tests.keys() - BOUNDS:
            codes = tuple(each for value in tests[operator] for each in _equal(value, salt))
            shown = ", ".join(map(repr, tests[operator][:3]))
            found.append(Condition(key, codes, operator == "!=", shown))
        if bounds := {operator: tests[operator] for operator in BOUNDS if operator in tests}:
            shown = " and ".join(map(repr, bounds.values()))
            found.append(Condition(key, _within(key, bounds), False, shown))
    return tuple(found)


def _equal(value: Scalar, salt: bytes) -> list[Codes]:
    if not isinstance(value, str):
        return _number(value, _NUMBERS)
    text = clean_name(value)
    if (truth := marks.spelt_boolean(text)) is not None:
        return _number(truth, _NUMBERS)
    if time := marks.spelt_time(text):
        return [Codes(TIME, *time)]
    code = marks.text_code(salt, text)
    codes, number = [Codes(TEXT, code, code)], marks.spelt_number(text)
    if number is None:
        return codes
    codes += _number(number, (INTEGER, FLOAT))
    # Between two texts, "007" is not "7" and "1.10" is not "1.1". But pandas writes 3 as "3.0".
    whole = str(int(number))
    if text == whole:
        codes += _number(number, (SPELT_FLOAT,))
    elif text == f"{whole}.0":
        codes += _equal(whole, salt)
    return codes


def _within(key: str, bounds: dict[str, Scalar]) -> tuple[Codes, ...]:
    ranges: dict[int, Codes] = {}
    for operator, value in bounds.items():
        places = _place(key, value)
        if ranges and ranges.keys() != {each.kind for each in places}:
            raise InputError(f"in where, the bounds of {key!r} are a number and a date")
        for kind, first, last in places:
            _, low, high = ranges.get(kind, (kind, _LOWEST, _HIGHEST))
            if operator in (">", ">="):
                low = max(low, first if operator == ">=" else last + 1)
            else:
                high = min(high, last if operator == "<=" else first - 1)
            ranges[kind] = Codes(kind, low, high)
    return tuple(ranges.values())


def _place(key: str, bound: Scalar) -> list[Codes]:
    """Where a bound lies among the codes of each kind that it can be compared with."""
    if not isinstance(bound, str):
        return _number(bound, _NUMBERS)
    text = clean_name(bound)
    if time := marks.spelt_time(text):
        return [Codes(TIME, *time)]
    if (number := marks.spelt_number(text)) is None:
        raise InputError(f"a bound on {key!r} must be a number or a date such as 2024-01-31, not {bound!r}")
    return _number(number, _NUMBERS)


def _number(value: int | float, kinds: tuple[int, ...]) -> list[Codes]:
    """For each kind, the first code that is not below `value` and the last that is not above it."""
    nearest = float(value)  # Python compares it with an integer exactly
    code = marks.float_code(nearest)
    as_float = code + (nearest < value), code - (nearest > value)
    as_integer = max(_LOWEST, math.ceil(value)), min(_HIGHEST, math.floor(value))
    return [Codes(kind, *(as_float if kind in (FLOAT, SPELT_FLOAT) else as_integer)) for kind in kinds]


@kernel
def _scan(
    words: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    key: int,
    edges: np.ndarray,
    firsts: np.ndarray,
    lasts: np.ndarray,
    negated: bool,
    mask: np.ndarray,
) -> int:
    """`words` has two for each mark. A kind's ranges run, in order, from `edges[kind]` to the next."""
    held = 0
    for row in range(len(mask)):
        start, stop = np.int64(starts[row]), np.int64(stops[row])
        if not 0 <= start <= stop <= len(words) // 2:
            return _DAMAGED
        has_key = is_among = False
        for mark in range(start, stop):
            kind = words[2 * mark] ^ key
            if not 0 < kind <= KIND_BITS:
                continue
            has_key = True
            held |= 1 << kind
            code = words[2 * mark + 1]
            at, count = edges[kind], edges[kind + 1] - edges[kind]
            while count > 1:  # to the last range that starts at or below the code
                half = count // 2
                at += half if firsts[at + half] <= code else 0
                count -= half
            if count:
                is_among |= (firsts[at] <= code) & (code <= lasts[at])
        mask[row] &= has_key & (is_among != negated)
    return held
