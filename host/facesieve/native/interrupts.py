"""Ctrl-C during a long kernel. Python hears a signal only between its own steps, on the main thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def interruptible(
    kernel: Callable[..., Any], cancel: Callable[[], None], memory: object
) -> Callable[..., Any]:
    """`kernel`, run on a thread of its own while the main thread waits. An interrupt calls `cancel`.

    The caller may then be gone before the kernel ends, so that thread holds its arguments, and `memory`:
    whatever owns the addresses in them.
    """
    if threading.current_thread() is not threading.main_thread():
        return kernel

    def run(outcome: Future[Any], args: tuple[Any, ...], _memory: object) -> None:
        try:
            outcome.set_result(kernel(*args))
        except BaseException as error:
            outcome.set_exception(error)

    def wait(*args: Any) -> Any:
        outcome: Future[Any] = Future()
        try:
            try:
                threading.Thread(target=run, args=(outcome, args, memory), name="facesieve-search").start()
            except RuntimeError:  # Python has begun to exit, or the system is out of threads
                return kernel(*args)
            return outcome.result()
        except BaseException:
            cancel()
            raise

    return wait
