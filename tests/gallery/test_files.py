"""The folder: its format, its privacy, erasure and damage."""

import mmap
import re
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import facesieve as fs
from facesieve.golden import search as golden
from tests.gallery import format1
from tests.gallery.writes import all_bytes


@pytest.mark.parametrize("name", format1.GALLERIES)
def test_format_1_opens_whole_and_takes_writes(tmp_path, name):
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), tmp_path)
    gallery, expected = fs.Gallery.open(tmp_path / name), format1.GALLERIES[name](fs.Gallery)
    assert gallery.check() == []
    assert gallery.info()[:-2] == expected.info()[:-2]
    (found,), (wanted,) = gallery.chunks(), expected.chunks()
    assert found.features.to_bytes() == wanted.features.to_bytes()
    assert (found.ids.tolist(), *found[2:]) == (wanted.ids.tolist(), *wanted[2:])
    table = golden.distances(wanted.features, wanted.features[:5], gallery.metric, gallery.s, gallery.c)
    best = [wanted.ids[rows].tolist() for rows, _ in golden.select(table, 3)]
    assert gallery.search(wanted.features[:5], 3).ids.tolist() == best
    for options in ({"where": {"site": "深圳"}}, {"per_subject": True}, {"subjects": wanted.subjects[1]}):
        ours, theirs = (g.search(wanted.features[0], None, **options)[0].ids for g in (gallery, expected))
        assert 0 < len(ours) < len(gallery)
        assert ours.tolist() == theirs.tolist()
    gallery.add(wanted.features[:2], wanted.ids[:2], replace=True)
    assert (len(gallery), gallery.check()) == (len(expected), [])


def test_closing_lets_go_of_every_file(tmp_path, rows):
    def opened():
        return [
            link for link in Path("/proc/self/fd").iterdir() if tmp_path in (link / "x").resolve().parents
        ]

    with fs.Gallery.create(tmp_path, 16) as gallery:
        gallery.add(rows[:2], ["a", "b"])
        found = gallery.search(rows[0])[0]
        assert opened()
    assert (opened(), found.ids.tolist()) == ([], ["a", "b"])


def test_files_are_private_and_a_copy_opens(tmp_path, rows):
    gallery = fs.Gallery.create(tmp_path / "a", 16)
    gallery.add(rows)
    gallery.save(tmp_path / "b")
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in tmp_path.iterdir()} == {0o700}
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("*/*")} == {0o600}
    (tmp_path / "a").rename(tmp_path / "old")
    shutil.copytree(tmp_path / "b", tmp_path / "a")
    with pytest.raises(fs.StorageError, match="was replaced"):
        gallery.add(rows[0])
    assert fs.Gallery.open(tmp_path / "a").search(rows[7], 1).ids == 7


@pytest.mark.parametrize(("dtype", "strings"), [("float32", True), ("int8", False)])
def test_10000_removals_leave_no_trace(tmp_path, dtype, strings):
    """No compaction happens here, so each row must have been erased where it lay."""
    random, count = np.random.default_rng(0), 42_000
    features = fs.quantize(random.normal(size=(count, 128)) + 1, dtype)
    numbers = np.sort(random.integers(2**61, 2**62, count))
    ids = np.array([f"id{n}" for n in numbers], object) if strings else numbers
    gallery = fs.Gallery.create(tmp_path, 128)
    for part in np.split(np.arange(count), [500, 1100]):  # a new centre replaces the first segment
        tags = [{"note": f"tag{n}"} for n in numbers[part]]
        gallery.add(features[part], ids[part], [f"who{n}" for n in numbers[part]], tags)
    gone = np.append(random.permutation(count - 1)[:9999], count - 1)

    # The codes of each row, as its segment has them
    segments = gallery._journal.current().rows.segments
    low = np.vstack([s.columns["low"] for s in segments])
    high = np.vstack([s.columns["high"].transpose(0, 2, 1, 3).reshape(s.capacity, -1) for s in segments])
    assert (low[:count].any(axis=1) & high[:count].any(axis=1)).all()
    probes = [numbers, numbers + 1, low[:count, :8].copy().view("i8")[:, 0], features.values.view("i8")[:, 0]]

    def traces():
        stored = b"".join(file.read_bytes().ljust(8, b"\0") for file in sorted(tmp_path.glob("*.*")))
        words, text = np.sort(np.frombuffer(stored, "i8")), np.array(re.findall(rb"\d{19}", stored), "i8")
        found = [words[words.searchsorted(x).clip(max=len(words) - 1)] == x for x in probes]
        return np.any([*found, np.isin(numbers, text), np.isin(numbers + 1, text)], axis=0)

    assert traces().all()
    gallery.update(ids[gone[:50]], tags={"note": "changed"})
    for row in gone[:100]:
        gallery.remove(ids[row])
    gallery.remove(ids[gone[100:5000]])
    gallery.remove(subjects=[f"who{n}" for n in numbers[gone[5000:]]])
    assert gallery.info().removed == 10_000
    assert np.flatnonzero(traces()).tolist() == sorted(set(range(count)) - set(gone.tolist()))
    assert b"changed" not in all_bytes(tmp_path)
    high = np.vstack([s.columns["high"].transpose(0, 2, 1, 3).reshape(s.capacity, -1) for s in segments])
    assert not high[gone].any()
    assert gallery.check() == []


