"""Options that several commands share."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

from click import BadParameter, Choice, argument, get_current_context, option

from facesieve.cli import remote
from facesieve.errors import InputError, ServiceError, needs_extra

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

PATH = remote.path


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator. The help lists them in this order."""

    def decorate(command: Command) -> Command:
        for each in reversed(decorators):
            command = each(command)
        return command

    return decorate


output_format = option(
    "--format",
    "form",
    type=Choice(["table", "csv", "json", "jsonl"]),
    default="table",
    help="How results print.",
)
engine = option(
    "--engine", type=Choice(["auto", "cpu", "card"]), default="auto", help="What scans the gallery."
)
xclbin = option("--xclbin", type=PATH, help="The card's bitstream, in place of $FACESIEVE_XCLBIN.")
force = option("--force", is_flag=True, help="Replace files that exist.")
token_dir = option(
    "--token-dir", type=PATH, help="Where tokens are kept, if not facesieve's own settings folder."
)
audit_log = option("--audit-log", type=PATH, help="The audit log, if not audit.jsonl beside the tokens.")

_ROWS = "A gallery's folder, a file of features, or a folder of photos"
folder = argument("gallery", type=PATH, help="A gallery's folder.")
folder_or_url = argument("gallery", type=remote.path_or_url, help="A gallery's folder, or its URL.")
local = argument("gallery", type=PATH, help=f"{_ROWS}.")
searched = argument("gallery", type=remote.path_or_url, help=f"{_ROWS}; or a served gallery's URL.")

metric = option(
    "--metric",
    type=Choice(["cosine", "euclidean", "normalized_euclidean"]),
    help="By default the gallery's, or else cosine.",
)
calibration = together(
    option("--s", type=float, help="A factor that calibrates the distance."),
    option("--c", type=float, help="An offset that calibrates the distance."),
)
threshold = together(
    option("--max-distance", type=float, help="The threshold; `facesieve evaluate` finds one."),
    option("--min-similarity", type=float, help="The threshold as 1 − distance, for cosine."),
)
where = option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="Only rows whose tags pass, such as site=east or 'age>=18'. Repeatable.",
)


def _raw_layout(text: str) -> tuple[int, str, int]:
    try:
        dim, dtype, scalars = text.split(",")
        return int(dim), dtype.strip(), int(scalars)
    except ValueError:
        raise BadParameter("it takes DIM,TYPE,SCALARS, such as 512,int8,1") from None


# By the field of `Hints` that each sets.
_HINTS = {
    "labels": option("--labels", type=PATH, help="A side file with each feature's id and subject."),
    "id_column": option("--id-column", help="The column of ids, if not `id`."),
    "subject_column": option("--subject-column", help="The column of subjects, if not `subject`."),
    "feature_column": option("--feature-column", help="The column of features, or their columns' prefix."),
    "tag_columns": option("--tag-column", "tag_columns", multiple=True, help="A column of tags. Repeatable."),
    "scale_column": option("--scale-column", help="A column of scales to apply to the values."),
    "offset_column": option("--offset-column", help="A column of offsets to apply to the values."),
    "value_type": option("--value-type", help="The type of values in bytes, hexadecimal or base64."),
    "dim": option("--dim", type=int, help="The dimension, where a file leaves it in doubt."),
    "raw": option(
        "--raw", type=_raw_layout, metavar="DIM,TYPE,SCALARS", help="Raw records, such as 512,int8,1."
    ),
    "encoding": option("--encoding", help="The encoding of text, if not UTF-8."),
}
_GALLERY_HINTS = {
    "gallery_labels": option("--gallery-labels", type=PATH, help="--labels for GALLERY, if that is a file."),
    "gallery_id_column": option("--gallery-id-column", help="--id-column for GALLERY."),
    "gallery_subject_column": option("--gallery-subject-column", help="--subject-column for GALLERY."),
    "gallery_feature_column": option("--gallery-feature-column", help="--feature-column for GALLERY."),
    "gallery_tag_columns": option(
        "--gallery-tag-column", "gallery_tag_columns", multiple=True, help="--tag-column for GALLERY."
    ),
    "gallery_scale_column": option("--gallery-scale-column", help="--scale-column for GALLERY."),
    "gallery_offset_column": option("--gallery-offset-column", help="--offset-column for GALLERY."),
}


def gathered(name: str, own: Mapping[str, Decorator], build: Callable[..., Any]) -> Decorator:
    """Give a command the options `own` as its one argument `name`, which `build` makes of their values."""

    def decorate(command: Command) -> Command:
        @together(*own.values())
        @wraps(command)
        def gathering(**arguments: Any) -> None:
            values = {key: arguments.pop(key) for key in own}
            command(**arguments, **{name: build(**values)})

        return gathering

    return decorate


def _hints(**values: Any) -> Any:
    from facesieve.formats import Hints

    return Hints(**values)


def _gallery_hints(**values: Any) -> Any:
    """An option that has no twin for GALLERY, such as --encoding, describes both files."""
    given = get_current_context().params
    shared = {name: given[name] for name in _HINTS}
    own = {name.removeprefix("gallery_"): value for name, value in values.items()}
    return _hints(**shared | own, option_prefix="gallery-")


reads_files = gathered("hints", _HINTS, _hints)
reads_gallery_file = gathered("gallery_hints", _GALLERY_HINTS, _gallery_hints)  # beside `reads_files`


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


def where_in(gallery: Any, texts: Sequence[str]) -> dict[str, Any] | None:
    """The filter that `--where` options make. A key that no row has is more likely a slip than a question."""
    from facesieve.gallery.where import need_keys, parse_where

    where = parse_where(texts)
    with suppress(ServiceError):  # a token may be allowed to match faces, but not to list rows
        need_keys(where, lambda each: len(gallery.find(where=each, limit=1)))
    return where or None


def pairs(texts: Sequence[str]) -> dict[str, list[str]]:
    """The values of each key in repeated KEY=VALUE options."""
    found: dict[str, list[str]] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise BadParameter(f"a tag is written KEY=VALUE, not {text!r}")
        found.setdefault(key, []).append(value)
    return found
