"""Putting off Ctrl-C for work that must not stop half way."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOPPING = (signal.SIGINT, signal.SIGTERM)  # a program's handler for SIGTERM often raises SystemExit


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Run Python's handlers for SIGINT and SIGTERM only on leaving. Other threads never run them."""
    received: list[int] = []
    handlers = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in _STOPPING:
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda caught, _: received.append(caught))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)
