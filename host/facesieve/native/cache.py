"""Compiled kernels on disk. One that is stale or damaged is compiled again.

It rests on Numba's internals, so pyproject.toml bounds its version.
"""

import hashlib
import inspect
import pickle
import secrets
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_PACKAGE = Path(__file__).parents[1]
_FOUNDATIONS = ("native", "standard", "sieve")
_CRC_BYTES = 4


def keep_on_disk(compile_lazily: Callable[..., Any], function: Callable[..., Any]) -> Any:
    compiled = compile_lazily(function)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache folder is writable
        compiled._cache = _Cache(function)
    return compiled


@cache
def _source_digest(folder: Path) -> str:
    """Numba notices edits to a kernel's own file only. This covers all that the kernel can call."""
    folders = {folder, *(_PACKAGE / name for name in _FOUNDATIONS)}
    sources = sorted(path for each in folders for path in each.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _Files:
    """A file for each signature and CPU. It starts with a CRC of the rest, and then the source's digest.

    Numba's own files have no checksum, so a damaged one would be run, and they share an index, which
    processes that compile at once can mix up.
    """

    def __init__(self, stem: Path, source: Path) -> None:
        self._stem = stem
        self._stamp = f"{_source_digest(source.parent)} {numba.__version__}\n".encode()

    def load(self, key: Any) -> Any:
        try:
            data = self._path(key).read_bytes()
        except OSError:
            return None
        crc, content = data[:_CRC_BYTES], data[_CRC_BYTES:]
        whole = crc == _crc(content) and content.startswith(self._stamp)
        return pickle.loads(content[len(self._stamp) :]) if whole else None

    def save(self, key: Any, compiled: Any) -> None:
        content = self._stamp + dumps(compiled)
        path = self._path(key)
        partial = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            partial.write_bytes(_crc(content) + content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        signature, cpu, _ = key
        kind = hashlib.sha256(repr((signature, cpu, sys.implementation.cache_tag)).encode()).hexdigest()
        return Path(f"{self._stem}.{kind[:16]}.nbc")


def _crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CRC_BYTES, "little")


class _Loader:
    """A target context that does not refresh. That imports all that compiling needs, and SciPy too, which
    takes a third of a second and is of no use to a cached kernel."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def refresh(self) -> None:
        pass


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source = Path(inspect.getfile(function))
        self._cache_file = _Files(Path(self.cache_path, f"{source.stem}.{function.__name__}"), source)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return super().load_overload(sig, _Loader(target_context))

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next process's time
            super().save_overload(sig, data)
