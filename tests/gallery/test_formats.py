"""Galleries that earlier releases wrote open whole."""

import os
import random
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery import ReplacedError
from facesieve.golden import search as golden
from tests.gallery import format1
from tests.gallery.writes import all_bytes, flip

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def unpack(archive, name, folder):
    shutil.unpack_archive(Path(__file__).with_name(archive), folder)
    return folder / name


def rows_of(gallery):
    (chunk,) = gallery.chunks()
    return chunk.features.to_bytes(), chunk.ids.tolist(), chunk.subjects, chunk.tags


@pytest.mark.parametrize("readonly", [True, False])
@pytest.mark.parametrize("name", format1.GALLERIES)
@pytest.mark.parametrize("version", [1, 2])
def test_each_format_opens_whole(tmp_path, version, name, readonly):
    folder = unpack(f"format{version}.zip", name, tmp_path)
    before = all_bytes(folder)
    gallery, expected = fs.Gallery.open(folder, readonly), format1.GALLERIES[name](fs.Gallery)
    assert gallery.info()[:-3] == expected.info()[:-3]
    assert gallery.info().format == (version if readonly else 2)
    assert rows_of(gallery) == rows_of(expected)

    (wanted,) = expected.chunks()
    table = golden.distances(wanted.features, wanted.features[:5], gallery.metric, gallery.s, gallery.c)
    best = [wanted.ids[rows].tolist() for rows, _ in golden.select(table, 3)]
    assert gallery.search(wanted.features[:5], 3).ids.tolist() == best
    for options in ({"where": {"site": "深圳"}}, {"per_subject": True}, {"subjects": wanted.subjects[1]}):
        ours, theirs = (g.search(wanted.features[0], None, **options)[0].ids for g in (gallery, expected))
        assert 0 < len(ours) < len(gallery)
        assert ours.tolist() == theirs.tolist()
    assert gallery.fingerprints().next_id == expected.fingerprints().next_id

    if readonly:
        assert all_bytes(folder) == before
    else:
        gallery.add(wanted.features[:2], wanted.ids[:2], replace=True)
        assert (len(gallery), gallery.check()) == (len(expected), [])
        assert not list(folder.glob("*.*"))  # none of format 1's files


@pytest.mark.parametrize("readonly", [True, False])
def test_the_rule_for_names_reaches_format_1(tmp_path, readonly):
    gallery = fs.Gallery.open(unpack("format1_names.zip", "names", tmp_path), readonly)
    assert sorted(gallery.subjects()) == [("Bo", 1), ("Zoë Lee", 4)]
    assert gallery.find("Zoe\u0308  Lee", {"age": {">=": 18}}).tolist() == [
        "Zo\u00eb",
        "Zoe\u0308",
        "c",
        "c ",
    ]
    assert gallery.get(gallery.ids).values.tolist() == format1._values(6, 128).clip(-128, 127).tolist()
    assert gallery.erased_until > 0


def migrate_and_die(folder, place):
    """Kill a child at the n-th call that it makes to the system. With 0, return how many there are."""
    if not (child := os.fork()):
        calls = 0

        def watch(_frame, event, function):
            nonlocal calls
            if event == "c_call" and function.__name__ in (
                "pwrite",
                "ftruncate",
                "replace",
                "unlink",
                "madvise",
            ):
                calls += 1
                if calls == place:
                    os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.setprofile(watch)
            fs.Gallery.open(folder)
        finally:
            os._exit(calls)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("name", format1.GALLERIES)
def test_a_migration_killed_at_random_loses_nothing(tmp_path, name, no_flush):
    expected, chance = rows_of(format1.GALLERIES[name](fs.Gallery)), random.Random(0)
    fs.Gallery.open(unpack("format1.zip", name, tmp_path / "warm"))  # children start with compiled kernels
    places, formats = migrate_and_die(unpack("format1.zip", name, tmp_path / "count"), 0), set()
    for trial, place in enumerate(chance.sample(range(1, places + 1), 25)):
        folder = unpack("format1.zip", name, tmp_path / str(trial))
        assert migrate_and_die(folder, place) == -signal.SIGKILL
        reader = fs.Gallery.open(folder, readonly=True)
        formats.add(reader.info().format)
        assert rows_of(reader) == expected
        gallery = fs.Gallery.open(folder)
        assert (rows_of(gallery), gallery.check()) == (expected, [])
        assert len(list(folder.iterdir())) == len(list((tmp_path / "warm" / name).iterdir()))
    assert formats == {1, 2}


def test_a_migration_on_a_full_disk_leaves_format_1_as_it_was(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    folder = unpack("format1.zip", "floats", tmp_path)
    before = all_bytes(folder)
    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(fs.StorageError, match="No space"):
        fs.Gallery.open(folder)
    assert all_bytes(folder) == before


@pytest.mark.parametrize("readonly", [True, False])
def test_a_backup_of_format_1_put_into_a_migrated_folder_is_not_deleted(tmp_path, readonly):
    fs.Gallery.open(unpack("format1.zip", "floats", tmp_path)).close()
    before = all_bytes(folder := unpack("format1.zip", "floats", tmp_path))
    with pytest.raises(fs.StorageError, match="into an empty folder"):
        fs.Gallery.open(folder, readonly)
    assert all_bytes(folder) == before


def test_a_copy_of_format_1_does_not_outlive_its_folder(tmp_path):
    folder = unpack("format1.zip", "floats", tmp_path)
    reader = fs.Gallery.open(folder, readonly=True)
    fs.Gallery.open(folder).remove("000")
    with pytest.raises(ReplacedError):
        reader.search(np.ones(10))


def test_damage_in_format_1_is_not_migrated_away(tmp_path):
    for ending, at in ("live", 7), ("text", 40), ("ids", 8), ("spans", 35):
        folder = unpack("format1.zip", "floats", tmp_path / ending)
        flip(next(folder.glob(f"*.{ending}")), at)
        with pytest.raises(fs.StorageError, match="format 1 and damage"):
            fs.Gallery.open(folder)

    folder = unpack("format1.zip", "floats", tmp_path)
    feature = fs.Gallery.open(folder, readonly=True).get("007").values.tobytes()
    (segment,) = (file for file in folder.glob("*.segment") if feature in file.read_bytes())
    flip(segment, segment.read_bytes().index(feature))
    gallery = fs.Gallery.open(folder)
    assert [line.partition(": ")[2] for line in gallery.check()] == ["damage in id '007'"]
    assert (gallery.remove("007"), gallery.check()) == (1, [])
