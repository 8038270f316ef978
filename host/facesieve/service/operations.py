"""The table of all that can be asked. It routes requests, says who may make them, and becomes /docs."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from facesieve.service.schema import Message
from facesieve.service.tokens import Role

GALLERY = "/galleries/{name}"

Run = TypeVar("Run", bound=Callable[..., Awaitable[Any]])


class Operation(NamedTuple):
    """`run(call)`, or `run(call, message)`, returns what becomes JSON, or the media type of `call.pieces`.

    Its docstring is the summary and the description that /docs shows.
    """

    run: Callable[..., Awaitable[Any]]
    name: str
    method: str
    path: str
    role: Role | None  # the least that may; None if no token is needed
    takes: type[Message] | None  # in the query string of a GET, and otherwise in the body
    gives: Any
    example: dict[str, Any] | None = None
    writes: bool = False
    exports: bool = False  # whether it gives out features
    opens: bool = True  # whether a gallery in its path must exist
    whole_server: bool = False  # whether the token must cover all galleries

    @property
    def on_gallery(self) -> bool:
        return self.path.startswith(GALLERY)


OPERATIONS: dict[tuple[str, str], Operation] = {}  # by method and path


def operation(
    route: str, role: Role | None, takes: type[Message] | None, gives: Any, **more: Any
) -> Callable[[Run], Run]:
    """Enter a function in the table, for a `route` such as "GET /ready"."""

    def enter(run: Run) -> Run:
        method, path = route.split()
        OPERATIONS[method, path] = Operation(run, run.__name__, method, path, role, takes, gives, **more)
        return run

    return enter
