"""From a model's name, folder or file to a detector and an embedder."""

import os
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from facesieve.errors import FacesieveError, InputError
from facesieve.photos.description import Description, DetectorSection, EmbedderSection, Part, Section, sha256
from facesieve.photos.detectors import Mtcnn, WholePicture, YuNet
from facesieve.photos.faces import Detector, Embedder
from facesieve.photos.network import first_steps, providers_named

Name = str | os.PathLike[str]


class Published(NamedTuple):
    repository: str  # on huggingface.co
    sha256: str
    section: Section


HUB = {
    "yunet": Published(
        "opencv/face_detection_yunet",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        DetectorSection(kind="yunet", files=["face_detection_yunet_2023mar.onnx"]),
    ),
    "sface": Published(
        "opencv/face_recognition_sface",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        EmbedderSection(  # as OpenCV's FaceRecognizerSF feeds it
            kind="onnx",
            name="sface",
            files=["face_recognition_sface_2021dec.onnx"],
            channels="rgb",
            mean=0,
            std=1,
        ),
    ),
}


class OnnxEmbedder:
    """Any network from float32 (n, channels, height, width) to (n, d)."""

    def __init__(self, part: Part) -> None:
        section, where = part.section, part.folder / "model.json"
        if None in (section.channels, section.mean, section.std):
            raise InputError(f"{where}: an onnx embedder needs channels, mean and std")
        self.model, self.crop, self._network = part.model, part.crop, part.network()
        self._channels = section.channels
        self._mean, self._std = (
            np.array(each, np.float32).reshape(-1, 1, 1) for each in (section.mean, section.std)
        )
        given, taken = [1 if section.channels == "grey" else 3, *section.size[::-1]], self._network.shape[1:]
        if len(taken) != 3 or any(
            length not in (None, each) for length, each in zip(taken, given, strict=True)
        ):
            raise InputError(f"{where}: it describes input of shape {given}, but the network takes {taken}")

    def embed(self, crops: np.ndarray) -> np.ndarray:
        if self._channels.startswith("grey"):
            grey = np.stack([cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in crops])
            planes = grey[:, None].repeat(3 if self._channels == "grey3" else 1, 1)
        else:
            planes = crops.transpose(0, 3, 1, 2)[:, :: -1 if self._channels == "bgr" else 1]
        values = (planes.astype(np.float32, order="C") - self._mean) / self._std
        batches = values[:, None] if self._network.shape[0] == 1 else [values]
        return np.concatenate([self._network(batch)[0] for batch in batches]).reshape(len(crops), -1)


_KINDS: dict[str, dict[str, Any]] = {
    "detector": {"yunet": YuNet, "mtcnn": Mtcnn, "none": WholePicture},
    "embedder": {"onnx": OnnxEmbedder},
}


def chosen(model: Name | None) -> Name:
    return model or os.environ.get("FACESIEVE_MODEL") or "sface"


def load(model: Name | None, detector: Name | None, providers: Sequence[str]) -> tuple[Detector, Embedder]:
    model, providers = chosen(model), providers_named(providers)
    if _is_network(model):
        embedder = Part(Path(model).parent, _lone_embedder(Path(model)), providers)
        return load_detector(detector or "yunet", providers), _build("embedder", embedder)
    own = Description(format=1) if model == "sface" else _read(model, "sface")
    found = load_detector(detector or (model if own.detector else "yunet"), providers)
    part = Part(Path(model), own.embedder, providers) if own.embedder else _hub("sface", providers)
    return found, _build("embedder", part)


def load_detector(name: Name, providers: Sequence[str] = (), threshold: float | None = None) -> Detector:
    """`name` is a model folder, YuNet's file, "yunet" or "none". `threshold` replaces the one described."""
    providers = providers_named(providers)
    if name == "none":
        return WholePicture()
    if name == "yunet":
        part = _hub("yunet", providers)
    elif _is_network(name):
        if sha256(Path(name)) != HUB["yunet"].sha256:
            raise InputError(f"{name} is not the published YuNet: any other detector needs a model.json")
        part = Part(Path(name).parent, DetectorSection(kind="yunet", files=[Path(name).name]), providers)
    else:
        part = Part(Path(name), _read(name, "yunet, none").detector, providers)
    if part.section is None:
        raise InputError(f"{name}: its model.json describes no detector")
    if threshold:
        part.section = part.section.model_copy(update={"threshold": threshold})
    return _build("detector", part)


def _is_network(name: Name) -> bool:
    return Path(name).suffix.lower() == ".onnx" and Path(name).is_file()


def _lone_embedder(path: Path) -> Section:
    """The description of a network that has none, by the conventions of InsightFace's recognition models.

    They take ArcFace's crop in RGB from −1 to 1, except that those from MXNet scale the pixels themselves.
    """
    if sha256(path) == HUB["sface"].sha256:  # the same name as when it is downloaded
        return HUB["sface"].section.model_copy(update={"files": [path.name]})
    shape, scales_pixels = first_steps(path)
    if shape[1:] != [3, 112, 112]:
        raise InputError(
            f"{path} takes input of shape {shape}, where InsightFace's recognition models take "
            "(n, 3, 112, 112): describe it in a model.json"
        )
    mean, std = (0, 1) if scales_pixels else (127.5, 127.5)
    return EmbedderSection(kind="onnx", name=path.stem, files=[path.name], channels="rgb", mean=mean, std=std)


def _read(folder: Name, built_in: str) -> Description:
    path = Path(folder)
    if not path.is_dir():
        raise InputError(f"{folder}: not {built_in}, a model folder or an .onnx file")
    if not (path / "model.json").exists() and (networks := sorted(each.name for each in path.glob("*.onnx"))):
        raise InputError(f"{folder} has no model.json: write one, or name one file of {', '.join(networks)}")
    return Description.read(path)


def _build(role: str, part: Part) -> Any:
    """Only an installed package can add a kind, so a folder chooses among trusted code and brings none."""
    kind, plugins = part.section.kind, entry_points(group=f"facesieve.{role}s")
    if kind not in _KINDS[role] and kind not in plugins.names:
        known = ", ".join([*_KINDS[role], *sorted(plugins.names)])
        raise InputError(
            f"{part.folder / 'model.json'}: the {role}'s kind must be one of {known}, not {kind!r}"
        )
    for path in part.files:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
    return (_KINDS[role].get(kind) or plugins[kind].load())(part)


def download(repository: str, file: str, otherwise: str) -> str:
    """The path of a published file. The hub is not asked once the file is here.

    `otherwise` tells a user who cannot get the file what else to do.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    by_hand = cache / "facesieve" / repository / file
    if os.path.isfile(by_hand):  # noqa: PTH113 - Path.is_file can raise
        return str(by_hand)
    path = try_to_load_from_cache(repository, file)
    try:
        return path if isinstance(path, str) else hf_hub_download(repository, file)
    except Exception as error:  # which errors come depends on the client's version and its HTTP library
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise FacesieveError(
            f"could not download {repository} ({cause}): get "
            f"https://huggingface.co/{repository}/resolve/main/{file} some other way "
            f"and save it as {by_hand}, or {otherwise}"
        ) from None


def _hub(name: str, providers: Sequence[str]) -> Part:
    repository, checksum, section = HUB[name]
    option = "--detector" if isinstance(section, DetectorSection) else "--model"
    path = download(repository, section.files[0], f"name a model with {option}")
    if sha256(path) != checksum:
        raise FacesieveError(f"{path} is not the published {name}: delete it to download it again")
    return Part(Path(path).parent, section, providers)
