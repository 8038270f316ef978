"""The bytes that the card engine puts in HBM for real features, and the streams that they give."""

from collections.abc import Sequence

import numpy as np

from facesieve.engines.card.build import Build
from facesieve.engines.card.engine import CardEngine
from facesieve.sieve import Rows
from facesieve.standard import Features, Space
from sim.csim.simulator import GoldenDriver, SimulatedDriver, aligned, build_named


def _copy(memory: np.ndarray) -> np.ndarray:
    copy = aligned(len(memory))
    copy[:] = memory
    return copy


class _Recorder(GoldenDriver):
    def execute(self, job: np.ndarray, banks: Sequence[np.ndarray], results: np.ndarray) -> None:
        self.first = getattr(self, "first", None) or (_copy(job), [_copy(bank) for bank in banks])
        super().execute(job, banks, results)


def first_pass(
    build: Build, features: np.ndarray, queries: np.ndarray, mask: np.ndarray | None = None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The job and the banks of a cosine search's first pass."""
    device = _Recorder(build)
    rows = Rows.of(Space(features.shape[1], features.dtype), Features(features))
    with CardEngine.on([device]) as engine:
        engine.search_part(
            rows, Features(queries[: device.build.queries]), 10, np.inf, mask, None, max_passes=1
        )
    return device.first


def key_beats(name: str, features: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """What the HLS source sends the sorter in that pass: the settings, and each unit's beats."""
    device = SimulatedDriver(name)
    return device.streams(*first_pass(build_named(name), features, queries))
