"""The `track` command."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from facesieve.cli import options
from facesieve.cli.output import note, progress
from facesieve.cli.photos import reads_photos
from facesieve.errors import FacesieveError, InputError


@reads_photos()
def track(
    gallery: options.Searched,
    video: Annotated[
        str, Argument(metavar="VIDEO", help="A file, a camera such as /dev/video0, or a stream's URL.")
    ],
    max_distance: options.MaxDistance = None,
    min_similarity: options.MinSimilarity = None,
    where: options.Where = None,
    annotate: Annotated[
        Path | None, Option(help="Write the video with boxes and names to this .mp4.")
    ] = None,
    force: options.Force = False,
    engine: options.Engine = "auto",
    xclbin: options.Xclbin = None,
    *,
    photos: Any,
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
