import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import facesieve as fs
from facesieve.gallery import Chunk, duplicates
from facesieve.gallery.labels import clean_name
from facesieve.golden import search as golden
from facesieve.standard import METRICS
from tests import cases

texts = st.text('a"\\,[]{}\n\0é', min_size=1, max_size=30)
tag_dicts = st.dictionaries(texts, texts | st.integers(1 - 2**63, 2**63 - 1) | st.lists(texts, max_size=3))


@pytest.mark.parametrize("dtype", cases.TYPES)
@pytest.mark.parametrize("metric", METRICS)
def test_search_is_the_golden_one_across_segments_and_new_axes(new, dtype, metric):
    features, queries = cases.make("common mean", dtype, 2500, 37, seed=1)
    gallery = new(37, metric=metric)
    for start, stop in itertools.pairwise([0, 1, 70, 900, 1500, 2500]):
        gallery.add(features[start:stop])
        gallery.remove(start)
    mask = ~np.isin(np.arange(2500), [0, 1, 70, 900, 1500])
    ids, distances = zip(
        *golden.select(golden.distances(features, queries, metric), 10, mask=mask), strict=True
    )
    found = gallery.search(queries)
    np.testing.assert_array_equal(found.ids, ids)
    np.testing.assert_array_equal(found.distances, distances)
    assert gallery.get(np.flatnonzero(mask)).to_bytes() == features[mask].to_bytes()
    assert gallery.check() == []


def test_get_gives_back_the_scalars_that_were_given(new, rows):
    gallery = new(16, model="net")
    gallery.add(rows[:2])
    one = gallery.get(1)
    assert (one.values.tolist(), one.scale, one.offset, one.model) == (rows[1].tolist(), None, None, "net")
    gallery.add(fs.Features(rows[2], offset=3))
    assert gallery.get([2, 0, 2]).offset.tolist() == [3, 0, 3]
    assert gallery.get([2]).scale is None
    assert gallery.get([]).values.shape == (0, 16)


def test_a_named_type_rounds_and_an_unnamed_one_refuses_to(new, rows):
    named, unnamed = new(16, "int8"), new(16)
    named.add(rows[:9])
    assert named.get(range(9)).to_bytes() == fs.quantize(rows[:9]).to_bytes()
    unnamed.add(np.empty((0, 16)))
    assert unnamed.dtype is None
    unnamed.add(rows[:1].astype("f2"))
    unnamed.add(np.ones(16))
    with pytest.raises(fs.InputError, match=r"row 0 .* lose precision"):
        unnamed.add(rows[:1])


def test_default_ids_count_up_and_are_never_reused(new, rows):
    gallery = new(16)
    assert gallery.add(rows[:3]).tolist() == [0, 1, 2]
    gallery.remove([0, 1, 2])
    assert gallery.add(rows[0]).tolist() == [3]
    gallery.add(rows[0], 10)
    assert gallery.add(rows[0]).tolist() == [11]
    assert [id in gallery for id in (3, np.int8(10), 0, "3", None, 2**70)] == [True, True] + [False] * 4


def test_arrays_are_padded_and_rankings_are_not(new, rows):
    numbers, strings = new(16), new(16)
    numbers.add(rows[:3])
    strings.add(rows[:3], np.array(["a", "b", "c"]), subjects="ann", tags={"site": range(2)})
    found = numbers.search(rows[[0, 9]], 2, max_distance=1e-9)
    assert found.ids.tolist() == [[0, -(2**63)], [-(2**63)] * 2]
    assert found.distances.tolist() == [[0, np.inf], [np.inf] * 2]
    assert found.similarities[0, 0] == 1
    assert (found.counts.tolist(), len(found), len(found[0]), len(found[-1])) == ([1, 0], 2, 1, 0)
    found = pickle.loads(pickle.dumps(strings.search(rows[1], 2, max_distance=1e-9)))
    assert found.ids.tolist() == [["b", None]]
    assert (found[0].subjects, found[0].tags, found.stats.engine) == (["ann"], [{"site": [0, 1]}], "cpu")
    with pytest.raises(fs.InputError, match=r"\.ids, \.distances"):
        _, _ = numbers.search(rows[:2])
    with pytest.raises(fs.InputError, match="k=None"):
        _ = numbers.search(rows[0], None).ids
    with pytest.raises(IndexError):
        found[1]


