"""The commands that keep a gallery's folder: add, remove, export, info and check."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import argument, command, get_current_context, option

from facesieve.cli import options, remote, upload
from facesieve.cli.output import counted, emit, note, printable, progress
from facesieve.cli.photos import Photos, reads_photos
from facesieve.errors import InputError

if TYPE_CHECKING:
    from facesieve.formats import Hints


@command()
@options.folder_or_url
@argument(
    "files",
    type=options.PATH,
    nargs=-1,
    required=True,
    help="Files of features, photos, or folders with a folder per subject.",
)
@option("--subject", help="The subject of every row.")
@option("--tag", multiple=True, metavar="KEY=VALUE", help="A tag for every row. Repeatable.")
@option("--replace", is_flag=True, help="Replace rows that have the same ids.")
@option("--dtype", help="Round to float64, float32, float16 or int8.")
@options.metric
@options.calibration
@options.reads_files
@reads_photos("face", "include_erased")
def add(
    gallery: Any,
    files: Sequence[Path],
    subject: str | None,
    tag: Sequence[str],
    replace: bool,
    dtype: str | None,
    metric: str | None,
    s: float | None,
    c: float | None,
    hints: Hints,
    photos: Photos,
) -> None:
    """Add features or photos to a gallery, making it if it is new.

    All the rows of all the files of features are added, or none, and --model names the network that made
    them. Photos are added as they are read, and the same command goes on from where it was interrupted.
    """
    from facesieve.cli import inputs
    from facesieve.cli.adding import Amendments, add_to_folder
    from facesieve.standard.features import feature_dtype

    tags = {key: values if values[1:] else values[0] for key, values in options.pairs(tag).items()}
    settings = {"metric": metric, "s": s, "c": c, "dtype": feature_dtype(dtype) if dtype else None}
    if remote.is_url(gallery):
        with remote.connected(gallery) as served:
            inputs.confirm(served, **settings)
            added = upload.post_photos(served, photos, files, subject, replace, tags)
            total = len(served)
    elif counts := add_to_folder(gallery, files, hints, photos, settings, Amendments(subject, tags, replace)):
        added, total = counts
    else:
        return
    note(f"Added {counted(added, 'row')}. {gallery} holds {total:,}.")


@command()
@options.folder
@option("--id", "ids", multiple=True, help="A row to erase. Repeatable.")
@option("--subject", "subjects", multiple=True, help="A subject to erase. Repeatable.")
@options.where
def remove(gallery: Path, ids: Sequence[str], subjects: Sequence[str], where: Sequence[str]) -> None:
    """Erase rows by id, by subject or by tag.

    If any id, subject or tag is not in the gallery, nothing is erased.
    """
    from facesieve.cli import inputs
    from facesieve.formats.chunks import retyped

    if not (ids or subjects or where):
        raise InputError("name what to erase with --id, --subject or --where")
    with inputs.open_folder(gallery, readonly=False) as found:
        about = found.info()
        ids, subjects = (
            retyped([*ids] or None, about.id_type),
            retyped([*subjects] or None, about.subject_type),
        )
        # A mistyped name must not pass for an erasure. These read no features, which may be damaged.
        unknown = [f"id {id!r}" for id in ids or () if id not in found]
        unknown += [f"subject {name!r}" for name in subjects or () if not len(found.find([name], limit=1))]
        wanted = options.where_in(found, where)
        for key, tests in (wanted or {}).items():
            absent = [x for x in tests.get("=", ()) if not len(found.find(where={key: [x]}, limit=1))]
            unknown += [f"row whose {key} is {value!r}" for value in absent]
        if unknown:
            raise InputError(f"the gallery has no {unknown[0]}, so nothing was erased")
        count = found.remove(ids, subjects, wanted)
        note(f"Erased {counted(count, 'row')}. {gallery} holds {len(found):,}.")


@command()
@options.folder
@argument("file", type=options.PATH, help="Its ending names the format, such as .npz or .csv.")
@options.force
def export(gallery: Path, file: Path, force: bool) -> None:
    """Write a gallery to a file that `add` restores exactly."""
    from facesieve import formats
    from facesieve.cli import inputs
    from facesieve.formats.kinds import kind_of, side_file

    with inputs.open_folder(gallery) as found, progress(f"Writing {file.name}") as show:
        count = formats.export(found, file, force, show)
    side = "" if kind_of(file).holds == "labels" else f", and their labels to {side_file(file)}"
    note(f"Wrote {counted(count, 'row')} to {file}{side}.")


@command()
@options.folder
@options.output_format
def info(gallery: Path, form: str) -> None:
    """Print a gallery's settings and size."""
    from facesieve.cli import inputs

    with inputs.open_folder(gallery) as found:
        about = found.info()
    if form == "table":
        emit(("field", "value"), about._asdict().items(), form)
    else:
        emit(about._fields, [about], "jsonl" if form == "json" else form)


@command()
@options.folder
@option("--repair", is_flag=True, help="Erase the damaged rows, and rebuild a damaged sketch.")
def check(gallery: Path, repair: bool) -> None:
    """Verify a gallery's checksums.

    It prints a line for each damage, and exits with 1 if any remains.
    """
    from facesieve.cli import inputs

    with inputs.open_folder(gallery, readonly=not repair) as found:
        with progress("Checking") as show:
            faults = found.check(lambda done, total: show(done / max(total, 1)))
        for fault in faults:
            print(printable(fault))
        if faults and repair:
            note(f"Erased {counted(found.repair(), 'damaged row')}.")
            faults = found.check()
        count = len(found)
    if faults:
        get_current_context().exit(1)
    note(f"{gallery} is sound: {counted(count, 'row')}.")
