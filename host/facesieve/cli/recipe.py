"""`facesieve recipe`: train a published method, export it as a model folder, and print how well it does."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from facesieve.cli.options import Format
from facesieve.cli.output import emit, note, progress
from facesieve.errors import needs_extra

recipe = Typer(help="Train a published method, and export it as a model for photos.", rich_markup_mode=None)

Out = Annotated[Path, Option("--out", "-o", help="The folder to write. A stopped run resumes from it.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed and data give the same model.")]
Stages = Annotated[int, Option(min=3, max=4, help="How many of ResNet-18's stages to keep.")]
Weights = Annotated[Path | None, Option(help="ResNet-18 as safetensors, in place of the hub's.")]
Aligner = Annotated[str, Option(help="What aligns the faces: yunet, a folder, or none if they are cut out.")]


@recipe.command()
def arcface(
    data: Annotated[Path, Argument(help="Photos, in a folder per person.")],
    out: Out,
    steps: Annotated[int, Option(min=1, help="Of training.")] = 1000,
    batch: Annotated[int, Option(min=2, help="Faces in a step.")] = 64,
    stages: Stages = 3,
    weights: Weights = None,
    detector: Aligner = "yunet",
    unseen: Annotated[int, Option(min=2, help="One person in this many is held out, to score on.")] = 3,
    baselines: Annotated[bool, Option(help="Score plain softmax and the untrained start too.")] = True,
    seed: Seed = 0,
    form: Format = "table",
) -> None:
    """A face embedder: ResNet-18 with the additive angular margin, in float32 and int8."""
    with needs_extra("recipes"):
        from facesieve.recipes.arcface.recipe import arcface
        from facesieve.recipes.arcface.train import Settings

    settings = Settings(steps, batch, stages, unseen, seed)
    _report(arcface(data, out, settings, weights, detector, baselines, _progress), form)
    note(f"use it with --model {out / 'float32'} or {out / 'int8'}")


@recipe.command()
def lbp(
    data: Annotated[Path, Argument(help="Cropped faces, in a folder per person, as ORL has them.")],
    out: Out,
    folds: Annotated[int, Option(min=2, help="Of the outer cross-validation.")] = 10,
    known: Annotated[int | None, Option(min=2, help="Train on only this many photos a person.")] = None,
    population: Annotated[int, Option(min=4, help="Candidates in each search.")] = 20,
    generations: Annotated[int, Option(min=1, help="Of each search.")] = 15,
    baselines: Annotated[bool, Option(help="Score a tree, an SVM and an MLP too.")] = True,
    seed: Seed = 0,
    form: Format = "table",
) -> None:
    """LBP histograms, selected by GA, PSO or ACO, and a vote among the K nearest."""
    with needs_extra("recipes"):
        from facesieve.recipes.lbp.recipe import Settings, lbp

    settings = Settings(folds, population, generations, baselines, seed, known)
    _report(lbp(data, out, settings, _progress), form)
    note(f"use it with --model {out}")


@recipe.command()
def sketch(
    data: Annotated[Path, Argument(help="Holds train/ and test/, each with photos/ and sketches/.")],
    out: Out,
    pretraining: Annotated[int, Option(min=0, help="Steps of the first stage.")] = 300,
    episodes: Annotated[int, Option(min=0, help="Steps of the second stage.")] = 200,
    batch: Annotated[int, Option(min=2, help="Pairs in a step.")] = 32,
    memory: Annotated[int, Option(min=0, max=65536, help="Features remembered; 0 for no memory.")] = 512,
    stages: Stages = 3,
    weights: Weights = None,
    detector: Aligner = "yunet",
    distractors: Annotated[list[Path] | None, Option(help="More photos to search among. Repeatable.")] = None,
    validate: Annotated[bool, Option("--validate", help="Score held-out training pairs, not test/.")] = False,
    seed: Seed = 0,
    form: Format = "table",
) -> None:
    """Sketch-to-photo search: ResNet-18, triplets and a cross-batch memory."""
    with needs_extra("recipes"):
        from facesieve.recipes.sketch.recipe import sketch
        from facesieve.recipes.sketch.train import Settings

    settings = Settings(pretraining, episodes, batch, memory, stages, seed)
    _report(sketch(data, out, settings, validate, weights, detector, distractors or (), _progress), form)
    note(f"use it with --model {out}")


@recipe.command()
def rep_yolo(
    data: Annotated[list[Path], Argument(help="WIDER FACE, or folders of portraits to compose scenes of.")],
    out: Out,
    size: Annotated[Literal["small", "medium", "paper"], Option(help="Of the network.")] = "small",
    steps: Annotated[int, Option(min=1, help="Of training.")] = 8000,
    batch: Annotated[int, Option(min=2, help="Crops in a step.")] = 64,
    side: Annotated[int, Option(min=64, max=1280, help="Of a training crop, in pixels.")] = 160,
    curriculum: Annotated[bool, Option(help="Begin with the large faces.")] = True,
    scenes: Annotated[int, Option(min=10, help="How many to compose from portraits.")] = 12000,
    teacher: Annotated[
        str, Option(help="What boxes portraits and places points: yunet or a folder.")
    ] = "yunet",
    test: Annotated[list[Path] | None, Option(help="Boxed photos to score on. Repeatable.")] = None,
    baseline: Annotated[list[str] | None, Option(help="A detector to score too. Repeatable.")] = None,
    seed: Seed = 0,
    form: Format = "table",
) -> None:
    """The REP-YOLO face detector, folded and exported in float32 and int8."""
    with needs_extra("recipes"):
        from facesieve.recipes.yolo.recipe import rep_yolo
        from facesieve.recipes.yolo.train import Settings

    settings = Settings(size, steps, batch, side, curriculum, scenes, seed)
    _report(rep_yolo(data, out, settings, teacher, test or (), baseline or (), _progress), form)
    note(f"use it with --detector {out / 'float32'} or {out / 'int8'}")


def _progress(what: str) -> Any:
    note(what)  # a log has no bar, and these runs are long
    return progress(what)


def _report(table: list[dict[str, Any]], form: str) -> None:
    if table:
        emit(list(table[0]), (list(row.values()) for row in table), form)
