"""Every error that the product raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeVar

Interface = Literal["python", "shell", "http"]
Self = TypeVar("Self", bound="FacesieveError")


class FacesieveError(Exception):
    """The base of all the product's errors: a cause, and perhaps advice in each interface's own terms."""

    def __init__(self, cause: object = "", *, python: str = "", shell: str = "", http: str = "") -> None:
        self.cause = str(cause)
        self.advice = {"python": python, "shell": shell, "http": http}
        super().__init__(self.explain("python"))

    def explain(self, interface: Interface) -> str:
        """The cause, then what a user of that interface can do about it."""
        advice = self.advice[interface]
        return f"{self.cause}: {advice}" if advice else self.cause

    def at(self: Self, place: object) -> Self:
        """The same error, with the place where it arose before its cause."""
        return type(self)(f"{place}: {self.cause}", **self.advice)


class InputError(FacesieveError, ValueError):
    """Bad input. The message names the cause, and nothing was changed."""


class UnknownIdError(InputError, KeyError):
    """An id, a subject or a tag's key that the gallery does not hold."""

    __str__ = Exception.__str__  # KeyError would put quotes around the message


class StorageError(FacesieveError):
    """A gallery's files are damaged, too new, or cannot be read or written."""


class EngineError(FacesieveError):
    """A card or a cluster is missing or failed. The message says what to do."""


class ServiceError(FacesieveError):
    """A server cannot be started or reached, is too busy, or refused the token."""


@contextmanager
def needs_extra(extra: str, kind: type[FacesieveError] = FacesieveError) -> Iterator[None]:
    """Around imports of what an extra installs. If one fails, a `kind` of error says how to get it."""
    try:
        yield
    except ImportError as error:
        raise kind(
            f"this needs the {extra} extra ({error}): pip install '.[{extra}]' in facesieve's source folder"
        ) from None
