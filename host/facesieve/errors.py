"""Every error that the product raises."""


class FacesieveError(Exception):
    """The base of all the product's errors."""


class InputError(FacesieveError, ValueError):
    """Bad input. The message names the cause, and nothing was changed."""


class UnknownIdError(InputError, KeyError):
    """An id or a subject that the gallery does not hold."""

    __str__ = Exception.__str__  # KeyError would put quotes around the message


class StorageError(FacesieveError):
    """A gallery's files are damaged, too new, or cannot be read or written."""


class EngineError(FacesieveError):
    """A card or a cluster is missing or failed. The message says what to do."""


class ServiceError(FacesieveError):
    """A server cannot be started or reached, is too busy, or refused the token."""
