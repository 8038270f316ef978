"""What the columns of a file mean, whatever its format."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from facesieve.errors import InputError

# What every reader yields: some rows, as columns named by their role, and the fraction of the file read.
# "feature" is an (n, d) array. A column that is read as the tag NAME is "tag NAME".
Columns = dict[str, Any]
Stream = Iterator[tuple[Columns, float]]

# The names that give a column its role, in order of preference.
ROLES = {
    "feature": (
        "feature",
        "features",
        "embedding",
        "embeddings",
        "vector",
        "vectors",
        "encoding",
        "encodings",
    ),
    "id": ("id", "ids"),
    "subject": ("subject", "subjects", "person", "identity", "label", "labels", "name", "names"),
    "tags": ("tags",),
    "scale": ("scale", "scales"),
    "offset": ("offset", "offsets"),
    "model": ("model",),
    "facesieve": ("facesieve",),
}
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)")
_CHUNK_VALUES = 1 << 21


def chunk_rows(dim: int) -> int:
    return _CHUNK_VALUES // max(dim, 64)


@dataclass(frozen=True)
class Hints:
    """What a file does not say about itself; `read_features` describes each."""

    labels: Any = None
    id_column: str | None = None
    subject_column: str | None = None
    feature_column: str | None = None
    tag_columns: Sequence[str] = ()
    raw: tuple[int, Any, int] | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tag_columns, list | tuple):
            raise InputError(f"tag_columns must be a list of names, not {self.tag_columns!r}")
        for name in (self.id_column, self.subject_column, self.feature_column, *self.tag_columns):
            if not isinstance(name, str | None):
                raise InputError(f"a column is named by a string, not {name!r}")
        if self.raw is not None and not (isinstance(self.raw, list | tuple) and len(self.raw) == 3):
            raise InputError(f"raw must be (dim, dtype, scalars), not {self.raw!r}")


class Settings(NamedTuple):
    """What an export records beside each row, so that `add` can make the same gallery again."""

    dim: int
    dtype: str
    rounds: int = 0  # 1 if the gallery's type was named
    scalars: int = 0
    metric: str = "cosine"
    s: float = 1.0
    c: float = 0.0
    ids: str = ""  # "int" or "str"
    subjects: str = ""
    model: str = ""

    def __str__(self) -> str:
        return urlencode(self._asdict())

    @classmethod
    def of(cls, columns: Columns) -> "Settings | None":
        if (text := only(columns, "facesieve")) is None:
            return None
        try:
            found = dict(parse_qsl(text, keep_blank_values=True))
            return cls(*(kind(found[name]) for name, kind in cls.__annotations__.items()))
        except (KeyError, ValueError):
            raise InputError(f"the column facesieve holds {text!r:.120}, which no export wrote") from None


def only(columns: Columns, role: str) -> str | None:
    """The text in a column that must be the same in every row."""
    cells = columns.get(role, [])
    cells = cells[:1] if cells and cells.count(cells[0]) == len(cells) else cells
    found = sorted({"" if cell is None else str(cell) for cell in cells})
    if len(found) > 1:
        raise InputError(f"the rows differ in the column {role}: {found[0]!r:.120} and {found[1]!r:.120}")
    return found[0] or None if found else None


class Layout(NamedTuple):
    """Places in a list of column names."""

    roles: dict[str, int]
    dimensions: list[int]  # if there is a column for each

    @property
    def has_features(self) -> bool:
        return "feature" in self.roles or bool(self.dimensions)

    def confirm(self, names: Sequence[str], labels: bool = False) -> None:
        """Raise if these columns lack features, and warn of those that will not be read."""
        if not labels and not self.has_features:
            raise no_features(names)
        used = {*self.roles.values(), *self.dimensions}
        if unused := [name for place, name in enumerate(names) if name and place not in used]:
            warnings.warn(f"these columns are not read: {listed(unused)}", stacklevel=2)


def find_layout(names: Sequence[str], hints: Hints, labels: bool = False) -> Layout:
    """The role of each column, in a file of features or of `labels`. Case and outer spaces do not matter."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        places[_plain(name)].append(place)
    given = {"feature": hints.feature_column, "id": hints.id_column, "subject": hints.subject_column}
    given |= {f"tag {name}": name for name in hints.tag_columns}
    asked = {role: [_plain(name)] for role, name in given.items() if name is not None}
    taken = {name for (name,) in asked.values()}
    wanted = {role: [name for name in usual if name not in taken] for role, usual in ROLES.items()} | asked
    roles = {}
    for role, choices in wanted.items():
        if found := next((places[name] for name in choices if name in places), None):
            if len(found) > 1:
                raise InputError(f"{len(found)} columns are named {names[found[0]]!r}")
            roles[role] = found[0]
    if labels:
        roles.pop("feature", None)
    return Layout(roles, [] if labels or "feature" in roles else _dimensions(names, hints.feature_column))


def _dimensions(names: Sequence[str], prefix: str | None) -> list[int]:
    """The largest family of numbered columns, such as f0 to f511, in the order of their numbers."""
    families = defaultdict(list)
    for place, name in enumerate(names):
        if (match := _NUMBERED.fullmatch(_plain(name))) and (prefix is None or match[1] == _plain(prefix)):
            families[match[1], match[3]].append((int(match[2]), place))
    largest, *rest = sorted(map(sorted, families.values()), key=len, reverse=True) or [[]]
    if len(largest) < 2:
        return []
    if rest and len(rest[0]) == len(largest):
        raise InputError(
            f"the features could start at {names[largest[0][1]]!r} or at {names[rest[0][0][1]]!r}: "
            "give the right prefix with --feature-column"
        )
    for expected, (number, place) in enumerate(largest, min(largest[0][0], 1)):
        if number != expected:
            raise InputError(f"the column {names[place]!r} comes where number {expected} should")
    return [place for _, place in largest]


def no_features(names: Sequence[str]) -> InputError:
    return InputError(f"no features are found among {listed(names)}: name them with --feature-column")


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:8]) + (", …" if len(names) > 8 else "")


def _plain(name: str) -> str:
    return name.strip().casefold()
