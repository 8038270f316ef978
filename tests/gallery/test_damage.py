"""Damage gives an error or a miss, never a wrong name. It does not spread, and it does not hide."""

import json
import re
import zlib
from collections import Counter

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery.storage import layout
from tests import cases
from tests.gallery.writes import all_bytes, flip

PEOPLE, DIM = 300, 37
pytestmark = pytest.mark.usefixtures("no_flush")


def enrol(folder, dtype, metric="cosine"):
    """Person n has the row `id n`, and may enter if n is even. Returns their faces, then some strangers'."""
    faces = np.random.default_rng(0).normal(size=(PEOPLE + 20, DIM))
    faces = fs.quantize(faces / np.linalg.norm(faces, axis=1, keepdims=True), dtype)
    faces = fs.Features(faces.values, faces.scale, np.full(len(faces), 1e-3))
    ids, tags = [f"id {n}" for n in range(PEOPLE)], [{"door": n % 2} for n in range(PEOPLE)]
    with fs.Gallery.create(folder, DIM, metric=metric) as gallery:
        gallery.add(faces[:PEOPLE], ids, [f"name {n}" for n in range(PEOPLE)], tags)
        gallery.update(ids[::7], tags={"seen": True}, merge=True)
        gallery.remove(ids[5::50])
    return faces


def used_bytes(folder):
    snapshot = fs.Gallery.open(folder, readonly=True)._scanner.store.current()
    sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
    sizes |= {layout.column_file(snapshot.state, name): x.used for name, x in snapshot.columns.items()}
    return {folder / name: size for name, size in sizes.items() if size}


def questions(gallery, faces, person):
    """Calls that each give (query, match) pairs, with the people whom they may name."""
    near, everyone = {"max_distance": 0.1}, set(range(PEOPLE)) - set(range(5, PEOPLE, 50))
    some = [person, PEOPLE, PEOPLE + 1]
    yield lambda: enumerate(gallery.identify(faces, **near)), everyone
    yield (
        lambda: enumerate(gallery.identify(faces, where={"door": {"!=": 1}}, **near)),
        set(range(0, PEOPLE, 2)),
    )
    yield lambda: [(n, gallery.verify(faces[n], f"name {person}", **near)) for n in some], {person} & everyone


