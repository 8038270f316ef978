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

from facesieve.cli import options, remote
from facesieve.cli.output import note
from facesieve.errors import InputError, needs_extra
from facesieve.service.limits import Limits

_USUAL = Limits()
_LAST_SECONDS = 13  # from a signal to the end, come what may
_DESCRIPTORS = 65_536


@command()
@argument(
    "galleries",
    type=remote.path,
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
@option("--model", metavar="FOLDER", help="The model that embeds posted photos: a folder, or sface.")
@option("--detector", metavar="FOLDER", help="A model folder, yunet or none.")
@option("--provider", multiple=True, help="Where networks run, such as cuda.")
@option("--engine", type=Choice(["auto", "cpu", "card", "ray"]), default="auto", help="What scans a gallery.")
@options.xclbin
@option("--ray-address", metavar="HOST:PORT", help="A Ray cluster to join, in place of a local Ray.")
@option("--shards", type=int, help="Ray actors for each gallery; by default one on each node.")
@option("--max-body-mib", type=IntRange(1), default=_USUAL.body_mib, help="The size of a request.")
@option("--max-batch", type=IntRange(1), default=_USUAL.batch, help="Features or ids in a request.")
@option("--max-k", type=IntRange(1), default=_USUAL.k, help="Hits of a query.")
@option("--max-hits", type=IntRange(1), default=_USUAL.hits, help="Hits of a request.")
@option("--max-queue", type=IntRange(1), default=_USUAL.queue, help="Requests in hand for a gallery.")
@option("--max-answer-mib", type=IntRange(1), default=_USUAL.answer_mib, help="The size of an answer.")
@option("--max-megapixels", type=IntRange(1), default=_USUAL.megapixels, help="The size of a photo.")
@option("--max-connections", type=IntRange(8), default=_USUAL.connections, help="Open connections.")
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
    max_body_mib: int,
    max_batch: int,
    max_k: int,
    max_hits: int,
    max_queue: int,
    max_answer_mib: int,
    max_megapixels: int,
    max_connections: int,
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

    limits = Limits(
        body_mib=max_body_mib,
        batch=max_batch,
        k=max_k,
        hits=max_hits,
        queue=max_queue,
        answer_mib=max_answer_mib,
        megapixels=max_megapixels,
        connections=max_connections,
    )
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
