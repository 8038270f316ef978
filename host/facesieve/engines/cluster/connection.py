"""Starting or joining Ray, with safe settings."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from ipaddress import ip_address
from typing import Any

from facesieve.errors import EngineError, needs_extra

_LOOPBACK_ONLY = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # at 0, on any system, Ray binds to loopback alone
_lock = threading.Lock()
_joined: list[str | None] = []  # the address that this module connected to, once it has


def connect(address: str | None) -> Any:
    """The `ray` module, connected to `address` or else to a Ray of this process's own.

    A process has one connection to Ray. If the program has made it already, that one is used.
    """
    with _lock:
        # Ray reads these when it is imported, and its processes inherit them.
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if address is None and not _joined:
            os.environ.setdefault(_LOOPBACK_ONLY, "0")
        with needs_extra("cluster", EngineError):
            import ray
        if not ray.is_initialized():
            _start(ray, address)
            _joined[:] = [address]
        elif address is not None and [address] != _joined and address not in _names(ray):
            raise EngineError(f"this process is already connected to another Ray than {address}")
        return ray


def _names(ray: Any) -> tuple[str, str]:
    return "auto", ray.get_runtime_context().gcs_address


@contextmanager
def _without_api_server() -> Iterator[None]:
    """With the dashboard and usage reports off, Ray's API server has one job left: it asks the cloud's
    metadata service which cloud this is. No setting stops that, so the server is not started."""
    node = import_module("ray._private.node").Node
    start = node.start_api_server
    node.start_api_server = lambda *_, **__: None
    try:
        yield
    finally:
        node.start_api_server = start


def _start(ray: Any, address: str | None) -> None:
    if address is None and not ip_address(ray.util.get_node_ip_address()).is_loopback:
        raise EngineError(
            f"a local Ray would listen on the network. Set {_LOOPBACK_ONLY}=0 before Ray is first imported, "
            "or call ray.init() yourself"
        )
    # Rows bypass the object store, so a small one serves. By default it takes a third of the memory.
    local = {"include_dashboard": False, "object_store_memory": 1 << 30} if address is None else {}
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with _without_api_server():
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise EngineError(
            f"cannot {f'join Ray at {address}' if address else 'start Ray'}: {error}"
        ) from error
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray puts in its own, which would cut a shutdown short