def test_a_pickled_ranking_holds_no_other_querys_hits(rows):
    gallery = fs.Gallery(16, metric="euclidean")
    gallery.add(rows[:2], ["first", "second"], ["ann", "bob"], [{"site": "north"}, {"site": "south"}])
    found = gallery.search(rows[:3], max_distance=1e-9)
    assert not any(label in pickle.dumps(found[1]) for label in (b"first", b"ann", b"north"))
    for ranking in (found[1], found[2], found.flat):
        copy = pickle.loads(pickle.dumps(ranking))
        assert (repr(copy), copy.metric) == (repr(ranking), "euclidean")


def test_tags_from_an_iterator_reach_every_row(rows):
    gallery = fs.Gallery(16)
    gallery.add(np.tile(rows, (6, 1)), tags={"site": map(str, [1, 2])})
    gallery.add(rows[:3], tags=[{"site": map(str, [1, 2])}] * 3)
    assert gallery.lookup([0, 1, 17_999, 18_002]).tags == [{"site": ["1", "2"]}] * 4


def test_matches_can_be_built_from_plain_lists():
    found = fs.Matches(["a", "b", "c"], [0.1, 0.2, 0.3], [2, 0, 1], k=2, subjects=[1, None, 2])
    assert found.ids.tolist() == [["a", "b"], [None, None], ["c", None]]
    assert (found[2].subjects, found[2].tags) == ([2], [{}])
    with pytest.raises(fs.InputError, match="counts add up to 2"):
        fs.Matches([1], [0.1], [2])


def test_empty_galleries_empty_batches_and_huge_k_give_the_real_hits(new, rows):
    gallery = new(16)
    assert gallery.search(rows[:2]).ids.shape == (2, 10)
    assert gallery.identify(rows[0], max_distance=2) is None
    gallery.add(rows[:3])
    assert gallery.search(rows[:0]).ids.shape == (0, 10)
    found = gallery.search(rows[:2], 10**30)
    assert (found.counts.tolist(), len(found[1])) == ([3, 3], 3)
    with pytest.raises(fs.InputError, match="nearly all padding"):
        _ = found.ids


def test_matches_outlive_the_rows_that_they_name(new, rows):
    gallery = new(16)
    gallery.add(rows[:1], "a", "ann")
    found = gallery.search(rows[0], 1)
    gallery.remove("a")
    assert (found.ids.tolist(), found[0].subjects) == ([["a"]], ["ann"])


@given(
    st.lists(
        st.tuples(texts, st.none() | texts.filter(clean_name), tag_dicts),
        min_size=1,
        max_size=5,
        unique_by=lambda r: r[0],
    )
)
def test_any_labels_come_back_from_a_search(labels):
    gallery, (ids, subjects, tags) = fs.Gallery(2), map(list, zip(*labels, strict=True))
    gallery.add(np.ones((len(ids), 2)), ids, subjects, tags)
    found = gallery.search([[1, 1], [1, 1]])[1]
    cleaned = [subject and clean_name(subject) for subject in subjects]
    assert (found.ids.tolist(), found.subjects, found.tags) == (ids, cleaned, tags)


def test_a_stream_finds_its_own_ids_and_subjects(rows):
    chunks = [Chunk(rows[n : n + 9], [f"r{n + i}" for i in range(9)], n % 135) for n in range(0, 270, 9)]
    gallery = fs.Gallery(16)
    for repeated in range(0, 270, 13):
        with pytest.raises(fs.InputError, match=f"as row {repeated} does"):
            gallery.add_chunks([*chunks, Chunk(rows[0], f"r{repeated}")])
    gallery.add_chunks(chunks)
    assert gallery.info().subjects == 15


def test_a_stream_cannot_replace_a_default_id_twice(new, rows):
    gallery = new(16)
    gallery.add(rows[:3])
    with pytest.raises(fs.InputError, match="row 1 has the id 2, as row 0 does"):
        gallery.add_chunks([Chunk(rows[3], 2), Chunk(rows[4], 2)], replace=True)


def test_a_reported_similarity_is_an_inclusive_threshold(rows):
    gallery = fs.Gallery(16)
    gallery.add(rows[0] + rows[:200] * np.geomspace(1e-6, 100, 200, dtype="f4")[:, None])
    similarities = gallery.search(rows[0], 200).similarities[0]
    for least in [*similarities, *np.nextafter(similarities, 2), 0, 1, -1, np.inf, -np.inf]:
        assert gallery.search(rows[0], None, min_similarity=least).counts == (similarities >= least).sum()


