"""The folder: its privacy, its erasure, and its being replaced."""

import mmap
import re
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery import ReplacedError
from tests.bench import data
from tests.gallery.writes import all_bytes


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
    assert fs.Gallery.open(tmp_path / "b").search(rows[7], 1).ids == 7


def by_renaming(folder, backup):
    folder.rename(folder.with_name("old"))
    backup.rename(folder)


def by_a_link(folder, backup):
    folder.unlink()
    folder.symlink_to(backup)


def by_emptying(folder, backup):
    for file in folder.iterdir():
        file.unlink()
    shutil.copytree(backup, folder, dirs_exist_ok=True)


def by_overwriting(folder, backup):
    shutil.copytree(backup, folder, dirs_exist_ok=True)


@pytest.mark.parametrize("replace", [by_renaming, by_a_link, by_emptying, by_overwriting])
def test_a_folder_that_is_replaced_names_no_one(tmp_path, rows, replace):
    folder = tmp_path / "link"
    folder.symlink_to(tmp_path / "first")
    gallery = fs.Gallery.create(folder, 16)
    gallery.add(rows[:9], subjects=list("abcdefghi"))
    gallery.save(tmp_path / "backup")
    gallery.add(rows[9], subjects="j")
    replace(folder, tmp_path / "backup")
    assert fs.Gallery.open(folder).remove(subjects="a") == 1
    for call in (
        lambda: gallery.identify(rows[0], max_distance=0.1),
        lambda: gallery.add(rows[0]),
        gallery.info,
    ):
        with pytest.raises(ReplacedError, match="open it again"):
            call()
    assert fs.Gallery.open(folder).check() == []


def test_destroy_erases_beneath_those_who_have_it_open(tmp_path, rows):
    gallery = fs.Gallery.create(tmp_path / "a", 16)
    gallery.add(rows[:9])
    mapping = mapped(next((tmp_path / "a").glob("values-*")))
    fs.Gallery.destroy(tmp_path / "a")
    assert (list(tmp_path.iterdir()), any(mapping[:])) == ([], False)
    with pytest.raises(ReplacedError):
        gallery.search(rows[0])
    with pytest.raises(fs.StorageError, match="is not a gallery"):
        fs.Gallery.destroy(tmp_path)
    gallery = fs.Gallery.create(tmp_path / "b", 16)
    gallery.add(rows[:9])
    (tmp_path / "b" / "state").unlink()  # as a `destroy` that was cut off leaves it
    fs.Gallery.destroy(tmp_path / "b")
    assert not list(tmp_path.iterdir())


