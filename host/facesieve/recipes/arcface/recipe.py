"""Train on a folder per person, export, and score on people who were held out."""

import copy
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from facesieve.errors import InputError
from facesieve.evaluate import Evaluation
from facesieve.photos import Pipeline
from facesieve.photos.models import load_detector
from facesieve.recipes.arcface.train import Network, Settings, train
from facesieve.recipes.augment import MEAN, STD, standardised
from facesieve.recipes.export import export, quantise
from facesieve.recipes.pictures import aligned, embedded, people_in
from facesieve.recipes.resnet import pretrained
from facesieve.recipes.run import Progress, Run, Table, describe, fingerprint, silent
from facesieve.recipes.training import DEVICE, on_device

FAR = 0.01
CALIBRATION = 64  # faces that set int8's ranges
FILE = "arcface.onnx"
EMBEDDER = {"kind": "onnx", "name": "arcface", "files": [FILE], "channels": "rgb", "mean": MEAN, "std": STD}


class People(NamedTuple):
    crops: np.ndarray
    numbers: np.ndarray  # each crop's person, from 0


def arcface(
    data: Path,
    out: Path,
    settings: Settings,
    weights: Path | None = None,
    detector: str = "yunet",
    baselines: bool = True,
    progress: Progress = silent,
) -> Table:
    """Write out/float32 and out/int8. With `baselines`, plain softmax and the start are scored too."""
    paths, names = people_in(data)
    torch.manual_seed(settings.seed)
    start = Network(pretrained(settings.stages, weights))
    with progress("aligning the faces"):
        crops = aligned(paths, load_detector(detector))
    whose = [name for path, name in zip(paths, names, strict=True) if path in crops]
    known, unseen = split(list(crops.values()), whose, settings.unseen)
    sources = fingerprint([*paths, *([weights] if weights else [])])
    run = Run(out, asdict(settings) | {"data": sources, "detector": detector}, progress)

    def trained(loss: str) -> nn.Module:
        network = copy.deepcopy(start)
        train(run, loss, network, known.crops, known.numbers, settings)
        return network

    if not (out / "int8" / "model.json").exists():
        _export(trained("arcface"), known.crops, out, cut_out=detector == "none")
    methods = {
        f"arcface, {kind}": Pipeline.load(out / kind, "none").embedder.embed for kind in ("float32", "int8")
    }
    if baselines:
        methods["softmax"] = partial(_embed, trained("softmax").eval())
        methods["untrained"] = partial(_embed, start.to(DEVICE).eval())
    with progress("scoring"):
        return [{"model": name} | _score(embed, unseen) for name, embed in methods.items()]


def split(crops: list[np.ndarray], names: list[str], every: int) -> tuple[People, People]:
    """The people to train on, and the rest: one in `every` by order of name, whatever the seed."""
    everyone, numbers = np.unique(names, return_inverse=True)
    if len(everyone) < 2 * every:
        raise InputError(f"holding out one person in {every} needs faces of {2 * every}, not {len(everyone)}")
    held = numbers % every == every - 1
    if np.bincount(numbers[held]).max() < 2:
        raise InputError("scoring needs two photos of someone who is held out, and each has one")
    stacked = np.stack(crops)
    known, unseen = (
        People(stacked[side], np.unique(numbers[side], return_inverse=True)[1]) for side in (~held, held)
    )
    return known, unseen


def _export(network: nn.Module, crops: np.ndarray, out: Path, cut_out: bool) -> None:
    spread = np.linspace(0, len(crops) - 1, min(CALIBRATION, len(crops)), dtype=int)
    samples = standardised(torch.from_numpy(crops[spread]))
    export(network, samples[:2], {0: torch.export.Dim("count")}, out / "float32" / FILE)
    quantise(out / "float32" / FILE, out / "int8" / FILE, samples.numpy(), per_channel=True)
    for kind in ("float32", "int8"):
        describe(out / kind, embedder=EMBEDDER, detector={"kind": "none"} if cut_out else None)


def _embed(network: nn.Module, crops: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return network(standardised(on_device(crops))).cpu().numpy()


def _score(embed: Callable[[np.ndarray], np.ndarray], people: People) -> dict[str, object]:
    result = Evaluation(embedded(embed, people.crops), people.numbers.tolist(), engine="cpu")
    accepted = result.tar(FAR)
    return {
        "people": result.subjects,
        "rank_1": float(result.cmc[0]),
        "tar": accepted.rate if accepted else None,
        "max_distance": accepted.max_distance if accepted else None,
    }
