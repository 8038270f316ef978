"""The operations that read and write a gallery's rows."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from facesieve.client.changes import compared, from_text
from facesieve.client.wire import BINARY, JSON, pack
from facesieve.errors import InputError, UnknownIdError
from facesieve.gallery import allowance
from facesieve.gallery.labels import is_single, listed
from facesieve.service import answers, schema
from facesieve.service.call import Call, Result, on
from facesieve.service.limits import MIB, Refusal
from facesieve.service.operations import GALLERY, operation
from facesieve.service.searching import FEATURE, boxes_of, features_of
from facesieve.standard import Features

_PAGE = 1000  # the usual length
_DECIMAL_BYTES = 20  # of one value in JSON


@operation(f"GET {GALLERY}/info", "read", None, answers.Info)
async def info(call: Call) -> dict[str, Any]:
    """Count a gallery's rows and subjects"""
    gallery = call.served.gallery
    about, erased_until = await call.read(lambda: (gallery.info(), gallery.erased_until))
    return about._asdict() | {"erased_until": erased_until, "limits": call.limits._asdict()}


@operation(f"GET {GALLERY}/subjects", "read", schema.Page, answers.SubjectPage)
async def subjects(call: Call, asked: schema.Page) -> dict[str, Any]:
    """List subjects

    Each comes with its number of rows, in a stable order. A page has at most `limit`, or 1,000.
    """

    def page(length: int) -> dict[str, Any]:
        found = call.served.gallery.subjects(asked.after, length + 1)
        listing = [{"subject": subject, "rows": rows} for subject, rows in found[:length]]
        return {"subjects": listing, "next": _next([subject for subject, _ in found], length)}

    return await _read_labels(call, _shortened, page, _page_length(call, asked, _PAGE))


@operation(f"GET {GALLERY}/ids", "read", schema.Find, answers.IdPage)
async def ids(call: Call, asked: schema.Find) -> dict[str, Any]:
    """List ids

    They come in order of insertion. With no `limit` they all do, or else it is an error.
    """
    _count(call, asked.subjects)
    length = _page_length(call, asked, call.limits.hits)
    wanted = asked.subjects, asked.where
    found = (await call.read(call.served.gallery.find, *wanted, after=asked.after, limit=length + 1)).tolist()
    if asked.limit is None and len(found) > length:
        raise InputError(f"there are over {length:,} ids (--max-hits): ask for pages, with limit and after")
    return {"ids": found[:length], "next": _next(found, length)}


@operation(f"POST {GALLERY}/find", "read", schema.Find, answers.IdPage, example={"subjects": "ana"})
async def find(call: Call, asked: schema.Find) -> dict[str, Any]:
    """List ids, with the filter in JSON"""
    return await ids(call, asked)


@operation(f"GET {GALLERY}/rows", "read", schema.Find, answers.LabelPage)
async def rows(call: Call, asked: schema.Find) -> dict[str, Any]:
    """List rows without their features

    `?subject=ana` gives one person's. A page has at most 1,000.
    """
    gallery = call.served.gallery
    _count(call, asked.subjects)

    def page(length: int) -> dict[str, Any]:
        found = gallery.find(asked.subjects, asked.where, after=asked.after, limit=length + 1).tolist()
        _, _, subjects, tags = gallery.lookup(found[:length])
        return {"ids": found[:length], "subjects": subjects, "tags": tags, "next": _next(found, length)}

    return await _read_labels(call, _shortened, page, min(_PAGE, _page_length(call, asked, _PAGE)))


@operation(f"POST {GALLERY}/contains", "read", schema.Contains, answers.Found, example={"id": 7})
async def contains(call: Call, asked: schema.Contains) -> dict[str, Any]:
    """Say whether a row has an id"""
    return {"found": await call.read(call.served.gallery.__contains__, asked.id)}


@operation(f"POST {GALLERY}/get", "read", schema.Get, answers.Rows, example={"ids": [7]}, exports=True)
async def get(call: Call, asked: schema.Get) -> str:
    """Fetch rows with their features

    They are as they were stored. With `Accept: application/octet-stream` the answer is a binary body.
    """
    gallery, binary = call.served.gallery, call.wants_binary
    value_bytes = np.dtype(gallery.dtype).itemsize if binary else _DECIMAL_BYTES
    call.limits.check("answer_mib", _count(call, asked.ids) * gallery.dim * value_bytes / MIB, "the answer")

    def fetch() -> bytes:
        chunk = gallery.lookup(asked.ids)
        call.concerns(chunk.subjects)
        call.details["rows"] = len(chunk.ids)
        labels = {"ids": chunk.ids.tolist(), "subjects": chunk.subjects, "tags": chunk.tags}
        if binary:
            return pack(labels | {"features": chunk.features})
        return orjson.dumps(labels | {"features": _decimals(chunk.features)})

    call.keep(await _read_labels(call, fetch))
    return BINARY if binary else JSON


