"""Search on real faces, on hard data and at the engine's limits."""

from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import numpy as np
import pytest

from facesieve import CardEngine, EngineError, Features, InputError
from facesieve.engines.card import survey
from facesieve.golden.search import distances
from facesieve.sieve import Rows
from facesieve.standard import METRICS, Space
from sim.csim.simulator import BUILDS, SimulatedDriver
from tests import cases
from tests.engines.card.helpers import golden_engine, noise, rows_of, same_as_cpu


@pytest.mark.parametrize("name", BUILDS)
def test_real_faces_give_the_cpu_engines_top_10(name):
    faces = np.load(files("facesieve") / "data/orl_mbf512.npy")
    with CardEngine.on([SimulatedDriver(name)]) as engine:
        hits = same_as_cpu(engine, rows_of(faces, "int8"), faces if name == "u280-int8" else faces[::20])
    assert hits.stats.refined < 12 * len(hits.counts)


def check_every_bound(values, features, queries, stops=()):
    """A search for every row refines them all, and a key out of its bound, on either side, is a fault."""
    with golden_engine(values=values, depth=600, queries=4) as engine:
        for metric in METRICS:
            space = Space(features.dim, features.dtype, metric)
            rows = Rows.of(space, features, cases.any_axes(space, features, stops))
            table = distances(features, queries, metric)
            for k in (5, None):
                hits = engine.search(rows, queries, k, np.inf, None, None)
                cases.assert_exact(hits, table, k)
            assert hits.stats.refined == table.size


@pytest.mark.parametrize("values", ["int8", "float16"])
@pytest.mark.parametrize("shape", cases.SHAPES)
def test_the_bound_holds_on_every_row_of_hard_galleries(shape, values, monkeypatch):
    monkeypatch.setattr(
        survey, "_cheapest_width", lambda _, rows, *__: rows.axes.rank
    )  # however badly they fit
    for seed, dtype in enumerate(cases.TYPES):
        gallery = cases.make(shape, dtype, 1100 if seed % 3 else 300, 70, seed=seed)
        check_every_bound(values, *gallery, stops=(32, 64)[: seed % 3])


def format_corners():
    base, random = noise(1100, 70), np.random.default_rng(0)
    bits = random.integers(1, 0x7C00, base.shape) >> random.integers(0, 12, (1100, 1))
    extremes = random.choice(np.int8([-128, 127, 0]), base.shape)
    return {
        "beyond float32": Features(base * 10 ** random.uniform(-70, 70, (1100, 1))),
        "subnormal squares": Features(base * 10 ** random.uniform(-21, -17, (1100, 1))),
        "int8 with wild scalars": Features(extremes, 10 ** random.uniform(-6, 6, 1100), 100 * base[:, 0]),
        "float16 of every size": Features(np.copysign(bits.astype("u2").view("f2"), base.astype("f2"))),
        "float16 with scalars": Features(base.astype("f2"), random.uniform(0.1, 9, 1100), -3),
    }


@pytest.mark.parametrize("values", ["int8", "float16"])
@pytest.mark.parametrize("features", format_corners().values(), ids=format_corners())
def test_the_bound_holds_at_the_corners_of_the_formats(features, values):
    restored = features[::220].restore()
    check_every_bound(values, features, Features(np.vstack([restored, -restored[:2], noise(1, 70)])))


@pytest.mark.parametrize("values", ["int8", "float16"])
@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_keys_stay_tight_at_any_magnitude(values, size):
    gallery = noise(3000, 128) * size
    gallery[::3] *= 10 ** np.random.default_rng(0).uniform(1, 4, (1000, 1))
    with golden_engine(values=values, depth=64) as engine:
        hits = same_as_cpu(engine, rows_of(gallery, metric="euclidean"), noise(2, 128, seed=1) * size)
    assert hits.stats.passes == 1


def test_half_precision_refines_fewer_rows():
    rows, queries = rows_of(noise(5000, 256), "float16"), noise(6, 256, seed=1)
    refined = [same_as_cpu(golden_engine(values=v), rows, queries).stats.refined for v in ("float16", "int8")]
    assert refined[0] <= 62 < refined[1]


def test_a_query_at_the_centre():
    with golden_engine(values="float16") as half, golden_engine() as byte:
        for engine in (half, byte):
            assert (
                same_as_cpu(
                    engine, rows_of(noise(500, 64), metric="euclidean"), np.zeros((1, 64))
                ).stats.passes
                == 1
            )


def test_nothing_to_find():
    rows, queries = rows_of(noise(5, 64)), noise(3, 64, seed=1)
    with golden_engine(cards=2) as engine:
        assert same_as_cpu(engine, Rows(rows.space, rows.axes), queries).stats.passes == 0
        assert same_as_cpu(engine, rows, queries[:0]).stats.passes == 0
        assert same_as_cpu(engine, rows, queries, mask=np.zeros(5, bool)).counts.sum() == 0
        assert same_as_cpu(engine, rows, queries, max_distance=-1).counts.sum() == 0
        assert same_as_cpu(engine, rows_of(noise(1, 64)), queries, k=100).counts.sum() == 3


def test_a_batch_larger_than_one_collector():
    with golden_engine() as engine:
        same_as_cpu(engine, rows_of(noise(20, 16)), noise(515, 16, seed=1), 2)


@pytest.mark.parametrize("cards", [2, 3])
def test_several_cards_and_threads(cards):
    rows, mask = rows_of(noise(1001, 128)), noise(1001) > 0
    with golden_engine(cards) as engine, ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda k: same_as_cpu(engine, rows, noise(5, 128, seed=k), k, mask=mask), [1, 10, 70, 9])
        )


def test_part_of_the_rows_with_a_limit_on_passes():
    values = noise(400, 64)
    values[100:200] = values[100]
    rows, queries = rows_of(values), Features(values[[0, 100, 399]])
    with golden_engine() as engine:
        hits, unfinished = engine.search_part(rows, queries, 1, np.inf, None, None, stop=300, max_passes=2)
    assert unfinished.tolist() == [False, True, False]
    assert hits.rows[0] == 0
    assert hits.rows[2] < 300


def test_what_a_card_cannot_take_is_refused():
    with golden_engine(bank_mib=1) as engine:
        assert engine.capacity(Space(1025, "float32")) == 0
        with pytest.raises(EngineError, match="dimensions up to 1024, not 1025"):
            engine.load(rows_of(noise(1, 1025)))
        capacity = engine.capacity(Space(1024, "float32"))
        values = noise(capacity + 1, 1024).astype("f4")
        same_as_cpu(engine, rows_of(values[1:]), values[-2:])
        with pytest.raises(EngineError, match=f"holds {capacity:,}"):
            engine.load(rows_of(values))
    with pytest.raises(EngineError, match="closed"):
        engine.load(rows_of(values[:1]))


def test_bad_settings_are_refused():
    for timeout in (0, -1, float("nan"), "1"):
        with pytest.raises(InputError, match="timeout"):
            golden_engine(timeout=timeout)
    with pytest.raises(InputError, match="same bitstream"):
        CardEngine.on([SimulatedDriver("small"), SimulatedDriver("u280-int8")])
