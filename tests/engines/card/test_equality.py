"""The card engine returns what the CPU engine does. The drivers' tests run these too, on their `engine`."""

import numpy as np
import pytest

import facesieve as fs
from facesieve import CardEngine, Features
from facesieve.standard import METRICS
from sim.csim.simulator import SimulatedDriver
from tests.bench.data import draw
from tests.cases import TYPES
from tests.engines.card.helpers import noise, rows_of, same_as_cpu


@pytest.fixture(params=["u280-int8", "u280-fp16"])
def engine(request):
    """The real HLS source and the Verilated sorter."""
    with CardEngine.on([SimulatedDriver(request.param)]) as engine:
        yield engine


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_and_metric(engine, dtype, metric):
    values = draw(1203, 128, "dlib128") * (1 + noise(1203, 1) / 10)
    rows, queries = rows_of(values[3:], dtype, metric, s=1.5, c=-0.25), values[:3]
    for k in (1, 10, 1000):
        hits = same_as_cpu(engine, rows, queries, k)
    assert same_as_cpu(engine, rows, queries, None, hits.distances[299]).counts[0] == 300


def test_a_thousand_duplicates(engine):
    values = noise(1500, 128)
    values[np.random.default_rng(0).permutation(1500)[:1000]] = query = noise(1, 128, seed=1)
    for k in (1, 10, 1000):
        hits = same_as_cpu(engine, rows_of(values), query, k)
        assert hits.stats.passes == 1 + 1000 // engine.build.depth


@pytest.mark.parametrize("dim", [1, 100, 256, 300, 512, 1000, 1024])
def test_dimensions_with_offsets_masks_and_groups(engine, dim):
    random = np.random.default_rng(dim)
    values = random.integers(-128, 128, (300, dim)).astype(np.int8)
    rows = rows_of(
        Features(values, random.uniform(0.5, 2, 300), random.normal(0, 50, 300)), metric="euclidean"
    )
    mask, groups = random.random(300) < 0.5, random.integers(0, 20, 300).astype(np.int32)
    same_as_cpu(engine, rows, 80 * noise(7, dim), 10, np.inf, mask, groups)


def test_a_gallery_with_adds_and_removals(engine):
    values, queries = noise(1500, 128), noise(4, 128, seed=1)
    galleries = fs.Gallery(128, engine=engine), fs.Gallery(128, engine="cpu")
    for batch in np.split(values, [10, 1000, 1100]):  # the centre moves at 1,024 rows
        for gallery in galleries:
            gallery.remove(gallery.add(batch)[::3])
        on_card, on_cpu = (gallery.search(queries) for gallery in galleries)
        np.testing.assert_array_equal(on_card.ids, on_cpu.ids)
        np.testing.assert_array_equal(on_card.distances, on_cpu.distances)
