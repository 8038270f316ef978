"""Files that appear whole or not at all, for their owner alone."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from facesieve.errors import InputError, StorageError
from facesieve.gallery.storage.folder import flush, flush_path

# The errors that mean a wrong path was given, and not that a disk failed.
BAD_PATH = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
_DESCRIPTORS = Path("/proc/self/fd")
_STEM = 50  # characters of a name that are kept in its partial's, which must fit 255 bytes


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
        if path.is_dir():
            raise InputError(f"{path} is a folder")
        if os.path.lexists(path) and not overwrite:
            raise InputError(
                f"{path} exists", python="overwrite=True replaces it", shell="--force replaces it"
            )
    with ExitStack() as stack:
        partials = [_partial(path) for path in paths]
        for partial in partials:
            stack.callback(partial.unlink, missing_ok=True)
        files = [stack.enter_context(open(partial, "x+b", opener=_nameless)) for partial in partials]
        yield list(files)
        for file in files:
            file.flush()
            flush(file.fileno())
        for file, partial in zip(files, partials, strict=True):
            if not partial.exists():  # a descriptor makes Python call linkat, which follows the link
                os.link(f"{_DESCRIPTORS}/{file.fileno()}", partial, src_dir_fd=file.fileno())
            file.close()  # Windows renames no open file
        if overwrite and len(paths) > 1:
            paths[0].unlink(missing_ok=True)
        for partial, path in reversed(list(zip(partials, paths, strict=True))):
            if not overwrite:
                path.touch(0o600, exist_ok=False)  # fails if the name was taken meanwhile
            partial.replace(path)
    flush_path(folder)


def write_back(file: IO[bytes]) -> None:
    """Start writing to disk what has been written so far, and keep it from crowding the page cache."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name[:_STEM]}.{secrets.token_hex(8)}.partial")


def _nameless(path: str, flags: int) -> int:
    """Where the system can, open a file that has no name yet, so that a killed process leaves nothing."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with suppress(OSError):
            return os.open(Path(path).parent, os.O_TMPFILE | os.O_RDWR, 0o600)
    return os.open(path, flags, 0o600)


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Put `path` at the head of errors about input, and of the system's, which become the product's."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{path}: "):
            raise
        raise error.at(path) from None
    except RecursionError:
        raise InputError(f"{path}: its lists are nested too deeply") from None
    except OSError as error:
        raise failure(path, error) from None


def failure(path: Path, error: OSError) -> InputError | StorageError:
    return (InputError if isinstance(error, BAD_PATH) else StorageError)(f"{path}: {error.strerror or error}")
