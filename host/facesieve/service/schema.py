"""The requests. Ids, subjects and tags are only described here: the gallery checks them."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SkipValidation, WrapValidator

from facesieve import standard
from facesieve.client.wire import unpack
from facesieve.errors import InputError
from facesieve.gallery.labels import Name, Tags
from facesieve.service.limits import Limits
from facesieve.service.tokens import Role

Item = TypeVar("Item")
Many = Annotated[list[Item], Field(fail_fast=True)]  # or each of a million bad numbers is an error
Names = SkipValidation[Name | list[Name] | None]
Values = Many[float] | Many[Many[float]]
Dtype = Literal["float64", "float32", "float16", "int8"]

MaxDistance = Annotated[float | None, Field(description="The threshold, which is inclusive.")]
MinSimilarity = Annotated[float | None, Field(description="The threshold as 1 − distance, for cosine.")]
Where = Annotated[
    SkipValidation[dict[str, Any] | None],
    Field(description='Only rows whose tags pass, such as {"site": ["east", "west"], "age": {">=": 18}}.'),
]
After = Annotated[SkipValidation[Name | None], Field(description="The `next` of the page before.")]
Limit = Annotated[int | None, Field(ge=0, description="The length of the page.")]

_OR_ARRAY = WrapValidator(lambda given, check: given if isinstance(given, np.ndarray) else check(given))


class Message(BaseModel):
    # A misspelt threshold must not pass for none.
    model_config = ConfigDict(extra="forbid", strict=True)

    arrays: ClassVar[tuple[str, ...]] = ()  # the fields that hold features
    values_per_row: ClassVar[int] = 4  # besides features, the JSON may have this many times --max-batch


class Features(Message):
    """One feature or a list of them, restored as `values * scale + offset`."""

    values: Annotated[Values | None, _OR_ARRAY] = None
    dtype: Dtype = "float64"
    scale: float | Many[float] | None = None
    offset: float | Many[float] | None = None
    model: str | None = None
    shape: Many[Annotated[int, Field(ge=0)]] | None = Field(
        None, min_length=1, max_length=2, description="In a binary body, for `values`: [d] or [n, d]."
    )
    scalars: int = Field(0, ge=0, le=2, description="In a binary body: the float32 that end each record.")

    def decode(self, records: bytes, limits: Limits) -> tuple[standard.Features, bytes]:
        """The features, and what is left of a binary body's `records`."""
        if self.shape and self.values is self.scale is self.offset is None:
            count = self.shape[0] if len(self.shape) == 2 else 1
            limits.check("batch", count, f"a batch of {count}")
            return unpack(records, self.shape, self.dtype, self.scalars, self.model)
        if self.values is None or self.shape or self.scalars:
            raise InputError("features have either values, scale and offset, or shape, scalars and records")
        features = standard.Features(self.values, self.scale, self.offset, self.model)
        limits.check("batch", len(features), f"a batch of {len(features)}")
        if self.dtype != "float64":
            given = features.values
            with np.errstate(all="ignore"):
                features.values = given.astype(self.dtype)
            if self.dtype == "int8" and not np.array_equal(given, features.values):
                raise InputError("int8 values must be whole numbers from -128 to 127")
        return features, records


def _wrapped(given: Any) -> Any:
    return {"values": given} if isinstance(given, list | np.ndarray) else given


Given = Annotated[Features, BeforeValidator(_wrapped, json_schema_input_type=Values | Features)]


class Compare(Message):
    arrays = ("a", "b")

    a: Given
    b: Given


class Faces(Message):
    """A request that has features, or else a photo."""

    arrays = ("features",)

    features: Given | None = Field(None, description="One feature, or a list of them. A photo has none.")
    face: Literal["one", "largest", "central", "all"] | None = Field(
        None, description="Which faces of a photo count. By default it must have just one."
    )


class _Query(Faces):
    max_distance: MaxDistance = None
    min_similarity: MinSimilarity = None


class Verify(_Query):
    subject: SkipValidation[Name] = Field(description="Who the face is said to be.")


class Identify(_Query):
    where: Where = None


class Search(Identify):
    k: int | None = Field(10, ge=1, description="null gives every row within the threshold.")
    subjects: Names = Field(None, description="Only these subjects' rows.")
    per_subject: bool = Field(False, description="Only each subject's nearest row.")


class Contains(Message):
    id: SkipValidation[Name]


class Get(Message):
    ids: SkipValidation[Name | list[Name]]


class Page(Message):
    after: After = None
    limit: Limit = None


class Find(Page):
    subjects: Names = Field(None, description="Only these subjects' rows.")
    where: Where = None


class Changes(Message):
    sums: str = Field(description="Of each bucket's fingerprints, as little-endian 64-bit words in base64.")
    first: int = Field(0, ge=0, le=2**32, description="The first bucket to compare.")


class _Labels(Message):
    values_per_row = 32

    subjects: SkipValidation[Name | list[Name | None] | None] = Field(
        None, description="One for all the rows, or one for each."
    )
    tags: SkipValidation[Tags | list[Tags | None] | None] = Field(
        None, description="One object for all the rows, or one for each."
    )


class Update(_Labels, Get):
    merge: bool = Field(False, description="Keep the tags that are not named. null deletes a tag.")


class Add(_Labels, Faces):
    ids: Names = Field(None, description="By default whole numbers, or for a photo its SHA-256.")
    replace: bool = Field(False, description="Replace the rows that have these ids.")


class Rename(Message):
    subjects: SkipValidation[Name | list[Name]]
    to: SkipValidation[Name]


class Remove(Message):
    ids: Names = None
    subjects: Names = None
    where: Where = None


class Create(Message):
    dim: int | None = Field(None, description="By default that of the server's model, which it then names.")
    dtype: Dtype | None = Field(None, description="Round to this type. By default nothing is rounded.")
    metric: Literal["cosine", "euclidean", "normalized_euclidean"] = "cosine"
    model: str | None = Field(None, max_length=256)
    s: float = 1.0
    c: float = 0.0


class NewToken(Message):
    name: str
    role: Role
    galleries: Many[str] | None = Field(None, description="null for all of them, now and in future.")
    max_distance: MaxDistance = None
    min_similarity: MinSimilarity = None
    where: Where = None
    rate: int | None = Field(None, ge=1, le=10**9, description="Faces a minute, for a match token.")


class Audit(Message):
    subject: str | None = Field(None, description="Only what happened to this subject.")
    gallery: str | None = None
    after: int = Field(0, ge=0, description="The `next` of the page before.")
    limit: int = Field(1000, ge=1, le=10_000)


def text_of(labels: Any) -> bytes:
    """The JSON of some fields that the gallery has yet to check."""
    try:
        return orjson.dumps(labels)
    except orjson.JSONEncodeError:
        raise InputError("the subjects or tags are nested too deeply") from None