@operation(
    f"POST {GALLERY}/changes", "read", schema.Changes, answers.Changes, example={"sums": "AAAAAAAAAAA="}
)
async def changes(call: Call, asked: schema.Changes) -> dict[str, Any]:
    """Say how a copy differs

    This is for `facesieve sync`, which then fetches the rows that it lacks.
    """

    def page() -> dict[str, Any]:
        return compared(call.served.gallery, from_text(asked.sums), asked.first, call.limits.hits).to_json()

    return await _read_labels(call, page)


@operation(
    f"POST {GALLERY}/add",
    "write",
    schema.Add,
    answers.Added,
    example={"features": FEATURE, "subjects": "ana", "tags": {"site": "east"}},
    writes=True,
)
async def add(call: Call, asked: schema.Add) -> dict[str, Any]:
    """Add rows

    All are added or none, and they are on disk when the answer comes. A photo itself is not kept.
    """
    if asked.face == "all" and asked.subjects is not None:
        raise InputError("face=all takes everyone in a photo, so it cannot go with a subject")
    gallery, features = call.served.gallery, await features_of(call, asked)
    _check_labels(call, len(features), asked)

    def write() -> list[Any]:
        ids, tags = (asked.ids, asked.tags) if call.photo is None else _photo_labels(call, asked)
        values = features if call.content_type.startswith(BINARY) else _as_printed(features, gallery.dtype)
        replaced = gallery.subjects_of(ids) if asked.replace and ids is not None else []
        added = gallery.add(values, ids, asked.subjects, tags, asked.replace).tolist()
        call.concerns([*replaced, *listed(asked.subjects, "subjects")])
        call.details["rows"] = len(added)
        return added

    return {"ids": await _write(call, write)} | boxes_of(call)


@operation(
    f"POST {GALLERY}/update",
    "write",
    schema.Update,
    answers.Done,
    example={"ids": [7], "tags": {"site": "west"}, "merge": True},
    writes=True,
)
async def update(call: Call, asked: schema.Update) -> dict[str, Any]:
    """Change the subjects or tags of rows"""
    gallery, count = call.served.gallery, _count(call, asked.ids)
    _check_labels(call, count, asked)

    def write() -> None:
        before = gallery.subjects_of(asked.ids)
        gallery.update(asked.ids, asked.subjects, asked.tags, asked.merge)
        call.concerns([*before, *listed(asked.subjects, "subjects")])
        call.details["rows"] = count

    await _write(call, write)
    return {}


@operation(
    f"POST {GALLERY}/rename",
    "write",
    schema.Rename,
    answers.Renamed,
    example={"subjects": "ana", "to": "Ana Lee"},
    writes=True,
)
async def rename(call: Call, asked: schema.Rename) -> dict[str, Any]:
    """Rename or merge subjects

    All their rows go to the subject `to`, which may have rows already.
    """
    _count(call, asked.subjects)
    gallery = call.served.gallery

    def write() -> int:
        _check_size(call, len(gallery.find(asked.subjects)), asked.to)
        count = call.details["rows"] = gallery.rename(asked.subjects, asked.to)
        call.concerns([*listed(asked.subjects, "subjects"), asked.to])
        return count

    return {"renamed": await _write(call, write)}


@operation(
    f"POST {GALLERY}/remove",
    "write",
    schema.Remove,
    answers.Removed,
    example={"subjects": "ana"},
    writes=True,
)
async def remove(call: Call, asked: schema.Remove) -> dict[str, Any]:
    """Erase rows

    It erases the rows with these ids and those of these subjects, if they pass `where`; or with `where`
    alone, all that pass. If a subject is unknown, nothing is erased and the status is 404.
    """
    gallery = call.served.gallery
    _count(call, asked.ids)
    _count(call, asked.subjects)

    def write() -> int:
        named = [] if asked.subjects is None else listed(asked.subjects, "subjects")
        for subject in named:
            if not len(gallery.find([subject], limit=1)):
                raise UnknownIdError(f"the gallery has no subject {subject!r}, so nothing was erased")
        call.concerns(_owners(call, asked, named))  # first, as a damaged gallery erases and then raises
        count = call.details["rows"] = gallery.remove(asked.ids, asked.subjects, asked.where)
        return count

    return {"removed": await _write(call, write)}


