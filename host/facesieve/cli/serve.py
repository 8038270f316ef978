"""The `serve` command."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from click import Choice, IntRange, argument, command, option

from facesieve.cli import options
from facesieve.cli.output import note
from facesieve.errors import InputError, needs_extra
from facesieve.service.limits import Limits

_LAST_SECONDS = 13  # from a signal to the end, come what may
_DESCRIPTORS = 65_536


def _limit(field: str, meaning: str, least: int = 1) -> options.Decorator:
    flag = f"--max-{field.replace('_', '-')}"
    return option(flag, field, type=IntRange(least), default=getattr(Limits(), field), help=meaning)


_LIMITS = {
    "body_mib": _limit("body_mib", "The size of a request."),
    "batch": _limit("batch", "Features or ids in a request."),
    "k": _limit("k", "Hits of a query."),
    "hits": _limit("hits", "Hits of a request."),
    "queue": _limit("queue", "Requests in hand for a gallery."),
    "answer_mib": _limit("answer_mib", "The size of an answer."),
    "megapixels": _limit("megapixels", "The size of a photo."),
    "connections": _limit("connections", "Open connections.", least=8),
}


@command()
@argument(
    "galleries",
    type=options.PATH,
    nargs=-1,
    required=True,
    metavar="GALLERY...",
    help="Galleries, or one folder of galleries.",
)
@option("--port", type=IntRange(0, 65535), default=8165, help="0 takes any free port.")
@option("--host", default="127.0.0.1", help="The address to listen on.")
@option("--tls-cert", type=options.PATH, help="A PEM certificate chain, which turns on TLS.")
@option("--tls-key", type=options.PATH, help="Its private key, if that is a separate file.")
@options.token_dir
@options.audit_log
@option("--readonly", is_flag=True, help="Refuse every write.")
@option("--model", help="What embeds posted photos: a model folder, an .onnx file or sface.")
@option("--detector", metavar="FOLDER", help="A model folder, yunet or none.")
@option("--provider", multiple=True, help="Where networks run, such as cuda.")
@option("--engine", type=Choice(["auto", "cpu", "card", "ray"]), default="auto", help="What scans a gallery.")
@options.xclbin
@option("--ray-address", metavar="HOST:PORT", help="A Ray cluster to join, in place of a local Ray.")
@option("--shards", type=int, help="Ray actors for each gallery; by default one on each node.")
@options.gathered("limits", _LIMITS, Limits)
def serve(
    galleries: Sequence[Path],
    port: int,
    host: str,
    tls_cert: Path | None,
    tls_key: Path | None,
    token_dir: Path | None,
    audit_log: Path | None,
    readonly: bool,
    model: str | None,
    detector: str | None,
    provider: Sequence[str],
    engine: str,
    xclbin: Path | None,
    ray_address: str | None,
    shards: int | None,
    limits: Limits,
) -> None:
    """Serve galleries over HTTP, each at /galleries/NAME.

    Requests need a token. The admin's is $FACESIEVE_TOKEN, or else one that the first start makes, and
    `facesieve token` makes others. The API is at /docs.

    There is no liveness check: a printed photo matches as its owner would.
    """
    with needs_extra("serve"):
        from facesieve.service import server
    from facesieve.engines import resolve
    from facesieve.engines.cluster import RayEngine
    from facesieve.service.galleries import Galleries
    from facesieve.service.tokens import Tokens

    if engine != "ray" and (ray_address, shards) != (None, None):
        raise InputError("--ray-address and --shards need --engine ray")
    if engine == "ray" and xclbin:
        raise InputError("--xclbin does not reach Ray's actors: set $FACESIEVE_XCLBIN where Ray starts")
    if (detector or provider) and not model:
        raise InputError("--detector and --provider need --model")

    def new_engine() -> Any:
        return RayEngine(ray_address, shards) if engine == "ray" else resolve(engine, xclbin)

    with closing(Galleries(folders=galleries, readonly=readonly, new_engine=new_engine)) as served:
        pipeline = None
        if model:
            from facesieve.photos import Pipeline

            pipeline = Pipeline.load(model, detector, provider)
        tokens, place = Tokens.for_server(token_dir)
        note(f"The admin token is in {place}")
        _tune_process()
        server.serve(
            *(served, tokens, host, port, limits, tls_cert, tls_key),
            pipeline=pipeline,
            audit_log=audit_log,
            announce=lambda url: note(f"Serving {url}"),
            stopping=_end_in_time,
        )


def _tune_process() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # a stop that was asked for is no failure
    gc.freeze()
    gc.set_threshold(1000)  # other commands collect rarely, but a failed request's garbage holds its body
    sys.setswitchinterval(0.001)  # a small request waits for the GIL several times
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
        with suppress(ValueError, OSError):
            if 0 <= soft < most:
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _end_in_time() -> None:
    """A thread that waits, as a write does for a backup, cannot be stopped. A gallery survives any kill."""

    def end() -> None:
        note("Stopping with work unfinished. Any write that was not answered is there whole or not at all.")
        os._exit(1)

    timer = threading.Timer(_LAST_SECONDS, end)
    timer.daemon = True
    timer.start()
