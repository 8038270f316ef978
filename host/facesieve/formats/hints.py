"""What the user says of a file that the file does not say itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from facesieve.errors import InputError

# A command that reads two files has each of these options twice. The others describe both files.
PER_FILE = (
    "labels",
    "tag_columns",
    *(f"{x}_column" for x in ("id", "subject", "feature", "scale", "offset")),
)


@dataclass(frozen=True)
class Hints:
    labels: Any = None  # a side file, with a row of labels for each feature
    id_column: str | None = None
    subject_column: str | None = None
    feature_column: str | None = None
    tag_columns: Sequence[str] = ()
    raw: tuple[int, Any, int] | None = None  # (dim, dtype, scalars) of the standard's raw records
    encoding: str | None = None  # of text, if it is not UTF-8
    scale_column: str | None = None
    offset_column: str | None = None
    value_type: Any = None  # of features that are bytes, hexadecimal or base64
    dim: int | None = None  # confirms a dimension that is in doubt
    option_prefix: str = ""  # what a command puts before this file's options, for the advice in errors

    def __post_init__(self) -> None:
        if not isinstance(self.tag_columns, list | tuple):
            raise InputError(f"tag_columns must be a list of names, not {self.tag_columns!r}")
        for name in self.columns().values():
            if not isinstance(name, str):
                raise InputError(f"a column is named by a string, not {name!r}")
        if self.raw is not None and not (isinstance(self.raw, list | tuple) and len(self.raw) == 3):
            raise InputError(f"raw must be (dim, dtype, scalars), not {self.raw!r}")

    def columns(self) -> dict[str, str]:
        """The column that the user named for each role. The role of the tag NAME is "tag NAME"."""
        named = {
            key.removesuffix("_column"): name for key, name in vars(self).items() if key.endswith("_column")
        }
        tags = {f"tag {name}": name for name in self.tag_columns}
        return {role: name for role, name in named.items() if name is not None} | tags

    def error(self, cause: str, advice: str) -> InputError:
        """Each {hint} in `advice` is spelt as a keyword for Python, and as an option for a shell."""
        keywords = {name: f"`{name}`" for name in vars(self)}
        options = {}
        for name in vars(self):
            prefix = self.option_prefix if name in PER_FILE else ""
            options[name] = f"--{prefix}{name}".replace("_columns", "_column").replace("_", "-")
        return InputError(cause, python=advice.format(**keywords), shell=advice.format(**options))