def test_identify_and_verify(new, rows):
    gallery = new(16)
    gallery.add(rows[:4], subjects=["plumless", "buckeroo", "plumless", None], tags=[{"in": 1}, None, {}, {}])
    assert gallery.identify(rows[2], max_distance=0) == ("plumless", 2, 0)
    assert gallery.identify(rows[[9, 3]], min_similarity=0.99) == [None, (None, 3, 0)]
    assert gallery.identify(rows[2], max_distance=2, where={"in": 1}).id == 0
    assert gallery.verify(rows[1], "plumless", max_distance=0.01) is None
    assert gallery.verify(rows[2:3], "buckeroo", max_distance=2) == ("buckeroo", 1, fs.compare(*rows[1:3]))
    assert gallery.search(rows[2], where={"in": 1}, subjects=["plumless", "buckeroo"])[0].ids.tolist() == [0]


def test_subjects_whose_hashes_collide_stay_apart_and_whole(new, rows):
    gallery = new(16)
    for row, subject in zip(rows, ["plumless", "buckeroo"] * 2, strict=False):
        gallery.add(row, subjects=subject)
    assert sorted(gallery.search(rows[0], per_subject=True)[0].subjects) == ["buckeroo", "plumless"]
    assert (gallery.remove(subjects="buckeroo"), gallery.ids.tolist()) == (2, [0, 2])


@pytest.mark.parametrize("across", [False, True])
def test_duplicates_are_each_pair_once_and_can_resume(new, rows, across):
    rows, subjects = rows[:700, :4], [None if i % 3 == 0 else i % 5 for i in range(700)]
    gallery = new(4)
    gallery.add(rows, subjects=subjects)
    gallery.remove(range(250, 300))
    table, kept = golden.distances(rows, rows), set(gallery.ids.tolist())
    expected = [
        (a, b, table[a, b])
        for a, b in np.argwhere(np.triu(table <= 0.02, 1)).tolist()
        if {a, b} <= kept and not (across and subjects[a] == subjects[b] is not None)
    ]
    options = {"max_distance": 0.02, "across_subjects": across}
    assert sorted(gallery.duplicates(**options)) == expected
    first = next(gallery.duplicate_batches(**options))
    rest = list(gallery.duplicate_batches(**options, resume=first.cursor))
    assert sorted(pair for batch in (first, *rest) for pair in batch.pairs) == expected
    assert 0 < first.done < rest[-1].done == first.total
    gallery.compact()
    with pytest.raises(fs.InputError, match="cannot resume"):
        next(gallery.duplicate_batches(**options, resume=first.cursor))


def test_a_burst_of_duplicates_comes_in_small_batches(rows, monkeypatch):
    monkeypatch.setattr(duplicates, "_MOST_HITS", 2000)
    gallery = fs.Gallery(16)
    gallery.add(np.vstack([rows[:600], np.tile(rows[600], (200, 1))]))
    batches = list(gallery.duplicate_batches(max_distance=1e-6))
    resumed = next(gallery.duplicate_batches(max_distance=1e-6, resume=batches[-9].cursor))
    assert len({pair for batch in batches for pair in batch.pairs}) == 200 * 199 // 2
    assert max(len(batch.pairs) for batch in (*batches, resumed)) <= 2000


def test_duplicates_can_be_removed_as_they_are_found(new, rows):
    gallery = new(16)
    gallery.add(np.repeat(rows[:200], 5, axis=0))
    for batch in gallery.duplicate_batches(max_distance=0):
        gallery.remove([later for _, later, _ in batch.pairs])
    assert gallery.ids.tolist() == list(range(0, 1000, 5))


