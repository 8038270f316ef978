"""The `serve` command."""

import gc
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from facesieve.cli import options, remote
from facesieve.cli.output import note
from facesieve.cli.token import AuditLog, TokenDir
from facesieve.errors import InputError, needs_extra
from facesieve.service.limits import Limits

_USUAL = Limits()
_LAST_SECONDS = 13  # from a signal to the end, come what may
_DESCRIPTORS = 65_536


def serve(
    galleries: Annotated[
        list[Path],
        Argument(metavar="GALLERY...", help="Galleries, or one folder of galleries.", parser=remote.path),
    ],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8165,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate chain, which turns on TLS.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key, if that is a separate file.")] = None,
    token_dir: TokenDir = None,
    audit_log: AuditLog = None,
    readonly: Annotated[bool, Option("--readonly", help="Refuse every write.")] = False,
    model: Annotated[
        str | None, Option(metavar="FOLDER", help="The model that embeds posted photos: a folder, or sface.")
    ] = None,
    detector: Annotated[str | None, Option(metavar="FOLDER", help="A model folder, yunet or none.")] = None,
    provider: Annotated[list[str] | None, Option(help="Where networks run, such as cuda.")] = None,
    engine: Annotated[Literal["auto", "cpu", "card", "ray"], Option(help="What scans a gallery.")] = "auto",
    xclbin: options.Xclbin = None,
    ray_address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="A Ray cluster to join, in place of a local Ray.")
    ] = None,
    shards: Annotated[
        int | None, Option(help="Ray actors for each gallery; by default one on each node.")
    ] = None,
    max_body_mib: Annotated[int, Option(min=1, help="The size of a request.")] = _USUAL.body_mib,
    max_batch: Annotated[int, Option(min=1, help="Features or ids in a request.")] = _USUAL.batch,
    max_k: Annotated[int, Option(min=1, help="Hits of a query.")] = _USUAL.k,
    max_hits: Annotated[int, Option(min=1, help="Hits of a request.")] = _USUAL.hits,
    max_queue: Annotated[int, Option(min=1, help="Requests in hand for a gallery.")] = _USUAL.queue,
    max_answer_mib: Annotated[int, Option(min=1, help="The size of an answer.")] = _USUAL.answer_mib,
    max_megapixels: Annotated[int, Option(min=1, help="The size of a photo.")] = _USUAL.megapixels,
    max_connections: Annotated[int, Option(min=8, help="Open connections.")] = _USUAL.connections,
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

            pipeline = Pipeline.load(model, detector, provider or ())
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
