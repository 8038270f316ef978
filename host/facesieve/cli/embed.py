"""The `embed` command."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from facesieve.cli import options
from facesieve.cli.output import note
from facesieve.cli.photos import reads_photos

if TYPE_CHECKING:
    from facesieve.gallery import Chunk


@reads_photos("face")
def embed(
    paths: Annotated[
        list[Path], Argument(metavar="PHOTOS...", help="Photos, or folders with a folder per subject.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="Its ending names the format, such as .npz or .csv.")
    ],
    subject: Annotated[str | None, Option(help="The subject of every photo.")] = None,
    force: options.Force = False,
    *,
    photos: Any,
) -> None:
    """Write the features of photos to a file."""
    from facesieve import formats
    from facesieve.cli import inputs

    def chunks() -> Iterator[Chunk]:  # lazily, so that a bad output is refused before the work
        yield from inputs.tracked(photos.rows(paths, subject, kept=True), "Embedding")

    note(f"Wrote the features of {formats.write(output, chunks(), force):,} faces to {output}.")
