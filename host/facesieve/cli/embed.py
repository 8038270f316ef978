"""The `embed` command."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from click import argument, command, option

from facesieve.cli import options
from facesieve.cli.output import note
from facesieve.cli.photos import Photos, reads_photos

if TYPE_CHECKING:
    from facesieve.gallery import Chunk


@command()
@argument(
    "paths",
    type=options.PATH,
    nargs=-1,
    required=True,
    metavar="PHOTOS...",
    help="Photos, or folders with a folder per subject.",
)
@option(
    "--output",
    "-o",
    type=options.PATH,
    required=True,
    help="Its ending names the format, such as .npz or .csv.",
)
@option("--subject", help="The subject of every photo.")
@options.force
@reads_photos("face")
def embed(paths: Sequence[Path], output: Path, subject: str | None, force: bool, photos: Photos) -> None:
    """Write the features of photos to a file."""
    from facesieve import formats
    from facesieve.cli import inputs

    def chunks() -> Iterator[Chunk]:  # lazily, so that a bad output is refused before the work
        yield from inputs.tracked(photos.rows(paths, subject, kept=True), "Embedding")

    note(f"Wrote the features of {formats.write(output, chunks(), force):,} faces to {output}.")
