"""What the card engine's tests share."""

from dataclasses import replace

import numpy as np

from facesieve import CardEngine, CpuEngine, Features, quantize
from facesieve.sieve import Rows
from facesieve.standard import Space
from sim.csim.simulator import GoldenDriver, build_named


def golden_engine(cards=1, device=GoldenDriver, timeout=None, **changes):
    """The small build on the golden model, with some of its parameters changed."""
    build = replace(build_named("small"), **changes)
    return CardEngine.on([device(build) for _ in range(cards)], timeout)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def rows_of(values, dtype="float32", metric="cosine", **correction):
    if not isinstance(values, Features):
        values = quantize(values, "int8") if dtype == "int8" else Features(values.astype(dtype))
    return Rows.of(Space(values.dim, values.dtype, metric, **correction), values)


def same_as_cpu(engine, rows, queries, k=10, max_distance=np.inf, mask=None, groups=None):
    """Search on `engine`, check it against the CPU engine bit for bit, and return its hits."""
    arguments = rows, Features(queries), k, max_distance, mask, groups
    hits, expected = engine.search(*arguments), CpuEngine(1).search(*arguments)
    for found, wanted in zip(hits[:3], expected[:3], strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert hits.stats.engine == "card"
    return hits