def test_space_is_reclaimed_even_under_an_idle_readers_mapping(tmp_path, rows):
    gallery = fs.Gallery.create(tmp_path, 16)
    gallery.add(rows, [str(i) for i in range(3000)])
    reader, full = fs.Gallery.open(tmp_path, readonly=True), len(all_bytes(tmp_path))
    with next(tmp_path.glob("*.segment")).open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    gallery.remove([str(i) for i in range(2500)])
    assert len(all_bytes(tmp_path)) < full / 4
    assert mapping.size() == 0
    assert reader.search(rows[2999], 1).ids == "2999"
    for i in range(30):
        gallery.update("2999", tags={"long": str(i) * 10_000})
    assert len(all_bytes(tmp_path)) < full / 2


@pytest.fixture
def folder(tmp_path, rows):
    with fs.Gallery.create(tmp_path / "gallery", 16) as gallery:
        gallery.add(rows[:128], range(1000, 1128), [f"s{i}" for i in range(128)], {"k": 1})
        gallery.remove(1001)
    return tmp_path / "gallery"


def flip(file, at, bit=1):
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as data:
        data[at] ^= bit


def test_check_notices_any_flipped_bit(folder):
    gallery, random = fs.Gallery.open(folder), np.random.default_rng(0)
    for name, used in (gallery._journal.current().sizes() | used_bytes(gallery)).items():
        for at in random.integers(0, used, 150 if name.endswith("segment") else 20):
            flip(folder / name, at, bit := 1 << random.integers(8))
            damage = gallery.check()
            flip(folder / name, at, bit)
            assert damage, (name, at)
    assert gallery.check() == []


def used_bytes(gallery):
    snapshot = gallery._journal.current()
    return {snapshot.name(column): used for column, used in snapshot.used().items()}


def test_a_damaged_feature_is_named_never_copied_and_can_be_removed(folder, rows, tmp_path):
    (segment,) = folder.glob("*.segment")
    flip(segment, segment.read_bytes().index(rows[5].tobytes()))
    gallery = fs.Gallery.open(folder)
    assert gallery.check() == [f"{segment.name}: damage in id 1005"]
    for call in (lambda: gallery.get(1005), gallery.compact, lambda: gallery.save(tmp_path / "copy")):
        with pytest.raises(fs.StorageError, match="row 5 is damaged"):
            call()
    assert not (tmp_path / "copy").exists()
    assert gallery.remove(range(1010, 1128)) == 118  # although the compaction that follows cannot be done
    gallery.remove(1005)
    assert gallery.check() == []


@pytest.mark.parametrize("ending", ["spans", "text"])
def test_a_search_reads_damaged_labels_or_names_the_damage(folder, rows, ending):
    gallery, random, refused = fs.Gallery.open(folder), np.random.default_rng(0), 0
    (file,) = folder.glob(f"*.{ending}")
    for at in random.integers(0, used_bytes(gallery)[file.name], 300):
        flip(file, at, bit := 1 << random.integers(8))
        try:
            found = gallery.search(rows[0], None)[0]
            assert len(found.subjects) == len(found.tags) == 127
        except fs.StorageError:
            refused += 1
        flip(file, at, bit)
    assert refused > 20


def test_short_and_missing_files_are_named(folder):
    for file in list(folder.iterdir()):
        whole = file.read_bytes()
        for size in {len(whole) // 2, 0} if whole else ():
            file.write_bytes(whole[:size])
            with pytest.raises(fs.StorageError, match=re.escape(file.stem)):
                fs.Gallery.open(folder)
        file.unlink()
        with pytest.raises(fs.StorageError, match=re.escape(file.name)):
            fs.Gallery.open(folder)
        file.write_bytes(whole)
    assert len(fs.Gallery.open(folder)) == 127


def run_sql(folder, statement):
    with closing(sqlite3.connect(folder / "catalogue.sqlite")) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "has format 2, and this facesieve reads format 1"),
        ("UPDATE state SET json = replace(json, 'cosine', 'euclidean')", "checksum does not match"),
        ("DELETE FROM state", "has not finished"),
    ],
)
def test_a_newer_or_damaged_catalogue_is_refused(folder, statement, message):
    run_sql(folder, statement)
    with pytest.raises(fs.StorageError, match=message):
        fs.Gallery.open(folder)


def test_check_notices_a_gap_in_the_index_and_compaction_mends_it(folder):
    run_sql(folder, "DELETE FROM subjects WHERE entry & 255 = 9")
    gallery = fs.Gallery.open(folder)
    assert gallery.check() == ["catalogue.sqlite: damage in id 1009"]
    gallery.compact()
    assert gallery.check() == []
