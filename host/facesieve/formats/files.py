"""Files that appear whole or not at all, for their owner alone."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from facesieve.errors import InputError, StorageError
from facesieve.gallery.store import sync

# The errors that mean a wrong path was given, and not that a disk failed.
BAD_PATH = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def as_path(path: Any) -> Path:
    try:
        return Path(path)
    except TypeError:
        raise InputError(f"a file is named by a path, not a {type(path).__name__}") from None


@contextmanager
def new_files(paths: Sequence[Path], overwrite: bool = False) -> Iterator[list[IO[bytes]]]:
    """A file to write for each of `paths`, in one folder. They take those names only if all goes well.

    The first takes its name last, so that it is never seen beside an older version of the others.
    """
    folder = paths[0].parent
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    for path in paths:
        if path.is_dir() or (os.path.lexists(path) and not overwrite):
            raise InputError(
                f"{path} is a folder" if path.is_dir() else f"{path} exists: --force replaces it"
            )
    with ExitStack() as stack:
        files: list[IO[bytes]] = []
        for _ in paths:
            files.append(
                stack.enter_context(tempfile.NamedTemporaryFile(suffix=".partial", dir=folder, delete=False))
            )
            stack.callback(Path(files[-1].name).unlink, missing_ok=True)
        yield files
        for file in files:
            file.flush()
            os.fsync(file.fileno())
        if overwrite and len(paths) > 1:
            paths[0].unlink(missing_ok=True)
        for file, path in reversed(list(zip(files, paths, strict=True))):
            if not overwrite:
                path.touch(0o600, exist_ok=False)  # fails if the name was taken meanwhile
            Path(file.name).replace(path)
    sync(folder)


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Put `path` at the head of errors about input, and of the system's, which become the product's."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{path}: "):
            raise
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise failure(path, error) from None


def failure(path: Path, error: OSError) -> InputError | StorageError:
    return (InputError if isinstance(error, BAD_PATH) else StorageError)(f"{path}: {error.strerror or error}")
