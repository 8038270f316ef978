"""What one request may ask for, and how many may wait."""

from typing import NamedTuple

from facesieve.errors import InputError

SMALL_BODY = 1 << 16  # bytes that are parsed on the spot, and that need no share of BODIES
BODIES = 8  # the bytes that one queue may hold, in largest bodies
FILTER_BYTES, FILTER_KEYS = 1 << 16, 16


class Limits(NamedTuple):
    body_mib: int = 16
    batch: int = 8192  # features or ids in one request
    k: int = 4096  # hits of one query, also in a range search
    hits: int = 1 << 18  # hits of one request
    queue: int = 256  # requests in hand for one gallery: this many of the search token's, and as many others

    def check(self, name: str, amount: int, what: str) -> None:
        if amount > (most := getattr(self, name)):
            raise InputError(f"{what} is over the server's limit of {most} (--max-{name})")


class Refusal(Exception):
    """A request that is turned away with an HTTP status, before it has had any effect."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
