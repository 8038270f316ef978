"""The answers. They are documented with these models, and written without them."""

from typing import Any, get_type_hints

from pydantic import BaseModel, Field, create_model

from facesieve import gallery, sieve
from facesieve.gallery.labels import Name, Tags
from facesieve.service import limits, schema, tokens


def _model(record: Any, **more: Any) -> Any:
    hints = get_type_hints(record) | more
    return create_model(record.__name__, **{name: (kind, ...) for name, kind in hints.items()})  # type: ignore[call-overload]


Limits = _model(limits.Limits)
Info = _model(gallery.Info, erased_until=float, limits=Limits)
Stats = _model(sieve.Stats)
Token = _model(tokens.Token)


class Settings(BaseModel):
    dim: int
    dtype: str | None
    metric: str
    s: float
    c: float
    model: str | None
    photos: str | None = Field(description="The model with which the server embeds photos, if it has one.")
    limits: Limits  # type: ignore[valid-type]


class _Boxes(BaseModel):
    boxes: list[list[float]] = Field(
        [], description="For a photo: each face's left, top, right and bottom, as fractions of its size."
    )


class Ids(BaseModel):
    ids: list[Name]


class Added(Ids, _Boxes):
    pass


class _Paged(BaseModel):
    next: Name | None = Field(description="The next page's `after`, or null if this is the last.")


class IdPage(Ids, _Paged):
    pass


class Subject(BaseModel):
    subject: Name
    rows: int


class SubjectPage(_Paged):
    subjects: list[Subject]


class Labels(Ids):
    subjects: list[Name | None]
    tags: list[Tags]


class LabelPage(Labels, _Paged):
    pass


class Rows(Labels):
    features: schema.Features


class Changes(Ids):
    """The rows in the buckets that differ. The strings are little-endian 64-bit words in base64."""

    buckets: str
    fingerprints: str
    places: str = Field(description="Each row's, in the order of insertion.")
    next_id: int
    next: int | None = Field(description="The next page's `first`, or null if this is the last.")


class Ranking(Labels):
    """One query's hits, nearest first."""

    distances: list[float]


class Results(_Boxes):
    results: list[Ranking]
    string_ids: bool
    stats: Stats = Field(description="Of the passes that the queries took part in.")  # type: ignore[valid-type]


class Match(BaseModel):
    subject: Name | None
    id: Name | None = Field(description="A match token gets it only for a row with no subject.")
    distance: float = Field(description="For a match token, rounded up to a fifth of its threshold.")


class Identified(_Boxes):
    matches: list[Match | None]


class Verified(_Boxes):
    match: Match | None


class Distances(BaseModel):
    distances: list[float]


class Found(BaseModel):
    found: bool


class Removed(BaseModel):
    removed: int


class Renamed(BaseModel):
    renamed: int


class Done(BaseModel):
    pass


class Status(BaseModel):
    status: str


class Issued(BaseModel):
    token: str = Field(description="It is not kept, so it cannot be shown again.")


class TokenList(BaseModel):
    tokens: list[Token]  # type: ignore[valid-type]


class AuditPage(_Paged):
    entries: list[dict[str, Any]]


class Error(BaseModel):
    error: str = Field(description="The class that the Python client raises.")
    message: str
