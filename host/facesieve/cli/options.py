"""Options that several commands share."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from facesieve.cli import remote
from facesieve.errors import InputError, ServiceError, needs_extra

Format = Annotated[Literal["table", "csv", "json", "jsonl"], Option("--format", help="How results print.")]
Engine = Annotated[Literal["auto", "cpu", "card"], Option(help="What scans the gallery.")]
Xclbin = Annotated[Path | None, Option(help="The card's bitstream, in place of $FACESIEVE_XCLBIN.")]
Force = Annotated[bool, Option("--force", help="Replace files that exist.")]

Folder = Annotated[Path, Argument(metavar="GALLERY", help="A gallery's folder.", parser=remote.path)]
FolderOrUrl = Annotated[  # it arrives as a Path or a remote.Url
    Any, Argument(metavar="GALLERY", help="A gallery's folder, or its URL.", parser=remote.path_or_url)
]
_ROWS = "A gallery's folder, a file of features, or a folder of photos"
Local = Annotated[Path, Argument(metavar="GALLERY", help=f"{_ROWS}.", parser=remote.path)]
Searched = Annotated[  # it arrives as a Path or a remote.Url
    str, Argument(metavar="GALLERY", help=f"{_ROWS}; or a served gallery's URL.", parser=remote.path_or_url)
]

Metric = Annotated[
    Literal["cosine", "euclidean", "normalized_euclidean"] | None,
    Option(help="By default the gallery's, or else cosine."),
]
S = Annotated[float | None, Option("--s", help="A factor that calibrates the distance.")]
C = Annotated[float | None, Option("--c", help="An offset that calibrates the distance.")]
MaxDistance = Annotated[float | None, Option(help="The threshold; `facesieve evaluate` finds one.")]
MinSimilarity = Annotated[float | None, Option(help="The threshold as 1 − distance, for cosine.")]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="CONDITION", help="Only rows whose tags pass, such as site=east or 'age>=18'. Repeatable."
    ),
]

_HINTS = {
    "labels": Annotated[Path | None, Option(help="A side file with each feature's id and subject.")],
    "id_column": Annotated[str | None, Option(help="The column of ids, if not `id`.")],
    "subject_column": Annotated[str | None, Option(help="The column of subjects, if not `subject`.")],
    "feature_column": Annotated[str | None, Option(help="The column of features, or their columns' prefix.")],
    "tag_columns": Annotated[list[str] | None, Option("--tag-column", help="A column of tags. Repeatable.")],
    "scale_column": Annotated[str | None, Option(help="A column of scales to apply to the values.")],
    "offset_column": Annotated[str | None, Option(help="A column of offsets to apply to the values.")],
    "value_type": Annotated[str | None, Option(help="The type of values in bytes, hexadecimal or base64.")],
    "dim": Annotated[int | None, Option(help="The dimension, where a file leaves it in doubt.")],
    "raw": Annotated[str | None, Option(metavar="DIM,TYPE,SCALARS", help="Raw records, such as 512,int8,1.")],
    "encoding": Annotated[str | None, Option(help="The encoding of text, if not UTF-8.")],
}
_GALLERY_HINTS = {
    "gallery_labels": Annotated[Path | None, Option(help="--labels for GALLERY, if that is a file.")],
    "gallery_id_column": Annotated[str | None, Option(help="--id-column for GALLERY.")],
    "gallery_subject_column": Annotated[str | None, Option(help="--subject-column for GALLERY.")],
    "gallery_feature_column": Annotated[str | None, Option(help="--feature-column for GALLERY.")],
    "gallery_tag_columns": Annotated[
        list[str] | None, Option("--gallery-tag-column", help="--tag-column for GALLERY.")
    ],
    "gallery_scale_column": Annotated[str | None, Option(help="--scale-column for GALLERY.")],
    "gallery_offset_column": Annotated[str | None, Option(help="--offset-column for GALLERY.")],
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the options that describe a file, gathered into its keyword argument `hints`."""

    @wraps(command)
    def gathering(**arguments: Any) -> None:
        from facesieve.formats import Hints

        given = {name: value for name in _HINTS if (value := arguments.pop(name)) is not None}
        if "raw" in given:
            try:
                dim, dtype, scalars = given["raw"].split(",")
                given["raw"] = int(dim), dtype.strip(), int(scalars)
            except ValueError:
                raise BadParameter(
                    "it takes DIM,TYPE,SCALARS, such as 512,int8,1", param_hint="--raw"
                ) from None
        command(**arguments, hints=Hints(**given))

    return with_options(gathering, "hints", _HINTS)


def reads_gallery_file(command: Callable[..., None]) -> Callable[..., None]:
    """Beneath `reads_files`, give `command` the options of a second file, gathered into `gallery_hints`."""

    @wraps(command)
    def gathering(**arguments: Any) -> None:
        own = {name.removeprefix("gallery_"): arguments.pop(name) for name in _GALLERY_HINTS}
        own["tag_columns"] = own["tag_columns"] or ()
        command(**arguments, gallery_hints=replace(arguments["hints"], **own, option_prefix="gallery-"))

    return with_options(gathering, "gallery_hints", _GALLERY_HINTS)


def with_options(gathering: Callable[..., None], gathered: str, kinds: dict[str, Any]) -> Callable[..., None]:
    """Show Typer the options `kinds` in place of the argument `gathered` of the command that is wrapped."""
    signature = inspect.signature(gathering, eval_str=True)  # Typer 0.29 leaves a made one's strings alone
    own = [each for each in signature.parameters.values() if each.name != gathered]
    keyword = inspect.Parameter.KEYWORD_ONLY
    more = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in kinds.items()]
    gathering.__signature__ = inspect.Signature(own + more)  # type: ignore[attr-defined]
    gathering.__annotations__ = {each.name: each.annotation for each in own + more}
    return gathering


def need_threshold(max_distance: float | None, min_similarity: float | None) -> None:
    if (max_distance is None) == (min_similarity is None):
        raise BadParameter("give one of --max-distance and --min-similarity; `facesieve evaluate` finds it")


def sheet_kind(path: Path) -> str:
    """Pillow's name for the format of a contact sheet, if one can be drawn."""
    if (kind := {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: a sheet's name must end in .png or .jpg")
    with needs_extra("photos", InputError):
        import_module("facesieve.photos.drawing")
    return kind


def where_in(gallery: Any, texts: list[str] | None) -> dict[str, Any] | None:
    """The filter that `--where` options make. A key that no row has is more likely a slip than a question."""
    from facesieve.gallery.where import need_keys, parse_where

    where = parse_where(texts or ())
    with suppress(ServiceError):  # a token may be allowed to match faces, but not to list rows
        need_keys(where, lambda each: len(gallery.find(where=each, limit=1)))
    return where or None


def pairs(texts: list[str] | None) -> dict[str, list[str]]:
    """The values of each key in repeated KEY=VALUE options."""
    found: dict[str, list[str]] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise BadParameter(f"a tag is written KEY=VALUE, not {text!r}")
        found.setdefault(key, []).append(value)
    return found
