"""model.json: what a model folder says of its detector and its embedder. It is data, and names no code."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from facesieve.errors import InputError
from facesieve.photos.faces import Crop
from facesieve.photos.network import Network

Side = Annotated[int, Field(ge=8, le=1024)]
Spread = Annotated[float, Field(gt=0)]
FileName = Annotated[str, Field(pattern=r"^[^/\\:]+$", max_length=255)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Section(_Strict):
    kind: str
    files: list[FileName] = []
    options: dict[str, Any] = {}


class DetectorSection(Section):
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None


class EmbedderSection(Section):
    name: str
    size: tuple[Side, Side] = (112, 112)
    align: Literal["points", "box", "picture"] = "points"
    template: Annotated[tuple[tuple[float, float], ...], Field(min_length=5, max_length=5)] | None = None
    # These have no defaults, because a wrong guess would give poor matches and no error.
    channels: Literal["rgb", "bgr", "grey", "grey3"] | None = None
    mean: float | tuple[float, float, float] | None = None
    std: Spread | tuple[Spread, Spread, Spread] | None = None

    @model_validator(mode="after")
    def _template_fills_the_crop(self) -> "EmbedderSection":
        """One in fractions would shrink each face to a dot, and then everyone would match."""
        if self.template and 16 * math.dist(*self.template[:2]) < self.size[0]:
            raise ValueError("the template's eyes are too close together: give it in the crop's pixels")
        return self


class Description(_Strict):
    format: Literal[1]
    detector: DetectorSection | None = None
    embedder: EmbedderSection | None = None

    @classmethod
    def read(cls, folder: Path) -> "Description":
        path = folder / "model.json"
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path}: {'.'.join(map(str, first['loc'][:2]))}: {first['msg']}") from None
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None


@dataclass
class Part:
    """One section of a description, as the class of a detector or an embedder is given it."""

    folder: Path
    section: Any
    providers: Sequence[str]

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in self.section.files]

    @property
    def options(self) -> dict[str, Any]:
        return self.section.options

    @property
    def threshold(self) -> float | None:
        return self.section.threshold

    @property
    def crop(self) -> Crop:
        return Crop(self.section.size, self.section.align, self.section.template)

    @cached_property
    def model(self) -> str:
        """name@hash. Galleries store it, so it must never change: a new setting needs a default."""
        settings = self.section.model_dump(exclude={"name", "files"}, exclude_defaults=True)
        hashed = json.dumps([settings, [sha256(path) for path in self.files]], sort_keys=True)
        return f"{self.section.name}@{hashlib.sha256(hashed.encode()).hexdigest()[:12]}"

    def network(self, index: int = 0, any_size: bool = False) -> Network:
        if index >= len(self.files):
            raise InputError(f"{self.folder / 'model.json'}: {self.section.kind} needs more files")
        return Network(self.files[index], self.providers, any_size)


def sha256(path: str | Path) -> str:
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()
