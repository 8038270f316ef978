"""Finding the rows in which two galleries differ, without sending the rest.

Each row has a fingerprint, whose low bits choose its bucket. The copy sends the sum of each of its buckets.
The source lists its rows in the buckets whose sums differ, and only those are compared.
"""

from base64 import b64decode, b64encode
from typing import Any, NamedTuple

import numpy as np

from facesieve.errors import InputError
from facesieve.gallery import Gallery, allowance

_ROWS_IN_A_BUCKET = 64
_FEWEST_BUCKETS, MOST_BUCKETS = 1 << 12, 1 << 18
_LARGEST_BUCKET = 1 << 14  # rows; twice the mean of the largest gallery there can be
_WORD = np.dtype("<u8")


class Changes(NamedTuple):
    """The source's rows in some of the buckets that differ, in order of insertion."""

    buckets: np.ndarray
    fingerprints: np.ndarray
    places: np.ndarray  # in the source's order of insertion
    ids: list[Any]
    next_id: int  # that the source would give a new row
    next: int | None  # the first bucket that is left for another page

    def to_json(self) -> dict[str, Any]:
        return {name: to_text(x) if isinstance(x, np.ndarray) else x for name, x in self._asdict().items()}

    @classmethod
    def from_json(cls, answer: dict[str, Any]) -> "Changes":
        arrays = (from_text(answer[name]) for name in ("buckets", "fingerprints", "places"))
        return cls(*arrays, answer["ids"], answer["next_id"], answer["next"])  # type: ignore[call-arg, arg-type]


def bucket_count(rows: int) -> int:
    return min(MOST_BUCKETS, max(_FEWEST_BUCKETS, 1 << (rows // _ROWS_IN_A_BUCKET).bit_length()))


def buckets_of(fingerprints: np.ndarray, count: int) -> np.ndarray:
    return (fingerprints & np.uint64(count - 1)).view(np.int64)


def bucket_sums(fingerprints: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, buckets_of(fingerprints, count), fingerprints)
    return sums


def compared(source: Gallery, sums: np.ndarray, first: int = 0, most_rows: float = np.inf) -> Changes:
    """How `source` differs from a copy whose buckets have `sums`, from the bucket `first` on."""
    count = len(sums)
    if not 0 < count <= MOST_BUCKETS or count & (count - 1):
        raise InputError(f"the number of sums must be a power of two, up to {MOST_BUCKETS}")
    state = source.fingerprints()
    buckets = buckets_of(state.sums, count)
    differing = np.flatnonzero(bucket_sums(state.sums, count) != sums)
    differing = differing[differing >= first]

    sizes = np.bincount(buckets, minlength=count)[differing]
    if len(sizes) and sizes.max() > max(most_rows, _LARGEST_BUCKET):
        raise InputError(f"{count} sums are too few for a gallery of {len(buckets):,} rows")
    fitting = max(1, int(np.searchsorted(sizes.cumsum(), most_rows, "right")))
    following = int(differing[fitting]) if fitting < len(differing) else None
    places = np.flatnonzero(np.isin(buckets, differing[:fitting], kind="table"))
    return Changes(
        differing[:fitting], state.sums[places], places, _ids(state, places), state.next_id, following
    )


def to_text(words: np.ndarray) -> str:
    """JSON's numbers cannot hold 64 bits in every language."""
    return b64encode(words.astype(_WORD).tobytes()).decode()


def from_text(text: str) -> np.ndarray:
    try:
        return np.frombuffer(b64decode(text, validate=True), _WORD)
    except ValueError:
        raise InputError("sums must be 64-bit words in base64") from None


def _ids(state: Any, places: np.ndarray) -> list[Any]:
    """An id is read with its row's tags, so a server may allow only a few at a time."""
    try:
        return state.ids(places).tolist()
    except allowance.OverAllowance:
        if len(places) < 2:
            raise
    return [id for half in np.array_split(places, 2) for id in _ids(state, half)]