def _owners(call: Call, asked: schema.Remove, named: Any) -> list[Any]:
    """The subjects of the rows that a removal is about to erase."""
    gallery = call.served.gallery
    ids = [] if asked.ids is None else listed(asked.ids, "ids")
    if not asked.where:
        return [*named, *gallery.subjects_of(ids)]
    passing = gallery.find(where=asked.where).tolist()
    if asked.ids is not None or asked.subjects is not None:
        chosen = {*gallery.find(named).tolist(), *(each for each in ids if isinstance(each, int | str))}
        passing = [each for each in passing if each in chosen]
    return gallery.subjects_of(passing)


def _write(call: Call, job: Callable[[], Result]) -> Awaitable[Result]:
    return on(call.served.writer, job)


def _count(call: Call, given: Any) -> int:
    count = len(listed(given, "ids"))
    call.limits.check("batch", count, f"a batch of {count}")
    return count


def _check_labels(call: Call, rows: int, asked: schema.Add | schema.Update) -> None:
    _check_size(call, rows, [each for each in (asked.subjects, asked.tags) if is_single(each)])


def _check_size(call: Call, rows: int, shared: Any) -> None:
    """A label that is given once is stored with every row, so it counts once for each."""
    if rows * len(schema.text_of(shared)) > call.limits.body_mib * MIB:
        raise Refusal(413, f"the labels of {rows} rows are over the server's limit (--max-body-mib)")


def _page_length(call: Call, asked: schema.Page, usual: int) -> int:
    call.limits.check("hits", asked.limit or 0, f"a page of {asked.limit}")
    return usual if asked.limit is None else asked.limit


def _next(names: list[Any], length: int) -> Any:
    """`names` has one too many if there is another page."""
    return names[length - 1] if len(names) > length > 0 else None


def _shortened(page: Callable[[int], Result], length: int) -> Result:
    """A page of that length, or a shorter one if its labels are too large."""
    while length > 1:
        with suppress(allowance.OverAllowance):
            return page(length)
        length //= 2
    return page(length)


async def _read_labels(call: Call, job: Callable[..., Result], *args: Any) -> Result:
    def bounded() -> Result:
        call.check_wanted()
        before = allowance.label_bytes.set(call.limits.label_bytes)
        try:
            return job(*args)
        except allowance.OverAllowance:
            raise call.limits.too_many_labels("these rows") from None
        finally:
            allowance.label_bytes.reset(before)

    return await call.read(bounded)


def _decimals(features: Features) -> dict[str, Any]:
    """A row at a time, so that other threads have their turns."""
    values = [orjson.Fragment(orjson.dumps(row.tolist()).decode()) for row in features.values]
    scale, offset = (each if each is None else each.tolist() for each in (features.scale, features.offset))
    named = {"dtype": features.dtype.name, "model": features.model}
    return {"values": values, "scale": scale, "offset": offset} | named


def _as_printed(features: Features, dtype: np.dtype | None) -> Features:
    """float64 features as a gallery's float32, if each value is just how a float32 is printed."""
    if features.dtype != np.float64 or dtype != np.float32:
        return features
    with np.errstate(all="ignore"):
        narrow = features.values.astype(np.float32)
    for given, row in zip(np.atleast_2d(features.values), np.atleast_2d(narrow), strict=True):
        printed = np.array(orjson.loads(orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)), np.float64)
        if not ((given == printed) | (given == row)).all():
            return features
    return Features(narrow, features.scale, features.offset, features.model)


def _photo_labels(call: Call, asked: schema.Add) -> tuple[Any, list[dict[str, Any]]]:
    """The ids and tags of a photo's faces, as `facesieve add` would give them."""
    from facesieve.photos.enrol import face_tags

    assert call.photo is not None
    assert call.faces is not None
    if not isinstance(asked.tags, dict | None):
        raise InputError("a photo takes one object of tags")
    digest = hashlib.sha256(call.photo).hexdigest()
    tags = face_tags((asked.tags or {}) | {"sha256": digest}, call.faces)

    ids = asked.ids
    if ids is None and call.served.gallery.info().id_type != "int":
        ids = digest
    if isinstance(ids, str) and len(tags) > 1:
        ids = [f"{ids}#{place}" for place in range(1, len(tags) + 1)]
    return ids, tags
