"""What each column of a file means, whatever its format.

The user's hints come first, then the columns' names, and last what the first rows hold. Where two readings
would give different features, the file is refused. Where labels were a matter of choice, a note tells which.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from facesieve.errors import InputError
from facesieve.formats.hints import Hints
from facesieve.formats.photo_files import PHOTO_ENDINGS
from facesieve.formats.vectors import FEATURE_NAMES, dimension_in, is_number, number
from facesieve.standard.features import STANDARD_DIMS

# The names that give a column its role, in order of preference.
ROLES = {
    "feature": FEATURE_NAMES,
    "id": ["id", "ids"],
    "subject": ["subject", "subjects", "person", "identity", "label", "labels", "name", "names"],
    "tags": ["tags"],
    "scale": ["scale", "scales"],
    "offset": ["offset", "offsets"],
    "model": ["model"],
    "facesieve": ["facesieve"],
}
SAMPLE_ROWS = 20
_WIDEST_BOX = 16  # values; a box, or a box with five landmarks, is no rival to a wider feature
_PHOTOS = tuple(PHOTO_ENDINGS)
_NUMBERED = re.compile(r"(|[^0-9].*?)([0-9]{1,9})([^0-9]*)")
NAMELESS = re.compile(r"(column)?[0-9]+", re.IGNORECASE)  # a place, which says nothing of a role
_NAME_IT = "name it with {subject_column}, {id_column} or {tag_columns}"
_STRAY_NUMBER = re.compile(r"(?<![\w./-])-?[0-9]+([.,][0-9]+)?(e[-+]?[0-9]+)?(?![\w./-])", re.IGNORECASE)


class Layout(NamedTuple):
    """Places in a list of column names."""

    roles: dict[str, int]
    dimensions: list[int]  # if there is a column for each, in place of the role "feature"


def find_layout(
    path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]], hints: Hints, labels: bool = False
) -> Layout:
    """The roles in a table of features, or of `labels` alone. It looks at the first few `rows`."""
    roles = named_roles(names, hints)
    if labels:
        roles.pop("feature", None)
    if len(roles) == len(names) and (labels or "feature" in roles):
        return Layout(roles, [])
    sample = [*zip(*islice(rows, SAMPLE_ROWS), strict=True)]  # a column at a time
    if not sample:
        raise InputError("it holds no labels" if labels else "it holds no features")
    table = _Table(names, sample, hints, roles)
    if not labels and "feature" not in roles:
        table.find_features()
    table.find_labels()
    table.tell(path)
    return Layout(table.roles, table.dimensions)


def named_roles(names: Sequence[str], hints: Hints) -> dict[str, int]:
    """The roles that follow from the columns' names. Case and outer spaces do not matter."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        places[_plain(name)].append(place)
    asked = {role: _plain(name) for role, name in hints.columns().items()}
    choices = {role: [name for name in usual if name not in asked.values()] for role, usual in ROLES.items()}
    choices |= {role: [name] for role, name in asked.items()}
    roles = {}
    for role, candidates in choices.items():
        if found := next((places[name] for name in candidates if name in places), None):
            if len(found) > 1:
                raise InputError(f"{len(found)} columns are named {names[found[0]]!r}")
            roles[role] = found[0]
    return roles


def names_feature(names: Iterable[str], hints: Hints) -> bool:
    wanted = FEATURE_NAMES if hints.feature_column is None else [_plain(hints.feature_column)]
    return not set(wanted).isdisjoint(map(_plain, names))


def is_header_of_features(names: Sequence[str], hints: Hints) -> bool:
    return names_feature(names, hints) or bool(_families(names, hints))


def no_features(names: Sequence[str], hints: Hints) -> InputError:
    advice = "name their column with {feature_column}, or number their columns as f0, f1, …"
    return hints.error(f"no features are found among {_listed(names)}", advice)


