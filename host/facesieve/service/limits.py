"""What one request may ask for, and what all of them together may hold."""

from collections import Counter
from typing import NamedTuple

from facesieve.errors import InputError, ServiceError

MIB = 1 << 20
SMALL = 1 << 16  # bytes of a body or an answer that the event loop handles itself, outside the `Budget`
FILTER_BYTES = 1 << 16
FILTER_KEYS = 16


class Limits(NamedTuple):
    """Each is an option of `facesieve serve`: `body_mib` is --max-body-mib."""

    body_mib: int = 16
    batch: int = 8192  # features or ids in one request
    k: int = 4096  # hits of one query, also in a range search
    hits: int = 1 << 18  # hits of one request, and the length of a page
    queue: int = 256  # reads in hand for one gallery, and as many writes, and photos
    answer_mib: int = 64
    megapixels: int = 25
    connections: int = 1000

    @property
    def label_bytes(self) -> int:
        """The most for one query's hits, or for one fetch. Decoded, they take several times as much."""
        return self.answer_mib * MIB // 16

    def check(self, name: str, amount: float, what: str) -> None:
        if amount > (most := getattr(self, name)):
            raise InputError(f"{what} is over the server's limit of {most} (--max-{name.replace('_', '-')})")

    def too_many_labels(self, whose: str) -> InputError:
        return InputError(
            f"the labels of {whose} are over the server's limit of {self.label_bytes:,} bytes "
            "(a sixteenth of --max-answer-mib): ask for fewer rows"
        )


class Refusal(ServiceError):
    """A request that is turned away with an HTTP status, before it has had any effect."""

    def __init__(self, status: int, message: str, retry_seconds: int = 1) -> None:
        super().__init__(message)
        self.status = status
        self.retry_seconds = retry_seconds  # for a 429


def busy() -> Refusal:
    return Refusal(429, "the server's queue is full: try again shortly")


def hung_up() -> Refusal:
    return Refusal(499, "the client hung up")


class Budget:
    """The memory of all large bodies and answers, from their first byte until the answer has been taken.

    One token may hold half of it, so that one faulty client cannot shut out the others.
    """

    def __init__(self, limits: Limits) -> None:
        self._each = (limits.answer_mib + 2 * limits.body_mib) * MIB
        self._held: Counter[str] = Counter()
        self.total = 0

    def change(self, token: str, amount: int) -> None:
        if amount > 0 and (self._held[token] + amount > self._each or self.total + amount > 2 * self._each):
            raise busy()
        self._held[token] += amount
        self.total += amount
