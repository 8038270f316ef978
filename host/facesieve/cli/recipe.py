"""`facesieve recipe`: train a published method, export it as a model folder, and print how well it does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from click import Choice, Group, IntRange, argument, option

from facesieve.cli import options
from facesieve.cli.output import emit, note, progress
from facesieve.errors import needs_extra

recipe = Group(no_args_is_help=False, help="Train a published method, and export it as a model for photos.")

_out = option(
    "--out",
    "-o",
    type=options.PATH,
    required=True,
    help="The folder to write. A stopped run resumes from it.",
)
_seed = option(
    "--seed", type=IntRange(0, 2**32 - 1), default=0, help="The same seed and data give the same model."
)
_stages = option("--stages", type=IntRange(3, 4), default=3, help="How many of ResNet-18's stages to keep.")
_weights = option("--weights", type=options.PATH, help="ResNet-18 as safetensors, in place of the hub's.")
_aligner = option(
    "--detector", default="yunet", help="What aligns the faces: yunet, a folder, or none if they are cut out."
)


@recipe.command()
@argument("data", type=options.PATH, help="Photos, in a folder per person.")
@_out
@option("--steps", type=IntRange(1), default=1000, help="Of training.")
@option("--batch", type=IntRange(2), default=64, help="Faces in a step.")
@_stages
@_weights
@_aligner
@option("--unseen", type=IntRange(2), default=3, help="One person in this many is held out, to score on.")
@option("--baselines/--no-baselines", default=True, help="Score plain softmax and the untrained start too.")
@_seed
@options.output_format
def arcface(
    data: Path,
    out: Path,
    steps: int,
    batch: int,
    stages: int,
    weights: Path | None,
    detector: str,
    unseen: int,
    baselines: bool,
    seed: int,
    form: str,
) -> None:
    """A face embedder: ResNet-18 with the additive angular margin, in float32 and int8."""
    with needs_extra("recipes"):
        from facesieve.recipes.arcface.recipe import arcface
        from facesieve.recipes.arcface.train import Settings

    settings = Settings(steps, batch, stages, unseen, seed)
    _report(arcface(data, out, settings, weights, detector, baselines, _progress), form)
    note(f"use it with --model {out / 'float32'} or {out / 'int8'}")


@recipe.command()
@argument("data", type=options.PATH, help="Cropped faces, in a folder per person, as ORL has them.")
@_out
@option("--folds", type=IntRange(2), default=10, help="Of the outer cross-validation.")
@option("--known", type=IntRange(2), help="Train on only this many photos a person.")
@option("--population", type=IntRange(4), default=20, help="Candidates in each search.")
@option("--generations", type=IntRange(1), default=15, help="Of each search.")
@option("--baselines/--no-baselines", default=True, help="Score a tree, an SVM and an MLP too.")
@_seed
@options.output_format
def lbp(
    data: Path,
    out: Path,
    folds: int,
    known: int | None,
    population: int,
    generations: int,
    baselines: bool,
    seed: int,
    form: str,
) -> None:
    """LBP histograms, selected by GA, PSO or ACO, and a vote among the K nearest."""
    with needs_extra("recipes"):
        from facesieve.recipes.lbp.recipe import Settings, lbp

    settings = Settings(folds, population, generations, baselines, seed, known)
    _report(lbp(data, out, settings, _progress), form)
    note(f"use it with --model {out}")


@recipe.command()
@argument("data", type=options.PATH, help="Holds train/ and test/, each with photos/ and sketches/.")
@_out
@option("--pretraining", type=IntRange(0), default=300, help="Steps of the first stage.")
@option("--episodes", type=IntRange(0), default=200, help="Steps of the second stage.")
@option("--batch", type=IntRange(2), default=32, help="Pairs in a step.")
@option("--memory", type=IntRange(0, 65536), default=512, help="Features remembered; 0 for no memory.")
@_stages
@_weights
@_aligner
@option("--distractors", type=options.PATH, multiple=True, help="More photos to search among. Repeatable.")
@option("--validate", is_flag=True, help="Score held-out training pairs, not test/.")
@_seed
@options.output_format
def sketch(
    data: Path,
    out: Path,
    pretraining: int,
    episodes: int,
    batch: int,
    memory: int,
    stages: int,
    weights: Path | None,
    detector: str,
    distractors: Sequence[Path],
    validate: bool,
    seed: int,
    form: str,
) -> None:
    """Sketch-to-photo search: ResNet-18, triplets and a cross-batch memory."""
    with needs_extra("recipes"):
        from facesieve.recipes.sketch.recipe import sketch
        from facesieve.recipes.sketch.train import Settings

    settings = Settings(pretraining, episodes, batch, memory, stages, seed)
    _report(sketch(data, out, settings, validate, weights, detector, distractors, _progress), form)
    note(f"use it with --model {out}")


@recipe.command()
@argument(
    "data",
    type=options.PATH,
    nargs=-1,
    required=True,
    help="WIDER FACE, or folders of portraits to compose scenes of.",
)
@_out
@option("--size", type=Choice(["small", "medium", "paper"]), default="small", help="Of the network.")
@option("--steps", type=IntRange(1), default=8000, help="Of training.")
@option("--batch", type=IntRange(2), default=64, help="Crops in a step.")
@option("--side", type=IntRange(64, 1280), default=160, help="Of a training crop, in pixels.")
@option("--curriculum/--no-curriculum", default=True, help="Begin with the large faces.")
@option("--scenes", type=IntRange(10), default=12000, help="How many to compose from portraits.")
@option("--teacher", default="yunet", help="What boxes portraits and places points: yunet or a folder.")
@option("--test", type=options.PATH, multiple=True, help="Boxed photos to score on. Repeatable.")
@option("--baseline", multiple=True, help="A detector to score too. Repeatable.")
@_seed
@options.output_format
def rep_yolo(
    data: Sequence[Path],
    out: Path,
    size: str,
    steps: int,
    batch: int,
    side: int,
    curriculum: bool,
    scenes: int,
    teacher: str,
    test: Sequence[Path],
    baseline: Sequence[str],
    seed: int,
    form: str,
) -> None:
    """The REP-YOLO face detector, folded and exported in float32 and int8."""
    with needs_extra("recipes"):
        from facesieve.recipes.yolo.recipe import rep_yolo
        from facesieve.recipes.yolo.train import Settings

    settings = Settings(size, steps, batch, side, curriculum, scenes, seed)
    _report(rep_yolo(data, out, settings, teacher, test, baseline, _progress), form)
    note(f"use it with --detector {out / 'float32'} or {out / 'int8'}")


def _progress(what: str) -> Any:
    note(what)  # a log has no bar, and these runs are long
    return progress(what)


def _report(table: list[dict[str, Any]], form: str) -> None:
    if table:
        emit(list(table[0]), (list(row.values()) for row in table), form)