class _Table:
    """Gives roles to the columns that their names left without one. `sample` has the first cells of each."""

    def __init__(self, names: Sequence[str], sample: list[Any], hints: Hints, roles: dict[str, int]) -> None:
        self.names, self.sample, self.hints = names, sample, hints
        self.roles = roles
        self.dimensions: list[int] = []
        self.chosen = False  # whether a column got its role from its cells

    def free(self) -> list[int]:
        taken = {*self.roles.values(), *self.dimensions}
        return [place for place in range(len(self.names)) if place not in taken]

    def find_features(self) -> None:
        """They are a run of numbered columns, or a column of lists: the widest, if it has no rival."""
        runs = [run for family in _families(self.names, self.hints) for run in self._runs(family)]
        readings = [(len(run), run) for run in runs if len(run) > 1]
        if self.hints.feature_column is None:
            in_runs = {place for run in runs for place in run}
            lists = [place for place in self.free() if place not in in_runs and self.names[place]]
            readings += [(dimension_in(self.sample[place][0], self.hints), [place]) for place in lists]
        readings = sorted((each for each in readings if each[0]), key=lambda each: -each[0])
        if not readings:
            raise no_features(self.names, self.hints)
        (dim, places), *others = readings
        if rivals := [other for width, other in others if width == dim or width > _WIDEST_BOX]:
            first, second = self.names[places[0]], self.names[rivals[0][0]]
            cause = f"the features could start at {first!r} or at {second!r}"
            raise self.hints.error(cause, "give their name or prefix with {feature_column}")
        if len(places) == 1:
            self.roles["feature"] = places[0]
            self.chosen = len(self.names) > 1
        else:
            self.dimensions = places
        if NAMELESS.fullmatch(self.names[places[0]].strip()) and dim != self.hints.dim:
            self._refuse_label_among_values()
            self._refuse_value_among_labels()

    def find_labels(self) -> None:
        """Among nameless columns, file names are ids. Of the rest, two are id and subject, one a subject."""
        free = self.free()
        if free[:1] == [0] and not self.names[0] and self.sample[0][0] and not is_number(self.sample[0][0]):
            self.roles.setdefault("id", 0)  # an index of names, which pandas and R write with no heading
        nameless = [place for place in self._nameless() if any(cell != "" for cell in self.sample[place])]
        files = [place for place in nameless if str(self.sample[place][0]).lower().endswith(_PHOTOS)]
        others = [place for place in nameless if place not in files][:2]
        others.sort(key=lambda place: not is_number(self.sample[place][0]))  # text makes the likelier subject
        if "subject" not in self.roles and others:
            self.roles["subject"] = others.pop()
        if "id" not in self.roles and files + others:
            self.roles["id"] = (files + others)[0]
        self.chosen |= any(place in self.roles.values() for place in nameless)

    def tell(self, path: Path) -> None:
        """Warn of which column took which role, unless each has one by its name."""
        unread = [self.names[place] for place in self.free() if self.names[place]]
        if not unread and not self.chosen:
            return
        parts = []
        for role, place in self.roles.items():
            cell = self.sample[place][0]
            example = f" ({cell!r:.30})" if role in ("id", "subject") and isinstance(cell, str) else ""
            parts.append(f"the {role} is {self.names[place]!r:.40}{example}")
        if self.dimensions:
            first, last = self.names[self.dimensions[0]], self.names[self.dimensions[-1]]
            parts.append(f"the feature is {first!r:.40} to {last!r:.40}")
        rest = f"; not read: {_listed(unread)}" if unread else ""
        warnings.warn(f"{path}: {', '.join(parts)}{rest}", stacklevel=2)

    def _nameless(self) -> list[int]:
        return [place for place in self.free() if NAMELESS.fullmatch(self.names[place].strip())]

    def _runs(self, family: list[tuple[int, int]]) -> list[list[int]]:
        """The columns of a family that could together be a feature."""
        free = set(self.free())
        places = [place for _, place in family]

        def holds_values(place: int) -> bool:
            cells = self.sample[place]
            return place in free and (is_number(cells[0]) or 2 * sum(map(is_number, cells)) >= len(cells))

        is_main = len(family) > len(self.names) / 2  # so that a flaw in it is an error
        for expected, (found, place) in enumerate(family, min(family[0][0], 1)):
            if found != expected and (is_main or len(family) > _WIDEST_BOX):
                raise InputError(f"the column {self.names[place]!r} comes where number {expected} should")
            if found != expected:
                return []
        if NAMELESS.fullmatch(self.names[places[0]].strip()):
            return [list(run) for is_run, run in groupby(places, holds_values) if is_run]
        return [[place for place in places if place in free]] if any(map(holds_values, places)) else []

    def _is_whole(self, place: int) -> bool:
        return all(is_number(cell) and number(cell).is_integer() for cell in self.sample[place])

    def _refuse_label_among_values(self) -> None:
        """A first or last column of whole numbers is suspect among fractions, or if it makes one too many."""
        places = self.dimensions
        ends = [place for place in places[-1:] + places[:1] if self._is_whole(place)]
        if not ends:
            return
        size = {place: max(abs(number(cell)) for cell in self.sample[place]) for place in ends}
        end = max(ends, key=size.__getitem__)
        is_padding = size[end] == 0 and len(places) in STANDARD_DIMS
        stands_out = len(self.sample[end]) > 1 and not all(map(self._is_whole, places))
        if len(places) - 1 in STANDARD_DIMS or (stands_out and not is_padding):
            cause = f"the column {self.names[end]!r} holds whole numbers, up to {size[end]:.0f}, like labels"
            raise self.hints.error(cause, f"{_NAME_IT}, or if they are values set {{dim}} to {len(places)}")

    def _refuse_value_among_labels(self) -> None:
        """As in "ann 0.03,0.08,…", where the first value is in the name's cell."""
        among_whole = bool(self.dimensions) and all(map(self._is_whole, self.dimensions))
        for place in self._nameless() + [place for place in self.free() if place and not self.names[place]]:
            strays = [_STRAY_NUMBER.search(str(cell)) for cell in self.sample[place]]
            if all(stray and (stray[1] or among_whole) for stray in strays):
                cause = f"the column {self.names[place]!r} may hold a value: {self.sample[place][0]!r:.40}"
                raise self.hints.error(cause, f"use one delimiter throughout, or {_NAME_IT}")


def _families(names: Sequence[str], hints: Hints) -> list[list[tuple[int, int]]]:
    """Each family of numbered columns, such as f0 to f511, as (number, place) in the order of the numbers."""
    families = defaultdict(list)
    for place, name in enumerate(names):
        match = _NUMBERED.fullmatch(_plain(name))
        if match and (hints.feature_column is None or match[1] == _plain(hints.feature_column)):
            families[match[1], match[3]].append((int(match[2]), place))
    return [sorted(family) for family in families.values() if len(family) > 1]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:8]) + (", …" if len(names) > 8 else "")


def _plain(name: str) -> str:
    return name.strip().casefold()
