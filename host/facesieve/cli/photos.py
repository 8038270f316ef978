"""Photos as any command's input."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import Choice, option

from facesieve.cli import options, remote
from facesieve.cli.output import Block, note, stream
from facesieve.errors import FacesieveError, InputError

if TYPE_CHECKING:
    from facesieve.formats import Source
    from facesieve.formats.photo_files import Photo
    from facesieve.gallery import Gallery
    from facesieve.photos import Pipeline

_OPTIONS = {
    "model": option(
        "--model", help="For photos: a model folder or an .onnx file; by default $FACESIEVE_MODEL or sface."
    ),
    "detector": option("--detector", metavar="FOLDER", help="For photos: a model folder, yunet or none."),
    "provider": option(
        "--provider", multiple=True, help="For photos: where networks run, such as cuda. Repeatable."
    ),
    "face": option(
        "--face",
        type=Choice(["one", "largest", "central", "all"]),
        help="Which faces of a photo count. By default all of a query's, and otherwise the only one.",
    ),
    "include_erased": option(
        "--include-erased", is_flag=True, help="Also add photos that may show someone who was erased."
    ),
    "sheet": option(
        "--sheet", type=options.PATH, help="Draw the first 50 queries and their matches in a .png or .jpg."
    ),
    "force": option("--force", is_flag=True, help="Replace the sheet if it exists."),
}
_SHEET_ROWS, _SHEET_MATCHES = 50, 10


def reads_photos(*more: str) -> options.Decorator:
    """Give a command the options about models, and `more`, gathered into its argument `photos`."""
    names = ("model", "detector", "provider", *more)

    def decorate(command: options.Command) -> options.Command:
        @options.together(*(_OPTIONS[name] for name in names))
        @wraps(command)
        def gathering(**arguments: Any) -> None:
            photos = Photos(arguments.get("gallery"), **{name: arguments.pop(name) for name in names})
            command(**arguments, photos=photos)
            if photos.skipped:
                raise FacesieveError(
                    f"{photos.skipped:,} of the photos could not be used; each is named above"
                )

        return gathering

    return decorate


def are_photos(*paths: Path) -> bool:
    from facesieve.formats.photo_files import PHOTO_ENDINGS
    from facesieve.gallery import Gallery

    found = {
        not Gallery.exists(path) if path.is_dir() else path.suffix.lower() in PHOTO_ENDINGS for path in paths
    }
    if len(found) > 1:
        raise InputError("photos and files of features must be added by separate commands")
    return found.pop()


@dataclass
class Photos:
    """One command's models, and what became of its photos."""

    gallery: Path | remote.Url | None
    model: str | None
    detector: str | None
    provider: Sequence[str]
    face: Any = None
    sheet: Path | None = None
    force: bool = False
    include_erased: bool = False
    skipped: int = 0
    _tags: dict[str, Any] = field(default_factory=dict)  # of the faces that the sheet may show, by name

    @cached_property
    def pipeline(self) -> Pipeline:
        from facesieve.gallery import Gallery
        from facesieve.photos import Pipeline, models

        model, wanted = models.chosen(self.model), None
        if self.gallery and remote.is_url(self.gallery):
            with remote.connected(self.gallery) as served:
                wanted = self.model_of(served)
        elif self.gallery and Gallery.exists(self.gallery):
            with Gallery.open(self.gallery, readonly=True, engine="cpu") as gallery:
                wanted = self.model_of(gallery)
        if wanted and model == "sface" and not wanted.startswith("sface@"):
            raise InputError(f"the gallery's features come from {wanted}: name that model with --model")
        pipeline = Pipeline.load(model, self.detector, self.provider)
        if wanted not in (None, pipeline.embedder.model):
            raise InputError(f"the gallery's features come from {wanted}, not {pipeline.embedder.model}")
        return pipeline

    def model_of(self, gallery: Any) -> str | None:
        """A gallery takes any model while it names none, so only the user can vouch for one."""
        if not (gallery.model or self.model) and len(gallery):
            raise InputError(
                "the gallery's features name no model, and another model's would match by chance: "
                "name the one that made them with --model"
            )
        return gallery.model

    def queries(self, path: Path, face: str = "all", strict: bool = False) -> Source:
        """Photos named by their paths. If `strict`, one that cannot be used is an error, as a lone one is."""
        from facesieve.formats.photo_files import find_photos

        found = [photo._replace(id=photo.path) for photo in find_photos(path)]
        return self._source(path, found, self.face or face, strict or not path.is_dir(), bool(self.sheet))

    def rows(self, paths: Sequence[Path], subject: str | None = None, kept: bool = False) -> Source:
        """Photos named as a gallery's rows. `kept` is whether the rows will outlast this command."""
        found = self.named(paths, subject, kept)
        return self._source(paths[0], found, self.face or "one", is_lone(paths))

    def new_rows(
        self, paths: Sequence[Path], subject: str | None, replace: bool, tags: dict[str, Any]
    ) -> Source | None:
        """The rows that `add` has still to write, if any. Those that the gallery holds already get `tags`."""
        from facesieve.gallery import Gallery

        found, lone = self.named(paths, subject, kept=True), is_lone(paths)
        # Loading the pipeline checks that it has the gallery's model.
        if isinstance(self.gallery, Path) and Gallery.exists(self.gallery) and self.pipeline:
            with Gallery.open(self.gallery, readonly=not tags, engine="cpu") as gallery:
                found = self.lacking(gallery, found, lone, replace, tags)
        return self._source(paths[0], found, self.face or "one", lone) if found else None

    def lacking(
        self, gallery: Any, found: list[Photo], lone: bool, replace: bool, tags: dict[str, Any]
    ) -> list[Photo]:
        """Those of `found` that are still to be added. Those that the gallery holds already get `tags`."""
        from facesieve.photos.rerun import sort_out

        # To name one photo is to ask for it.
        erased_until = 0.0 if lone or self.include_erased else gallery.erased_until
        wanted, held = sort_out(gallery, found, self.on_fault(lone), replace, erased_until)
        if held and tags:
            gallery.update([row for rows in held for row in rows], tags=tags, merge=True)
        if held:
            tagged = ", which now have the tags too" if tags else ""
            note(f"The gallery already holds {len(held):,} of these photos{tagged}.")
        return wanted

    def on_fault(self, strict: bool) -> Callable[[Photo, str], None]:
        """What becomes of a photo that cannot be used."""
        return _refuse if strict else self._skip

    def named(self, paths: Sequence[Path], subject: str | None, kept: bool) -> list[Photo]:
        """The photos under `paths`, each with an id of its own and with no subject that is in doubt."""
        from facesieve.formats.photo_files import find_photos
        from facesieve.photos.enrol import folder_of_people

        if subject and self.face == "all":
            raise InputError("--face all takes everyone in a photo, so it cannot go with --subject")
        found = [photo for path in paths for photo in find_photos(path, subject)]
        ((name, times),) = Counter(photo.id for photo in found).most_common(1)
        if times > 1:
            twins = [photo.path for photo in found if photo.id == name]
            raise InputError(
                f"{twins[0]} and {twins[1]} would share the id {name}: name the folder above them"
            )
        if subject or self.face == "all" or is_lone(paths):
            return found
        if outer := folder_of_people(found):
            doubt = f"{outer} may be a folder of people, not a person"
            if kept:
                raise InputError(f"{doubt}: name that folder itself, with --subject NAME if it is one person")
            note(f"The photos get no subject, as {doubt}.")
            return [photo._replace(subject=None) for photo in found]
        if loose := sum(not photo.subject for photo in found):
            note(f"{loose:,} of the photos get no subject, as they are not in a folder within the one named.")
        return found

    def emit(
        self, columns: Sequence[str], blocks: Iterable[Block], form: str, gallery: Gallery | None = None
    ) -> None:
        """Print results, whose first column names a query, and draw them if a sheet was asked for."""
        if gallery is not None and "pipeline" in vars(self):
            self.model_of(gallery)
        if self.sheet is None:
            return stream(columns, blocks, form)
        from facesieve.formats.files import new_files
        from facesieve.photos.drawing import Tile, sheet

        kind = options.sheet_kind(self.sheet)
        drawn: dict[Any, list[Tile]] = defaultdict(list)

        def noted(block: Block) -> Block:
            for row in zip(*block, strict=True):
                hit = dict(zip(columns, row, strict=True))
                name, room = hit.get("id", hit.get("b")), row[0] in drawn or len(drawn) < _SHEET_ROWS
                if room and len(drawn[row[0]]) < _SHEET_MATCHES and name is not None:
                    tags = self._tags.get(name, {}) if gallery is None else gallery.lookup([name]).tags[0]
                    lines = [hit.get("subject"), name, f"distance {hit['distance']:.3f}"]
                    drawn[row[0]].append(Tile(tags, [str(line) for line in lines if line is not None]))
            return block

        with new_files([self.sheet], self.force) as (file,):
            stream(columns, map(noted, blocks), form)
            # A search also shows the queries that found nothing.
            names = list(drawn if gallery is None else self._tags | drawn)
            if not names:
                raise InputError("there is nothing to draw")
            page = [
                [Tile(self._tags.get(name, {}), [str(name)]), *drawn[name]] for name in names[:_SHEET_ROWS]
            ]
            sheet(page).save(file, kind)
        return None

    def _source(self, path: Path, found: list[Photo], face: Any, strict: bool, drawn: bool = False) -> Source:
        from facesieve.photos.enrol import PhotoSource

        def seen(rows: Any) -> None:
            if drawn:
                self._tags.update(zip(rows.ids, rows.tags, strict=True))

        return PhotoSource(path, found, self.pipeline, face, self.on_fault(strict), seen)

    def _skip(self, photo: Photo, why: str) -> None:
        self.skipped += 1
        note(f"skipped {photo.path}: {why}")


def is_lone(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and not paths[0].is_dir()


def _refuse(photo: Photo, why: str) -> None:
    raise InputError(f"{photo.path}: {why}")
