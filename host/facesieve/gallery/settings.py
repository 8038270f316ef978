"""A gallery's settings: from a user's arguments to its first state, and from any state to its `Info`."""

import numpy as np
from numpy.typing import DTypeLike

from facesieve.errors import InputError
from facesieve.gallery.base import Info
from facesieve.gallery.storage import format1, layout, lookup
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.state import FORMAT, State
from facesieve.standard import Space, check_calibration


def describe(snapshot: Snapshot) -> Info:
    state = snapshot.state
    starts, stops = snapshot.mark_spans
    sketch_files = layout.sketch_files(state) if snapshot.sketches else []
    return Info(
        rows=len(snapshot),
        dim=state.dim,
        dtype=state.dtype,
        metric=state.metric,
        s=state.s,
        c=state.c,
        model=state.model,
        rounds=state.rounds,
        scalars=2 if state.has_offset else int(state.has_scale),
        id_type=state.id_type,
        subject_type=state.subject_type,
        subjects=int(np.count_nonzero(lookup.group_sizes(snapshot))),
        tagged=int(np.count_nonzero((stops > starts) & snapshot.live)) if state.marks else 0,
        removed=state.removed,
        bytes=sum(column.used for column in snapshot.columns.values())
        + sum(map(snapshot.files.size, sketch_files)),
        format=1 if isinstance(snapshot.files, format1.Copy) else FORMAT,
    )


def first_state(
    dim: int, dtype: DTypeLike | None, metric: str, model: str | None, s: float, c: float
) -> State:
    space = Space(dim, "float64" if dtype is None else dtype, metric, s, c)  # type: ignore[arg-type]
    check_calibration(metric, s)
    if model is not None and not isinstance(model, str):
        raise InputError(f"model must be a name, not {model!r}")
    named = None if dtype is None else space.dtype.name
    return State(space.dim, named, metric, space.s, space.c, model or None, rounds=dtype is not None)