@pytest.mark.parametrize("dtype", cases.TYPES)
def test_no_damage_to_any_file_gives_a_wrong_name(tmp_path, dtype):
    faces = enrol(tmp_path, dtype, "euclidean" if dtype == "float16" else "cosine")
    random, outcomes = np.random.default_rng(1), Counter()
    for file, used in used_bytes(tmp_path).items():
        whole = file.read_bytes()
        for trial in range(6):
            at, damaged = int(random.integers(used)), bytearray(whole)
            if trial % 2:
                block = slice(at - at % 512, at - at % 512 + 512)
                damaged[block] = bytes(len(damaged[block]))
            else:
                damaged[at] ^= 1 << random.integers(8)
            file.write_bytes(damaged)
            try:
                gallery = fs.Gallery.open(tmp_path, readonly=True)
            except fs.StorageError:
                outcomes["not opened"] += 1
                continue
            for ask, allowed in questions(gallery, faces, at * PEOPLE // used):
                try:
                    found = [(query, match) for query, match in ask() if match]
                except (fs.StorageError, fs.UnknownIdError):
                    outcomes["error"] += 1
                    continue
                outcomes["answer"] += 1
                for query, match in found:
                    assert (match.subject, match.id, query in allowed) == (
                        f"name {query}",
                        f"id {query}",
                        True,
                    )
        file.write_bytes(whole)
    assert min(outcomes[name] for name in ("not opened", "error", "answer")) > 5


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_zeroed_row_accepts_no_stranger(tmp_path, metric):
    faces = enrol(tmp_path, "float32", metric)
    (file,) = tmp_path.glob("values-*")
    file.write_bytes(bytes(file.stat().st_size))
    gallery = fs.Gallery.open(tmp_path, readonly=True)
    try:
        assert gallery.verify(faces[PEOPLE], "name 0", max_distance=1.1) is None
    except fs.StorageError:
        assert metric == "euclidean"  # where the row is the origin, which is near enough


@pytest.fixture
def folder(tmp_path, rows):
    with fs.Gallery.create(tmp_path / "gallery", 16) as gallery:
        gallery.add(
            fs.Features(rows[:128], 2, 1), range(1000, 1128), [f"s{i}!" for i in range(128)], {"k": 1}
        )
    return tmp_path / "gallery"


def test_check_notices_any_flipped_bit(folder):
    gallery, random = fs.Gallery.open(folder), np.random.default_rng(0)
    for file, used in used_bytes(folder).items():
        for at in random.integers(0, used, 30):
            flip(file, at, bit := 1 << random.integers(8))
            try:
                assert gallery.check(), (file.name, at)
            except fs.StorageError:
                assert file.name == "state"
            flip(file, at, bit)
    assert gallery.check() == []


@pytest.mark.parametrize("log", ["removed", "updated"])
def test_a_damaged_log_neither_drops_a_row_nor_brings_one_back(folder, log):
    gallery = fs.Gallery.open(folder)
    gallery.remove(1004), gallery.update(1006, "other")
    flip(next(folder.glob(f"{log}-*")), 0)
    assert "is damaged" in gallery.check()[0]
    with pytest.raises(fs.StorageError, match=f"{log}-.* is damaged"):
        fs.Gallery.open(folder)


def test_a_damaged_feature_is_found_among_more_hits_than_there_are_rows(folder, rows):
    gallery, everything = fs.Gallery.open(folder), len(rows)
    assert (gallery.search(rows[:40], everything).counts == len(gallery)).all()
    (file,) = folder.glob("values-*")
    flip(file, file.read_bytes().index(rows[5].tobytes()))
    with pytest.raises(fs.StorageError, match=r"row 5 of .* is damaged"):
        gallery.search(rows[:40], everything)


def test_a_damaged_feature_is_named_never_copied_and_can_be_removed(folder, rows, tmp_path):
    (file,) = folder.glob("values-*")
    flip(file, file.read_bytes().index(rows[5].tobytes()))
    gallery = fs.Gallery.open(folder)
    assert gallery.check() == [f"{file.name}: damage in id 1005"]
    copies = (
        lambda: gallery.get(1005),
        lambda: list(gallery.chunks()),
        lambda: gallery.save(tmp_path / "copy"),
    )
    for call in (*copies, gallery.compact, lambda: list(gallery.duplicates(max_distance=0))):
        with pytest.raises(fs.StorageError, match=r"row 5 of .* is damaged"):
            call()
    assert not (tmp_path / "copy").exists()
    gallery.add(np.tile(rows[0], (200, 1)), subjects="many")
    assert gallery.remove(range(1010, 1328)) == 318  # although the compaction that follows cannot be done
    gallery.remove(1005)
    assert gallery.check() == []


@pytest.mark.parametrize("field", layout.LABELS.names)
def test_removing_a_row_with_damaged_labels_erases_it_and_no_other(folder, field):
    _, offset = layout.LABELS.fields[field]
    flip(next(folder.glob("labels-*")), 100 * layout.LABELS.itemsize + offset + 1, 4)
    gallery = fs.Gallery.open(folder)
    assert gallery.check() == ["labels: damage in row 100"]
    with pytest.raises(fs.StorageError, match="row 100"):
        gallery.remove(where={"k": 2})
    assert gallery.remove(1100) == 1
    assert (gallery.check(), b"s100!" in all_bytes(folder)) == ([], False)
    assert gallery.lookup(gallery.ids).subjects == [f"s{i}!" for i in range(128) if i != 100]


def test_a_damaged_subject_does_not_infect_the_next_row_of_that_subject(folder, rows):
    flip(next(folder.glob("labels-*")), 2 * layout.LABELS.itemsize + layout.LABELS.fields["group"][1])
    gallery = fs.Gallery.open(folder)
    gallery.add(rows[500], subjects="s2!")  # row 2 now has row 1's group
    assert gallery.repair() == 1
    assert len(gallery.search(rows[0], None, per_subject=True)[0]) == 128


def test_a_removal_that_damage_may_have_hidden_a_row_from_is_no_success(folder):
    flip(next(folder.glob("labels-*")), 2 * layout.LABELS.itemsize + layout.LABELS.fields["subject"][1])
    gallery = fs.Gallery.open(folder)
    for count in (1, 0):
        with pytest.raises(fs.StorageError, match=f"{count} rows were erased, but .* damaged labels"):
            gallery.remove(subjects=["s1!", "s2!"])
    assert (gallery.repair(), gallery.remove(subjects="s2!"), b"s2!" in all_bytes(folder)) == (1, 0, False)


def test_one_rows_damaged_labels_do_not_keep_anothers_record(folder):
    for row in (0, 100):
        flip(
            next(folder.glob("labels-*")),
            row * layout.LABELS.itemsize + layout.LABELS.fields["text_stop"][1] + 2,
        )
    with pytest.raises(fs.StorageError, match="1 rows were erased"):
        fs.Gallery.open(folder).remove(1100)
    assert b"s100!" not in all_bytes(folder)


def test_the_command_line_repairs(folder, capsys):
    from facesieve.cli import run

    flip(next(folder.glob("values-*")), 7 * 64)
    flip(next(folder.glob("values-*")), 9 * 64)
    assert run(["check", str(folder)]) == 1
    assert "id 1007, id 1009" in capsys.readouterr().out
    assert not run(["remove", str(folder), "--id", "1007"])
    flip(next(folder.glob("heads-*")), 0, 2)  # an id, so that the row cannot be named
    assert not run(["check", str(folder), "--repair"])
    assert "Erased 2 damaged rows" in capsys.readouterr().err
    assert sorted(set(range(1000, 1128)) - set(fs.Gallery.open(folder).ids.tolist())) == [1000, 1007, 1009]


def test_short_and_missing_files_are_named(folder):
    for file in [folder / "state", *folder.glob("*-*")]:
        if file.name.startswith(("axes", "sketch")):
            continue
        whole = file.read_bytes()
        for size in (len(whole) // 2, 0):
            file.write_bytes(whole[:size])
            with pytest.raises(fs.StorageError, match=re.escape(file.name)):
                fs.Gallery.open(folder)
        file.unlink()
        with pytest.raises(fs.StorageError, match=re.escape(file.name)):
            fs.Gallery.open(folder)
        file.write_bytes(whole)
    assert len(fs.Gallery.open(folder)) == 128


def test_a_newer_format_is_refused(folder):
    line = json.dumps({"format": 3}).encode()
    (folder / "state").write_bytes(b"%b\n%08x\n" % (line, zlib.crc32(line)))
    with pytest.raises(fs.StorageError, match=r"has format 3.*upgrade facesieve"):
        fs.Gallery.open(folder)
