"""A recipe's output folder: the model, and the finished work from which a stopped run resumes."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from facesieve.errors import InputError

Progress = Callable[[str], AbstractContextManager[Callable[[float], None]]]
Table = list[dict[str, Any]]


def silent(what: str) -> AbstractContextManager[Callable[[float], None]]:
    return nullcontext(lambda done: None)


class Run:
    """`settings` is all that the results depend on. A folder begun with other settings is refused."""

    def __init__(self, folder: Path, settings: dict[str, Any], progress: Progress) -> None:
        self.folder, self.work, self.progress = folder, folder / "work", progress
        marker = self.work / "settings.json"
        used = folder.is_file() or any(
            path not in (self.work, _partial(marker)) for path in folder.rglob("*")
        )
        if used and not marker.exists():
            raise InputError(f"{folder} exists and is not a recipe's output; name a new folder")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.work.mkdir(0o700, exist_ok=True)  # it may hold pictures of people
        wanted, begun = json.loads(json.dumps(settings)), self.once("settings", lambda: settings)
        if changed := sorted(key for key in wanted | begun if wanted.get(key) != begun.get(key)):
            raise InputError(f"{folder} was begun with different {', '.join(changed)}; name a new folder")

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        """The result of `compute` as JSON gives it back, which an earlier run may have stored."""
        path = self.work / f"{name}.json"
        if not path.exists():
            _write_json(path, compute())
        return json.loads(path.read_bytes())


def describe(folder: Path, **sections: dict[str, Any] | None) -> None:
    """Write model.json, which makes `folder` a model. Its files must be there already."""
    _write_json(folder / "model.json", {"format": 1} | {k: v for k, v in sections.items() if v})


def fingerprint(paths: Iterable[Path]) -> str:
    """Changes when a file is added, removed, renamed or resized, but not when the data set moves."""
    listing = [(path.parent.name, path.name, path.stat().st_size) for path in paths]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` only if the writing finishes."""
    yield _partial(path)
    _partial(path).replace(path)


def _partial(path: Path) -> Path:
    return path.with_name(f"partial-{path.name}")


def _write_json(path: Path, value: Any) -> None:
    with whole(path) as part:
        part.write_text(json.dumps(value, indent=1) + "\n")
