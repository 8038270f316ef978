"""Any sequence of calls gives what a plain dictionary and the golden search give."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import facesieve as fs
from facesieve.gallery import Chunk
from facesieve.golden import search as golden
from facesieve.standard import METRICS

DIM = 5
keys = st.integers(0, 11)
subjects = st.sampled_from([None, "ann", "bo", "plumless", "buckeroo"])  # the last two have the same CRC
values = st.sampled_from(["x", "y", "é"])
tags = st.dictionaries(st.sampled_from(["a", "b"]), values | st.lists(values, max_size=2))
seeds = st.integers(0, 2**16)


def each(value):
    return value if isinstance(value, list) else [value]


class Machine(RuleBasedStateMachine):
    @initialize(
        on_disk=st.booleans(),
        strings=st.booleans(),
        dtype=st.sampled_from(["int8", "float16", "float32"]),
        metric=st.sampled_from(METRICS),
    )
    def begin(self, on_disk, strings, dtype, metric):
        self.folder, self.strings, self.dtype = Path(tempfile.mkdtemp()), strings, dtype
        options = {"dim": DIM, "metric": metric, "s": 2.0, "c": 0.25}
        self.gallery = fs.Gallery.create(self.folder / "0", **options) if on_disk else fs.Gallery(**options)
        self.other = fs.Gallery.open(self.gallery.path, readonly=True) if on_disk else self.gallery
        self.model, self.used, self.serial = {}, set(), 0

    def teardown(self):
        if hasattr(self, "folder"):
            assert self.gallery.check() == []
            shutil.rmtree(self.folder)

    def id(self, key):
        return ["plumless", "buckeroo", "007", '"\n'][key % 4] + "x" * (key // 4) if self.strings else key - 2

    def features(self, count, seed):
        random = np.random.default_rng(seed)
        small = random.integers(1, 4, (count, DIM))  # few enough for ties, and off centre
        return fs.Features(small.astype(self.dtype), random.choice([0.5, 1], count))

    def record(self, ids, features, subjects, tags):
        for i, id in enumerate(ids):
            self.model.pop(id, None)
            self.model[id] = (features.values[i], features.scale[i], subjects[i], tags[i])
        self.used |= set(ids)

    @rule(
        rows=st.lists(st.tuples(keys, subjects, tags), min_size=1, max_size=4),
        replace=st.booleans(),
        seed=seeds,
    )
    def add(self, rows, replace, seed):
        ids, features = [self.id(key) for key, *_ in rows], self.features(len(rows), seed)
        _, subjects, tags = zip(*rows, strict=True)
        chunks = (Chunk(features[i], id, subjects[i], tags[i]) for i, id in enumerate(ids))
        if len(set(ids)) < len(ids) or (not replace and set(ids) & set(self.model)):
            with pytest.raises(fs.InputError, match="has the id"):
                self.gallery.add_chunks(chunks, replace)
            return
        if seed % 2:
            assert self.gallery.add_chunks(chunks, replace) == len(ids)
        else:
            assert self.gallery.add(features, ids, subjects, tags, replace).tolist() == ids
        self.record(ids, features, subjects, tags)

    @rule(count=st.sampled_from([1, 70, 1100]), subject=subjects, tags=tags, seed=seeds)
    def add_many(self, count, subject, tags, seed):
        self.serial += count
        given = [f"n{self.serial - i}" for i in range(count)] if self.strings else None
        features = self.features(count, seed)
        ids = self.gallery.add(features, given, subject, tags).tolist()
        assert not set(ids) & self.used
        self.record(ids, features, [subject] * count, [tags] * count)

    @rule(keys=st.lists(keys, max_size=3), subject=subjects, share=st.sampled_from([0, 0, 0.15, 0.5]))
    def remove(self, keys, subject, share):
        ids = {self.id(key) for key in keys} | set(list(self.model)[: int(share * len(self.model))])
        gone = [id for id, row in self.model.items() if id in ids or (subject and row[2] == subject)]
        assert self.gallery.remove(ids, subject) == len(gone)
        for id in gone:
            del self.model[id]

    @precondition(lambda self: self.model)
    @rule(pick=seeds, subject=st.none() | st.tuples(subjects), tags=tags, retag=st.booleans())
    def update(self, pick, subject, tags, retag):
        id, tags = list(self.model)[pick % len(self.model)], tags if retag or not subject else None
        self.gallery.update(id, subject, tags)
        *feature, old_subject, old_tags = self.model[id]
        self.model[id] = (
            *feature,
            subject[0] if subject else old_subject,
            old_tags if tags is None else tags,
        )

    @rule(how=st.sampled_from(["reopen", "save", "compact"]))
    def move(self, how):
        if how == "compact":
            self.gallery.compact()
        elif how == "save":
            self.serial += 1
            self.gallery.save(path := self.folder / str(self.serial))
            self.gallery, self.other = fs.Gallery.open(path), fs.Gallery.open(path, readonly=True)
        elif self.gallery.path:
            self.gallery.close()
            self.gallery = fs.Gallery.open(self.gallery.path)

    @rule(
        k=st.sampled_from([1, 3, None, 10**12]), where=st.none() | tags, per_subject=st.booleans(), seed=seeds
    )
    def search(self, k, where, per_subject, seed):
        queries, limit = self.features(2, seed), [np.inf, 0.5][seed % 2]
        found = self.other.search(queries, k, max_distance=limit, where=where, per_subject=per_subject)
        if not self.model:
            assert found.counts.tolist() == [0, 0]
            return
        values, scales, subjects, tags = zip(*self.model.values(), strict=True)
        table = golden.distances(fs.Features(np.array(values), scales), queries, self.other.metric, 2.0, 0.25)
        wanted = (where or {}).items()
        mask = np.array(
            [all(set(each(v)) & set(each(row.get(key, []))) for key, v in wanted) for row in tags]
        )
        groups = np.unique([0, *(hash(s) % 2**62 if s else 0 for s in subjects)], return_inverse=True)[1][1:]
        ids = list(self.model)
        for i, (rows, distances) in enumerate(golden.select(table, k, limit, mask, groups * per_subject)):
            assert found[i].ids.tolist() == [ids[row] for row in rows]
            assert found[i].distances.tolist() == distances.tolist()
            assert found[i].subjects == [subjects[row] for row in rows]
            assert found[i].tags == [tags[row] for row in rows]

    @invariant()
    def has_the_same_rows(self):
        assert self.other.ids.tolist() == list(self.model)
        assert len(self.gallery) == len(self.model)
        self.search(2, {"a": "x"}, True, 0)  # the same filter each time, so that a stale mask would show
        ids = list(self.model)[:: 1 + len(self.model) // 8]
        features, _, subjects, tags = self.other.lookup(ids)
        for i, id in enumerate(ids):
            assert (features.values[i].tolist(), features.scale[i], subjects[i], tags[i]) == (
                self.model[id][0].tolist(),
                *self.model[id][1:],
            )


TestAgainstADictionary = pytest.mark.usefixtures("no_flush")(Machine.TestCase)
TestAgainstADictionary.settings = settings(max_examples=45, stateful_step_count=25)
