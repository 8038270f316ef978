"""The `serve` command."""

import gc
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, get_app_dir

from facesieve.cli import options
from facesieve.cli.output import note
from facesieve.errors import InputError, needs_extra
from facesieve.service.limits import Limits

_USUAL = Limits()


def serve(
    galleries: Annotated[list[Path], Argument(metavar="GALLERY...", help="Galleries' folders.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8165,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate chain, which turns on TLS.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key, if that is a separate file.")] = None,
    token_dir: Annotated[
        Path | None, Option(help="Where tokens are kept, if not ~/.config/facesieve.")
    ] = None,
    readonly: Annotated[bool, Option("--readonly", help="Refuse every write.")] = False,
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
) -> None:
    """Serve galleries over HTTP, each at /galleries/NAME.

    Requests need a token: $FACESIEVE_TOKEN, or else one that the first start makes. The API is at /docs.
    """
    from facesieve.cli import inputs
    from facesieve.engines import resolve
    from facesieve.engines.cluster import RayEngine
    from facesieve.service.tokens import Tokens

    with needs_extra("serve"):
        from facesieve.service import server

    if engine != "ray" and (ray_address, shards) != (None, None):
        raise InputError("--ray-address and --shards need --engine ray")
    if engine == "ray" and xclbin:
        raise InputError("--xclbin does not reach Ray's actors: set $FACESIEVE_XCLBIN where Ray starts")
    folders = {Path(os.path.abspath(path)).name: path for path in galleries}  # noqa: PTH100 - keep a link's name
    if len(folders) < len(galleries):
        raise InputError("two folders have the same name, which is their URL: serve one through a link")
    with ExitStack() as stack:
        opened = {}
        for name, path in folders.items():
            scanner = RayEngine(ray_address, shards) if engine == "ray" else resolve(engine, xclbin)
            stack.callback(scanner.close)
            opened[name] = stack.enter_context(inputs.open_folder(path, readonly, scanner))
        tokens, places = Tokens.find(token_dir or Path(get_app_dir("facesieve")))
        for kind, place in zip(("full", "search"), places, strict=False):
            note(f"The {kind} token is in {place}")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # a stop that was asked for is no failure
        gc.freeze()
        gc.set_threshold(1000)  # other commands collect rarely, but a failed request's garbage holds its body
        limits = Limits(max_body_mib, max_batch, max_k, max_hits, max_queue)
        server.serve(
            opened, tokens, host, port, limits, tls_cert, tls_key, lambda url: note(f"Serving {url}")
        )
