"""The `sync` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from click import argument, command, option

from facesieve.cli import options, remote
from facesieve.cli.output import note, progress
from facesieve.errors import InputError


@command()
@argument("source", type=remote.path_or_url, help="A gallery's folder, an export, or a served gallery's URL.")
@options.folder
@option("--dry-run", is_flag=True, help="Only say what would change.")
def sync(source: Path | remote.Url, gallery: Path, dry_run: bool) -> None:
    """Make GALLERY equal to SOURCE, erasures included.

    It copies only the rows that differ, as one write, and both may be served meanwhile. GALLERY is made if
    it is new.
    """
    from facesieve import client
    from facesieve.cli import inputs
    from facesieve.gallery import Gallery
    from facesieve.gallery.storage.opening import delete_abandoned, new_folder

    with ExitStack() as stack:
        original = stack.enter_context(_opened(source))
        if Gallery.exists(gallery):
            copy = inputs.open_folder(gallery, readonly=dry_run)
        elif dry_run:
            copy = Gallery(**_settings(original), engine="cpu")
        else:
            delete_abandoned(gallery)
            copy = Gallery.create(
                stack.enter_context(new_folder(gallery)), **_settings(original), engine="cpu"
            )
        with copy, progress("Copying") as show:
            done = client.sync(original, copy, dry_run=dry_run, progress=show)
            total = len(copy)

    counts = f"{done.added:,} added, {done.changed:,} changed and {done.erased:,} erased"
    note(
        f"Rows that would be affected: {counts}."
        if dry_run
        else f"Rows: {counts}. {gallery} holds {total:,}."
    )


def _opened(source: Any) -> Any:
    from facesieve.cli import inputs
    from facesieve.formats import Source
    from facesieve.gallery import Gallery

    if remote.is_url(source):
        return remote.connected(source)
    if Path(source).is_dir():
        return inputs.open_folder(source)
    rows = Source(source)
    if rows.settings is None:  # its ids and settings would be guesses, and a wrong one erases people
        raise InputError(f"{source} was not written by `facesieve export`: add it to a new gallery first")
    exported = Gallery(**inputs.settings_for(rows), engine="cpu")
    inputs.fill(exported, [rows])
    return exported


def _settings(gallery: Any) -> dict[str, Any]:
    about = gallery.info()
    same = {name: getattr(about, name) for name in ("dim", "metric", "model", "s", "c")}
    return same | {"dtype": about.dtype if about.rounds else None}
