"""The `track` command."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from click import argument, command, option

from facesieve.cli import options, remote
from facesieve.cli.output import note, progress
from facesieve.cli.photos import Photos, reads_photos
from facesieve.errors import FacesieveError, InputError


@command()
@options.searched
@argument("video", help="A file, a camera such as /dev/video0, or a stream's URL.")
@options.threshold
@options.where
@option("--annotate", type=options.PATH, help="Write the video with boxes and names to this .mp4.")
@options.force
@options.engine
@options.xclbin
@reads_photos()
def track(
    gallery: Path | remote.Url,
    video: str,
    max_distance: float | None,
    min_similarity: float | None,
    where: Sequence[str],
    annotate: Path | None,
    force: bool,
    engine: str,
    xclbin: Path | None,
    photos: Photos,
) -> None:
    """Follow and name the faces in a video.

    It prints a line of JSON as each track enters, is identified and leaves. Ctrl-C ends it cleanly.
    There is no liveness check: a printed photo or a screen is named like the person.
    """
    from facesieve.cli import inputs
    from facesieve.cli.queries import limits_of
    from facesieve.formats import Hints
    from facesieve.formats.files import new_files
    from facesieve.photos import Watch
    from facesieve.photos.drawing import annotated
    from facesieve.photos.video import recording

    options.need_threshold(max_distance, min_similarity)
    if annotate and annotate.suffix.lower() != ".mp4":
        raise InputError(f"{annotate}: the annotated video's name must end in .mp4")
    if annotate and annotate.resolve() == Path(video).resolve():
        raise InputError(f"{annotate} is the video that is being read")
    stopped: BaseException | None = None
    with ExitStack() as stack:
        found = stack.enter_context(inputs.searchable(gallery, Hints(), engine, xclbin, photos=photos))
        photos.model_of(found)
        watch = Watch(found, video, photos.pipeline, **limits_of(found, max_distance, min_similarity, where))
        if annotate:
            (file,) = stack.enter_context(new_files([annotate], force))
            record = stack.enter_context(recording(file, watch.video.rate))
        show = stack.enter_context(progress(f"Watching {watch.video.name}", beside_results=True))
        try:
            for step in watch:
                _print(step.events)
                if annotate:
                    record(step.frame._replace(picture=annotated(step)))
                show(min(1, step.frame.time / watch.video.seconds) if watch.video.seconds else 0)
        except (KeyboardInterrupt, SystemExit, FacesieveError) as error:
            if not watch.frames:
                raise
            stopped = error  # what was recorded so far is kept
        _print(watch.finish())
    note(
        f"Frames: {watch.frames}; tracks: {watch.tracks}; faces embedded: {watch.embedded} of {watch.faces}."
    )
    if stopped:
        raise stopped


def _print(events: list[dict[str, Any]]) -> None:
    for event in events:
        print(json.dumps(event), flush=True)
