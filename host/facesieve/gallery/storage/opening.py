"""Making, opening, copying and deleting a gallery's folder."""

import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from facesieve.errors import InputError, StorageError
from facesieve.gallery.storage import erasure, format1
from facesieve.gallery.storage.files import Memory
from facesieve.gallery.storage.folder import Folder, as_path, flush_path, need_posix
from facesieve.gallery.storage.layout import DATA_FILE, NEXT_STATE, PINS, STATE, UNFINISHED
from facesieve.gallery.storage.locks import BusyError, holding
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.state import State, new_token
from facesieve.gallery.storage.store import Store
from facesieve.gallery.storage.transaction import Transaction

Fill = Callable[[Transaction], object]
_STEM = 50  # characters of a name that are kept in its partial's, which must fit 255 bytes


def in_memory(state: State) -> Store:
    store = Store(Memory())
    store.create(state, lambda _: None)
    return store


def exists(path: Any) -> bool:
    folder = as_path(path)
    return any(os.path.isfile(folder / name) for name in (STATE, format1.CATALOGUE))  # noqa: PTH113 - no errors


def create(path: Any, state: State, fill: Fill = lambda _: None) -> Store:
    """A gallery in a folder that is new, empty, or left by a `create` that was killed.

    If it fails, the folder is left as it was found, or empty.
    """
    need_posix()
    place = as_path(path)
    taken = InputError(f"{place} already exists, and a new gallery needs a new or empty folder")
    with _system_errors(place):
        existed = place.exists()
        if existed and not place.is_dir():
            raise taken
        place.mkdir(0o700, parents=True, exist_ok=True)
        flush_path(place.parent)
    folder = Folder(path, readonly=False)
    store = Store(folder)

    def with_pins(transaction: Transaction) -> None:
        folder.grow(PINS, 0)
        fill(transaction)

    def build() -> None:
        if not _is_vacant(folder.names()):
            raise taken
        try:
            store.create(state, with_pins)
        except BaseException:
            with suppress(StorageError):
                _delete_files(folder)
            raise

    try:
        holding(folder.writers.hold(exclusive=True, patience=0), build)
    except BusyError:
        raise taken from None
    except BaseException:
        if not existed:
            with suppress(OSError):
                place.rmdir()
        raise
    return store


def open_folder(path: Any, readonly: bool) -> Store:
    need_posix()
    _need_gallery(as_path(path))
    folder = Folder(path, readonly)
    store = Store(folder, readonly)
    if format1.is_present(folder):
        if readonly:
            store = holding(folder.writers.hold(exclusive=False), format1.read_only, folder) or store
        else:
            holding(folder.writers.hold(exclusive=True), format1.migrate, store, folder)
    if not readonly:
        store.recover_if_idle()
    store.current()
    return store


def save(source: Snapshot, path: Any) -> None:
    """Copy a state, whose writers are being held off, to a new gallery."""

    def copy_files(transaction: Transaction) -> None:
        for rows in source.pieces():
            source.verify(rows)
        transaction.copy_files(source)

    empty = replace(source.state.next_generation(), identity=new_token())
    if UNFINISHED in source.files.names():  # its files may hold what a killed writer had yet to erase
        create(path, empty, lambda transaction: transaction.copy_rows(source))
    else:
        create(path, empty, copy_files)


def destroy(path: Any) -> None:
    """Erase a gallery, or what is left of one, and delete its folder unless other files are in it."""
    need_posix()
    place = as_path(path)
    with _system_errors(place):
        names = [file.name for file in place.iterdir()] if place.is_dir() else []
    if not any(name == UNFINISHED or DATA_FILE.fullmatch(name) for name in names):
        _need_gallery(place)
    folder = Folder(path, readonly=False)

    def erase() -> None:
        with suppress(StorageError):  # it shows what the folder was, should this be cut off
            folder.grow(UNFINISHED, 0)
        format1.delete(folder)
        _delete_files(folder)

    holding(folder.writers.hold(exclusive=True), erase)
    with suppress(OSError):
        place.rmdir()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Where to make a gallery that becomes `path` only if all goes well."""
    need_posix()
    path = as_path(path)
    if path.exists():  # `create` takes an empty one, which may be a mount point, and refuses the rest
        yield path
        return
    partial = path.with_name(f"{path.name[:_STEM]}.{secrets.token_hex(8)}.partial")
    with _system_errors(path):
        try:
            partial.mkdir(0o700, parents=True)
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(f"{path}: {error.strerror}") from None
    with closing(Folder(partial, readonly=True).writers.hold(exclusive=True)) as in_use:
        try:
            next(in_use)
            yield partial / "new"
            with _system_errors(path):
                (partial / "new").rename(path)
                flush_path(path.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def delete_abandoned(path: Path) -> None:
    """Delete what killed processes left of a `new_folder` for `path`."""
    path = as_path(path)
    stem = glob.escape(str(path.parent / path.name[:_STEM]))
    for left in glob.glob(f"{stem}.{'[0-9a-f]' * 16}.partial"):  # noqa: PTH207 - Path.glob can raise
        with suppress(StorageError):  # it is in use, or another user's
            holding(
                Folder(left, readonly=True).writers.hold(exclusive=True, patience=0),
                shutil.rmtree,
                left,
                True,
            )


def _need_gallery(path: Path) -> None:
    with _system_errors(path):  # another user's folder cannot be looked into
        if (path / STATE).is_file() or (path / format1.CATALOGUE).is_file():
            return
        if (path / UNFINISHED).exists():
            raise StorageError(f"{path} is not a whole gallery: whatever was making it has not finished")
        found = "it is a file, not a folder" if path.exists() else "there is no such folder"
        raise StorageError(
            f"{path} is not a gallery: {f'it has no {STATE} file' if path.is_dir() else found}"
        )


def _is_vacant(names: list[str]) -> bool:
    left_behind = all(name in (UNFINISHED, PINS, NEXT_STATE) or DATA_FILE.fullmatch(name) for name in names)
    return not names or (left_behind and UNFINISHED in names)  # which has no state


def _delete_files(folder: Folder) -> None:
    """The state goes first, so that whoever has the gallery open gets errors and not a part of it."""
    for name in (STATE, PINS):
        if name in folder.names():
            folder.unlink(name)
    erasure.delete_unused(folder, None)
    if UNFINISHED in folder.names():
        folder.unlink(UNFINISHED)


@contextmanager
def _system_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{error.filename or path}: {error.strerror}") from error
