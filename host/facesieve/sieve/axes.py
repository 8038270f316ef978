"""A gallery's axes: the centre that rows are measured from, and the directions in which they vary most.

Any axes give exact results. Axes that fit the rows make the bound tight with few codes, and so save time.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facesieve.standard import Space

SKETCH_VERSION = 1  # of the axes' bytes and of the sketch's columns. Another version is rebuilt.
AXIS_STEP = 32  # axes come in multiples of this
PANEL = 16  # axes that the rotation takes at a time
MAX_RANK = 2048

# A gallery fits its axes again as it grows past each of these.
CENTRE_ROWS = 1024  # from here on it has a centre
LARGE_ROWS = 16_384  # from here on it has principal axes, if they pay, and coarse codes
SETTLED_ROWS = 65_536  # from here on more rows would not give better axes

_REMOVED_SHARE = 1 / 32  # a person with more rows could show, if they are too unlike to count as neighbours
_MISFIT_SHARE = 1 / 16
_DIGEST_BYTES = 16


@dataclass(frozen=True, eq=False, repr=False)
class Axes:
    """The axes between one stop and the next are a *band*. A scan reads whole bands, from the first on."""

    centre: np.ndarray  # float64 (the space's width,), padded with zeros
    basis: np.ndarray  # float32 (rank, dim): an axis in each row. It never lengthens a vector.
    stops: tuple[int, ...] = ()  # the last is the rank
    tails: tuple[float, ...] = ()  # the typical share of a row's squared norm that each stop leaves out
    misfit_tail: float = np.inf  # a row that leaves out more than this length does not fit
    rows: int = 0  # in the gallery, when these were fitted

    @classmethod
    def plain(cls, space: Space) -> Axes:
        """No centre, and no rotation."""
        return cls(np.zeros(space.width), np.empty((0, space.dim), np.float32))

    @property
    def rank(self) -> int:
        return len(self.basis)

    @cached_property
    def id(self) -> int:
        return int.from_bytes(self.to_bytes()[:8], "little") >> 1

    @cached_property
    def panels(self) -> np.ndarray:
        """The basis in the order in which the rotation reads it: (rank / PANEL, dim, PANEL)."""
        by_panel = self.basis.reshape(-1, PANEL, self.basis.shape[1])
        return np.ascontiguousarray(by_panel.transpose(0, 2, 1))

    def outgrown(self, rows: int, removed: int, misfits: int) -> bool:
        """Whether to fit again, given the live rows, and the rows removed and misfits added since the fit."""
        grown = any(self.rows < size <= rows for size in (CENTRE_ROWS, LARGE_ROWS, SETTLED_ROWS))
        shrunk = 0 < self.rows * _REMOVED_SHARE < removed
        drifted = misfits > rows * _MISFIT_SHARE
        return grown or shrunk or drifted

    def to_bytes(self) -> bytes:
        """A digest, a line of JSON, the centre and the basis."""
        header = json.dumps([SKETCH_VERSION, self.stops, self.tails, self.misfit_tail, self.rows])
        content = b"%b\n%b%b" % (header.encode(), self.centre.tobytes(), self.basis.tobytes())
        return _digest(content) + content

    @classmethod
    def from_bytes(cls, space: Space, data: bytes) -> Axes:
        digest, content = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
        if digest != _digest(content):
            raise ValueError("the axes are damaged")
        header, _, numbers = content.partition(b"\n")
        version, *settings = json.loads(header)
        if version != SKETCH_VERSION:
            raise ValueError(f"the axes have version {version}, not {SKETCH_VERSION}")
        stops, tails, misfit_tail, rows = settings
        centre = np.frombuffer(numbers, np.float64, space.width)
        basis = np.frombuffer(numbers, np.float32, offset=centre.nbytes)
        basis = basis.reshape(max(stops, default=0), space.dim)
        return cls(centre.copy(), basis.copy(), tuple(stops), tuple(tails), misfit_tail, rows)


def as_basis(axes: np.ndarray) -> np.ndarray:
    """Axes in float32, shrunk just enough that they lengthen no vector. The bound needs nothing more."""
    rounded = axes.astype(np.float32).astype(np.float64)
    # No eigenvalue of a matrix is above its largest absolute row sum.
    stretch = np.sqrt(np.abs(rounded @ rounded.T).sum(axis=1).max())
    last_rounding = np.sqrt(len(axes)) * 2.0**-23
    return (rounded / (stretch * (1 + last_rounding))).astype(np.float32)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_DIGEST_BYTES]