def test_chunks_copy_a_gallery_and_info_describes_it(new, rows):
    source, copy = new(16, "int8", model="net"), new(16)
    source.add(rows[:5], list("abcde"), [1, 1, 2, None, 3], [{"k": "v"}, {}, {}, {"k": 2}, {"k": 3}])
    source.remove("e")
    assert copy.add_chunks(source.chunks()) == 4
    (was,), (now,) = source.chunks(), copy.chunks()
    assert (now.features.to_bytes(), list(now.ids), *now[2:]) == (
        was.features.to_bytes(),
        list("abcd"),
        *was[2:],
    )
    info = copy.info()
    assert (info.rows, info.dtype, info.model, info.scalars) == (4, "int8", "net", 1)
    assert (info.id_type, info.subject_type, info.subjects, info.tagged) == ("str", "int", 2, 2)
    assert source.info()[-5:-2] == (2, 2, 1)
    with pytest.raises(fs.InputError, match="in the middle of streaming"):
        source.add_chunks(source.chunks())


class Spy(fs.CpuEngine):
    """Notes what a gallery tells its engine."""

    def __init__(self):
        super().__init__()
        self.forgotten, self.closed = [], False

    def search(self, rows, *args):
        self.rows = rows
        return super().search(rows, *args)

    def forget(self, rows, removed):
        self.forgotten.append(removed.tolist())

    def close(self):
        self.closed = True


def test_every_open_gallery_tells_its_engine_of_removals(tmp_path, rows):
    writer = fs.Gallery.create(tmp_path, 16, engine=Spy())
    writer.add(rows[:500])
    reader = fs.Gallery.open(tmp_path, readonly=True, engine=Spy())
    writer.remove(7)
    assert writer.engine.forgotten == [[7]]
    writer.add(rows[0])
    reader.search(rows[0])
    writer.remove(8), writer.remove(9)
    reader.search(rows[0])
    writer.compact()
    reader.search(rows[0])
    assert reader.engine.forgotten == [[7], [8, 9], []]
    reader.close()
    assert not reader.engine.closed  # it is the caller's


def test_an_engine_that_copies_rows_after_their_removal_is_told_again():
    calls = []

    class Late(fs.CpuEngine):
        def search(self, *args):
            if calls:
                gallery.remove(gallery.ids)
            calls.append("copy")
            return super().search(*args)

        def forget(self, rows, removed):
            calls.append("forget")

    gallery = fs.Gallery(4, engine=Late())
    gallery.add(np.eye(4))
    assert [gallery.search(np.ones(4)).counts[0] for _ in range(2)] == [4, 0]
    assert calls == ["copy", "forget", "copy", "forget"]


def test_an_engine_is_told_of_rows_that_it_may_have_copied_before_they_were_zeroed(tmp_path, rows):
    writer = fs.Gallery.create(tmp_path, 16)
    writer.add(rows[:500])
    writer.remove(7), writer.remove(8)
    reader = fs.Gallery.open(tmp_path, readonly=True, engine=Spy())
    reader.search(rows[0]), reader.search(rows[0])
    assert reader.engine.forgotten == [[8]]


class Forgetful(Spy):
    broken = True

    def forget(self, rows, removed):
        if self.broken:
            raise fs.EngineError("the card is gone")
        super().forget(rows, removed)


def test_an_engine_that_fails_to_erase_harms_nothing_and_is_asked_again(new, rows, caplog):
    gallery = new(16, engine=Forgetful())
    gallery.add(rows[:500])
    gallery.search(rows[7])
    assert gallery.remove(7) == 1
    assert (gallery.search(rows[7], 1).ids != 7, len(gallery)) == (True, 499)
    assert caplog.text.count("the card is gone") == 1
    gallery.engine.broken = False
    gallery.remove(8)
    assert gallery.engine.forgotten == [[7, 8]]


def scanned(gallery):
    gallery.search(np.ones(gallery.dim))
    return gallery.engine.rows


def test_segments_stay_few(rows):
    gallery = fs.Gallery(16, engine=Spy())
    gallery.add(rows + 1)
    assert len(scanned(gallery).segments) == 1
    assert gallery.engine.forgotten == []  # the axes were fitted before anything was written
    gallery.add_chunks(Chunk(rows[:1000]) for _ in range(100))
    assert len(scanned(gallery).segments) <= 12


@pytest.mark.parametrize("none", [[], np.array([])], ids=["list", "array"])
def test_no_faces_are_an_empty_batch(new, rows, none):
    gallery = new(16)
    assert len(gallery.add(none, ids=[])) == 0
    gallery.add(rows[:3])
    assert gallery.dtype == np.float32
    assert gallery.search(none, k=2).ids.shape == (0, 2)
    assert gallery.identify(none, max_distance=1) == []