def mapped(path):
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@pytest.mark.parametrize(("dtype", "strings"), [("float32", True), ("int8", False)])
def test_500_removals_leave_no_trace(tmp_path, dtype, strings, no_flush):
    """The files are not written anew here, so each row must have been erased where it lay."""
    random, count = np.random.default_rng(0), 17_000
    features = fs.quantize(random.normal(size=(count, 128)) + 1, dtype)
    numbers = np.sort(random.integers(2**61, 2**62, count))
    ids = np.array([f"id{n}" for n in numbers], object) if strings else numbers
    gallery = fs.Gallery.create(tmp_path, 128)
    for part in np.split(np.arange(count), [500, 1100]):
        tags = [{"note": f"tag{n}", "number": n} for n in numbers[part]]
        gallery.add(features[part], ids[part], [f"who{n}" for n in numbers[part]], tags)
    gone = np.append(random.permutation(count - 1)[:499], count - 1)
    probes = [numbers, numbers + 1, features.values.view("i8")[:, 0]]

    def traces():
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("*-*") if "axes" not in file.name)
        words = np.sort(np.frombuffer(stored, "i8"))
        text = np.array(re.findall(rb"\d{19}", stored + (tmp_path / "state").read_bytes()), "i8")
        found = [words[words.searchsorted(x).clip(max=len(words) - 1)] == x for x in probes]
        return np.any([*found, np.isin(numbers, text), np.isin(numbers + 1, text)], axis=0)

    assert traces().all()
    files = set(tmp_path.iterdir())
    gallery.update(ids[gone[:50]], tags={"note": "changed"})
    gallery.update(ids[gone[:20]], "renamed")
    for row in gone[:10]:
        gallery.remove(ids[row])
    gallery.remove(ids[gone[10:250]])
    gallery.remove(subjects=[f"who{n}" for n in numbers[gone[250:]]])
    assert (gallery.info().removed, files <= set(tmp_path.iterdir())) == (500, True)
    assert np.flatnonzero(traces()).tolist() == sorted(set(range(count)) - set(gone.tolist()))
    assert not re.search(b"changed|renamed", all_bytes(tmp_path))
    assert gallery.check() == []

    snapshot = gallery._scanner.store.current()
    for column in ("values", "scale", "heads", "labels"):
        assert not any(snapshot.writable(column)[gone].tobytes())
    assert not any(snapshot.new_labels.tobytes() + snapshot.new_label_sums.tobytes())
    for segment, _, indices in snapshot.rows.locate(gone):
        for part in (part for parts in segment.sketch.parts.values() for part in parts):
            assert not part[indices // part.shape[2], :, indices % part.shape[2]].any()


def test_space_is_reclaimed_even_under_an_idle_readers_mapping(tmp_path, rows):
    gallery = fs.Gallery.create(tmp_path, 16)
    gallery.add(rows, [str(i) for i in range(3000)])
    reader, full = fs.Gallery.open(tmp_path, readonly=True), len(all_bytes(tmp_path))
    mapping = mapped(next(tmp_path.glob("values-*")))
    gallery.remove([str(i) for i in range(2500)])
    assert len(all_bytes(tmp_path)) < full / 4
    assert not any(mapping[:])
    assert reader.search(rows[2999], 1).ids == "2999"
    for i in range(30):
        gallery.update("2999", tags={"long": str(i) * 10_000})
    assert len(all_bytes(tmp_path)) < full / 2


def test_an_int8_gallery_is_little_larger_than_its_values(tmp_path):
    features = fs.quantize(data.draw(17_024, 512, "noise"))  # which has the largest sketch
    gallery = fs.Gallery.create(tmp_path, 512)
    gallery.add(features)
    assert gallery.info().bytes <= 1.6 * features.values.nbytes
    assert sum(file.stat().st_blocks * 512 for file in tmp_path.iterdir()) < 1.02 * gallery.info().bytes


def test_erased_until_moves_with_removals_alone(new, rows, tmp_path):
    gallery = new(16)
    gallery.add(rows[:3], [1, 2, 3])
    gallery.add(rows[3], 1, replace=True)
    assert (gallery.remove(7), gallery.erased_until) == (0, 0)
    gallery.remove(2)
    first = gallery.erased_until
    gallery.add(rows[4], 4)
    gallery.compact()
    gallery.save(tmp_path / "copy")
    assert fs.Gallery.open(tmp_path / "copy").erased_until == first > 0
    gallery.remove(3)
    assert gallery.erased_until > first


def test_fingerprints_are_the_same_in_any_gallery_and_cover_all_of_a_row(new, rows):
    source, copy = new(16), new(16)
    source.add(rows[:6], list("abcdef"), list("xxyyzz"), [{"n": n} for n in range(6)])
    source.remove("a")
    copy.add(rows[9], "other", "w")
    copy.apply_changes(["other"], source.chunks())
    assert copy.fingerprints().sums.tolist() == source.fingerprints().sums.tolist()
    copy.update("b", "y")
    copy.update("c", tags={"n": 9})
    changed = fs.Features(np.array([-rows[3], rows[4]]), [1, 2])
    copy.add(changed, ["d", "e"], ["y", "z"], [{"n": 3}, {"n": 4}], replace=True)
    ours = copy.fingerprints()
    assert ours.ids(np.flatnonzero(np.isin(ours.sums, source.fingerprints().sums))).tolist() == ["f"]
    assert copy.subjects_of(["f", "nobody", "b"]) == ["y", "z"]
    copy.remove("b")
    with pytest.raises(fs.StorageError, match="has been changed"):
        ours.ids([0])


def test_changes_can_raise_the_next_id(new, rows):
    gallery = new(16)
    gallery.apply_changes(next_id=50)
    gallery.apply_changes(next_id=20)
    assert (gallery.add(rows[0]).tolist(), gallery.fingerprints().next_id) == ([50], 51)
