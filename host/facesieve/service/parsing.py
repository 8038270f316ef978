"""From a request's bytes to its message. No error repeats the values that were sent."""

import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import orjson
from pydantic import ValidationError
from python_multipart import FormParser
from python_multipart.multipart import parse_options_header

from facesieve.client.wire import BINARY
from facesieve.errors import InputError
from facesieve.gallery import Info
from facesieve.gallery.where import parse_where
from facesieve.service import json_body, schema
from facesieve.service.limits import SMALL, Limits

FORM = "multipart/form-data"
SINGULAR = {"subjects": "subject", "ids": "id", "tags": "tag"}  # as a query string spells each of several
_MOST_FIELDS = 256  # of an object, a query string or a form
_FEWEST_VALUES = 1 << 15  # that a body may always have: enough for the largest filter
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,19}")

logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # a bad form is the client's business

Pairs = list[tuple[str, str]]


class Parsed(NamedTuple):
    message: Any
    photo: bytes | None = None
    size: int = 0  # about the memory that the two take


def has_text_options(content_type: str) -> bool:
    return content_type.lower().startswith(("image/", FORM))


def parse_body(kind: type[schema.Message], body: bytes, content_type: str, limits: Limits) -> Parsed:
    """JSON; or a line of JSON, and then the raw records that it describes or else a photo."""
    binary = content_type.startswith(BINARY)
    text, _, rest = body.partition(b"\n") if binary else (body, b"", b"")
    text = text.removeprefix(b"\xef\xbb\xbf") or b"{}"
    if not text.lstrip().startswith(b"{"):
        raise InputError("the body is not a JSON object: a photo needs a Content-Type such as image/jpeg")
    try:
        most = max(_FEWEST_VALUES, kind.values_per_row * limits.batch)
        fields, size = json_body.loads(text, kind.arrays, most)
    except orjson.JSONDecodeError as error:
        raise InputError(f"the {'first line' if binary else 'body'} is not JSON: {error}") from None
    size += len(rest)

    message = _validated(kind, fields, strict=True)
    if isinstance(message, schema.Faces) and message.features is None:
        if not rest:
            raise InputError("features: Field required, unless the body is a photo")
        return Parsed(message, rest, size)
    for name in kind.arrays:
        vars(message)[name], rest = getattr(message, name).decode(rest, limits)
    if rest:
        raise InputError(f"{len(rest)} bytes follow the records that the first line describes")
    if getattr(message, "face", None):
        raise InputError("face is only for a photo")
    return Parsed(message, None, size)


def parse_text(
    kind: type[schema.Message], query: bytes, body: bytes, content_type: str, info: Callable[[], Info]
) -> Parsed:
    """Options in the query string, with a photo or none; or a form of options and one photo.

    Text cannot say whether 7 is a number, so the gallery's `info` does.
    """
    try:
        pairs = parse_qsl(query.decode(), True, errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise InputError(f"the query string is not UTF-8, or has over {_MOST_FIELDS} fields") from None
    photo = body if issubclass(kind, schema.Faces) else None
    if photo is not None and content_type.lower().startswith(FORM):
        more, photo = _form(body, content_type)
        pairs += more

    plural = {one: many for many, one in SINGULAR.items() if many in kind.model_fields}
    given: dict[str, list[str]] = {}
    for name, text in pairs:
        given.setdefault(plural.get(name, name), []).append(text)
    fields = {name: _field(kind, name, texts, info) for name, texts in given.items()}
    return Parsed(_validated(kind, fields, strict=False), photo, len(body))


def _field(kind: type[schema.Message], name: str, texts: list[str], info: Callable[[], Info]) -> Any:
    if name == "where":
        return parse_where(texts)
    if name == "tags":
        return _tags(texts)
    if len(texts) > 1 and name not in SINGULAR:
        raise InputError(f"{name} is given more than once")
    if name == "features":
        raise InputError("features go in a JSON body, and not beside a photo")

    values: list[Any] = texts
    if name in ("subject", "subjects", "ids", "after") and kind is not schema.Audit:
        is_id = name == "ids" or (name == "after" and kind is schema.Find)
        if any(map(_WHOLE_NUMBER.fullmatch, texts)):
            about = info()
            if (about.id_type if is_id else about.subject_type) == "int":
                values = [int(text) if _WHOLE_NUMBER.fullmatch(text) else text for text in texts]
    if name == "k" and texts == ["null"]:
        return None
    return values if len(values) > 1 else values[0]


def _tags(texts: list[str]) -> dict[str, Any]:
    tags: dict[str, list[str]] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise InputError("a tag is written tag=KEY=VALUE")
        tags.setdefault(key, []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in tags.items()}


def _form(body: bytes, content_type: str) -> tuple[Pairs, bytes]:
    """A form's text fields, and its one file. The photo never touches the disk."""
    pairs: Pairs = []
    photos: list[bytes] = []

    def on_field(field: Any) -> None:
        pairs.append((field.field_name.decode(), (field.value or b"").decode()))

    def on_file(file: Any) -> None:
        photos.append(file.file_object.getvalue())
        if len(photos) > 1:
            raise ValueError

    config = {"MAX_MEMORY_FILE_SIZE": len(body), "MAX_FIELDS": _MOST_FIELDS, "MAX_FIELD_SIZE": SMALL}
    try:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        parser = FormParser(FORM, on_field, on_file, boundary=boundary, config=config)
        parser.write(body)
        parser.finalize()
        (photo,) = photos
    except ValueError:
        raise InputError("a form must have one file, the photo, and a few fields of UTF-8 text") from None
    return pairs, photo


def _validated(kind: type[schema.Message], fields: dict[str, Any], strict: bool) -> Any:
    for each in (fields, *(fields.get(name) for name in kind.arrays)):
        if isinstance(each, dict) and len(each) > _MOST_FIELDS:  # pydantic would make an error of each
            raise InputError(f"the body has {len(each):,} fields, nearly all of them unknown")
    try:
        return kind.model_validate(fields, strict=strict)
    except ValidationError as error:
        fault = max(error.errors(include_url=False, include_input=False), key=lambda each: len(each["loc"]))
        place = ".".join(str(step) for step in fault["loc"] if "[" not in str(step))  # not a union's branch
        cause = "Input should be a JSON object" if fault["type"] == "model_type" else fault["msg"]
        raise InputError(f"{place or 'the body'}: {cause}") from None
