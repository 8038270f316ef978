import numpy as np
import pytest

import facesieve as fs
from tests.service.servers import SEARCH, in_thread, plain


def vendor(model, dim, dtype, s=1.0, c=0.0, metric="cosine"):
    """A gallery of 50 people, and queries of the first three."""
    random = np.random.default_rng(dim)
    rows = random.normal(size=(50, dim))
    gallery = fs.Gallery(dim, dtype, metric, model, s, c)
    gallery.add(rows, subjects=[f"person {i}" for i in range(50)])
    return gallery, fs.Features(rows[:3] + random.normal(size=(3, dim)), model=model)


@pytest.mark.parametrize(("k", "limit"), [(7, None), (None, 0.93), (200, None)])
def test_local_and_remote_vendors_merge_by_corrected_distance(k, limit):
    local = {"a": vendor("A", 128, "int8", 0.8, -0.05), "b": vendor("B", 512, "float16", 1.25, 0.02)}
    local["twin of a"] = local["a"]
    with in_thread(local["b"][0]) as url, fs.connect(url, SEARCH) as remote:
        found = fs.search_many(local | {"b": (remote, local["b"][1])}, k, max_distance=limit)
    for name, (gallery, queries) in local.items():
        assert plain(found.vendors[name]) == plain(gallery.search(queries, k, max_distance=limit))
    assert len(found.merged) == 3
    for query, merged in enumerate(found.merged):
        everything = [
            (name, id, f"person {id}", fs.compare(queries[query], g.get(id), s=g.s, c=g.c), {})
            for name, (g, queries) in local.items()
            for id in range(50)
        ]
        assert merged == [x for x in sorted(everything, key=lambda x: x[3]) if x[3] <= (limit or 9)][:k]
        assert {hit.vendor for hit in merged} == set(local)


def test_what_cannot_be_ranked_together_is_refused():
    (a, x), (b, y) = vendor("A", 128, "int8"), vendor("B", 128, "float32")
    for vendors, cause in [
        ({"a": (a, x), "b": (b, x)}, "vendor 'b'.*model 'A'"),
        ([(a, x.values), (b, x.values)], "different models"),
        ([(a, x), (b, y[:2])], "number of queries"),
        ([(a, x), vendor("C", 64, "float32", metric="euclidean")], "same metric"),
        ([a, b], "pair"),
        ({}, "one or more"),
    ]:
        with pytest.raises(fs.InputError, match=cause):
            fs.search_many(vendors)


def test_a_vendor_that_fails_is_not_left_out():
    (a, x), (b, y) = vendor("A", 128, "int8"), vendor("B", 64, "float32")
    b.close()
    with pytest.raises(fs.InputError, match="vendor 'b'"):
        fs.search_many({"a": (a, x), "b": (b, y)})
