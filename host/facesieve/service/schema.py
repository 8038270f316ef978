"""The service's messages. Ids, subjects and tags are only described here: the gallery checks them."""

from typing import Annotated, Any, Literal, TypeVar, get_type_hints

import numpy as np
import orjson
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    ValidationError,
    WrapValidator,
    create_model,
)

from facesieve import gallery, sieve, standard
from facesieve.client.wire import unpack
from facesieve.errors import InputError
from facesieve.gallery.labels import Name, Tags
from facesieve.service.arrays import loads
from facesieve.service.limits import Limits

Item = TypeVar("Item")
Many = Annotated[list[Item], Field(fail_fast=True)]  # or each of a million bad numbers is an error
Names = SkipValidation[Name | list[Name] | None]
Values = Many[float] | Many[Many[float]]
_OR_ARRAY = WrapValidator(lambda given, check: given if isinstance(given, np.ndarray) else check(given))


def _add_example(schema: dict[str, Any]) -> None:
    samples = {"k": 5, "max_distance": 0.6, "id": 7, "ids": [7], "subject": "ana"}
    samples |= {name: [0.12, -0.03, 0.4] for name in ("features", "values", "a", "b")}
    schema["examples"] = [{name: samples[name] for name in schema["properties"] if name in samples}]


class Message(BaseModel):
    # A misspelt threshold must not pass for none.
    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra=_add_example)


class Features(Message):
    """One feature or a list of them, restored as `values * scale + offset`."""

    values: Annotated[Values | None, _OR_ARRAY] = None
    dtype: Literal["float64", "float32", "float16", "int8"] = "float64"
    scale: float | Many[float] | None = None
    offset: float | Many[float] | None = None
    model: str | None = None
    shape: Many[Annotated[int, Field(ge=0)]] | None = Field(
        None, min_length=1, max_length=2, description="In a binary body, for `values`: [d] or [n, d]."
    )
    scalars: int = Field(0, ge=0, le=2, description="In a binary body: the float32 that end each record.")

    def decode(self, records: bytes, limits: Limits) -> tuple[standard.Features, bytes]:
        if self.shape and self.values is self.scale is self.offset is None:
            limits.check("batch", count := self.shape[0] if self.shape[1:] else 1, f"a batch of {count}")
            return unpack(records, self.shape, self.dtype, self.scalars, self.model)
        if self.values is None or self.shape or self.scalars:
            raise InputError("features have either values, scale and offset, or shape, scalars and records")
        features = standard.Features(self.values, self.scale, self.offset, self.model)
        limits.check("batch", len(features), f"a batch of {len(features)}")
        with np.errstate(all="ignore"):
            given, features.values = features.values, features.values.astype(self.dtype, copy=False)
        if self.dtype == "int8" and not np.array_equal(given, features.values):
            raise InputError("int8 values must be whole numbers from -128 to 127")
        return features, records


def _wrapped(given: Any) -> Any:
    return {"values": given} if isinstance(given, list | np.ndarray) else given


Given = Annotated[Features, BeforeValidator(_wrapped, json_schema_input_type=Values | Features)]


class Compare(Message):
    a: Given
    b: Given


class _Query(Message):
    features: Given
    max_distance: float | None = None
    min_similarity: float | None = None


class Verify(_Query):
    subject: SkipValidation[Name]


class Identify(_Query):
    where: SkipValidation[Tags | None] = None


class Search(Identify):
    k: int | None = Field(10, ge=1, description="null gives every row within the threshold.")
    subjects: Names = None
    per_subject: bool = False


class Contains(Message):
    id: SkipValidation[Name]


class Get(Message):
    ids: SkipValidation[Name | list[Name]]


class _Labels(Message):
    subjects: SkipValidation[Name | list[Name | None] | None] = None
    tags: SkipValidation[Tags | list[Tags | None] | None] = None


class Update(_Labels, Get):
    pass


class Add(_Labels):
    features: Given
    ids: Names = None
    replace: bool = False


class Remove(Message):
    ids: Names = None
    subjects: Names = None


def parse(kind: type[Message], body: bytes, binary: bool, limits: Limits) -> dict[str, Any]:
    """A request's fields, with its features decoded. No error repeats the values that were sent."""
    text, _, records = body.partition(b"\n") if binary else (body, b"", b"")
    text = text.removeprefix(b"\xef\xbb\xbf")
    try:
        fields = vars(kind.model_validate(orjson.loads(text) if binary else loads(text)))
    except orjson.JSONDecodeError as error:
        cause = (
            error if text.lstrip().startswith(b"{") else "send an object of features, not a photo or a form"
        )
        raise InputError(f"the {'first line' if binary else 'body'} is not JSON: {cause}") from None
    except ValidationError as error:
        fault = max(error.errors(include_url=False, include_input=False), key=lambda each: len(each["loc"]))
        place = ".".join(str(step) for step in fault["loc"] if "[" not in str(step))  # not a union's branch
        cause = "Input should be a JSON object" if fault["type"] == "model_type" else fault["msg"]
        raise InputError(f"{place or 'the body'}: {cause}") from None
    for name, value in fields.items():
        if isinstance(value, Features):
            fields[name], records = value.decode(records, limits)
    if records:
        raise InputError(f"{len(records)} bytes follow the records that the first line describes")
    return fields


def text_of(labels: Any) -> bytes:
    """The JSON of some fields that the gallery has yet to check."""
    try:
        return orjson.dumps(labels)
    except orjson.JSONEncodeError:
        raise InputError("the subjects or tags are nested too deeply") from None


# The answers. They are documented with these, and written without them.


def _model(record: Any, **more: Any) -> Any:
    hints = get_type_hints(record) | more
    return create_model(record.__name__, **{name: (kind, ...) for name, kind in hints.items()})  # type: ignore[call-overload]


Info, Match, Stats = _model(gallery.Info, limits=_model(Limits)), _model(gallery.Match), _model(sieve.Stats)


class Ids(BaseModel):
    ids: list[Name]


class _Labelled(Ids):
    subjects: list[Name | None]
    tags: list[Tags]


class Ranking(_Labelled):
    """One query's hits, nearest first."""

    distances: list[float]


class Results(BaseModel):
    results: list[Ranking]
    string_ids: bool
    stats: Stats = Field(description="Of the passes that the queries took part in.")  # type: ignore[valid-type]


class Identified(BaseModel):
    matches: list[Match | None]  # type: ignore[valid-type]


class Verified(BaseModel):
    match: Match | None  # type: ignore[valid-type]


class Distances(BaseModel):
    distances: list[float]


class Rows(_Labelled):
    features: Features


class Found(BaseModel):
    found: bool


class Removed(BaseModel):
    removed: int


class Done(BaseModel):
    pass


class Error(BaseModel):
    error: str = Field(description="The class that the Python client raises.")
    message: str
