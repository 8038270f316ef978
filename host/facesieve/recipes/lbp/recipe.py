"""Nested cross-validation: every choice is made by leave-one-out within an outer fold's training photos."""

import warnings
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from facesieve.errors import InputError
from facesieve.photos.faces import resized
from facesieve.recipes.lbp.features import histograms, patterns
from facesieve.recipes.lbp.knn import METRICS, nearest, nearest_others, vote
from facesieve.recipes.lbp.swarms import SELECTORS, Effort, tune
from facesieve.recipes.pictures import pictures_in, read
from facesieve.recipes.run import Progress, Run, Table, describe, fingerprint, silent

SIZE = (92, 112)
GRIDS = (1, 2, 3, 4, 5)
PLAIN_K, MAX_K = 3, 9
BASELINES = {
    "tree": DecisionTreeClassifier,
    "SVM": partial(SVC, kernel="linear"),
    "MLP": partial(MLPClassifier, (64,), solver="lbfgs", max_iter=60),
}


@dataclass(frozen=True)
class Settings:
    folds: int
    population: int
    generations: int
    baselines: bool
    seed: int

    @property
    def effort(self) -> Effort:
        return Effort(self.population, self.generations, self.seed)


def lbp(data: Path, out: Path, settings: Settings, progress: Progress = silent) -> Table:
    """Score every method, then export the features that PSO selects on all the photos."""
    paths, people = _people(data, settings.folds)
    codes = np.concatenate([patterns(resized(read(path), SIZE)[None]) for path in paths])
    run = Run(out, asdict(settings) | {"data": fingerprint(paths)}, progress)
    splits = StratifiedKFold(settings.folds, shuffle=True, random_state=settings.seed).split(codes, people)
    folds = []
    with progress("cross-validating") as advance:
        for number, (train, test) in enumerate(splits):
            folds.append(run.once(f"fold-{number}", partial(_fold, codes, people, train, test, settings)))
            advance((number + 1) / (settings.folds + 1))
        options = run.once("final", lambda: _final(codes, people, settings.effort))
    embedder = {"kind": "lbp", "name": "lbp", "size": SIZE, "align": "picture", "options": options}
    describe(out, embedder=embedder, detector={"kind": "none"})
    return [
        {key: same[0][key] for key in ("classifier", "metric", "selection")}
        | {"features": round(np.mean([each["features"] for each in same]))}
        | {"accuracy": sum(each["right"] for each in same) / len(people)}
        for same in zip(*folds, strict=True)
    ]


def _people(data: Path, folds: int) -> tuple[list[Path], np.ndarray]:
    paths = pictures_in(data)
    if loose := [path for path in paths if data in (path, path.parent)]:
        raise InputError(f"{loose[0]} is not in a person's folder")
    names = [path.relative_to(data).parts[0] for path in paths]
    counts, needed = Counter(names), max(4, folds)  # leave-one-out needs two of a person in each training set
    name, fewest = counts.most_common()[-1]
    if len(counts) < 2:
        raise InputError(f"{data} needs folders of at least two people")
    if fewest < needed:
        raise InputError(f"{data / name} has {fewest} photos, and {folds} folds need {needed} of each person")
    return paths, np.unique(names, return_inverse=True)[1]


def _fitness(features: np.ndarray, people: np.ndarray, mask: Any = slice(None)) -> float:
    """Photos that leave-one-out gets right. Many subsets tie on that, so purer neighbours break the tie."""
    features = features[:, mask]
    if not features.any(1).all():  # cosine is undefined
        return 0.0
    around = people[nearest_others(features, PLAIN_K)]
    return float((vote(around) == people).sum() + (around == people[:, None]).mean() / 2)


def _best_grid(codes: np.ndarray, people: np.ndarray) -> int:
    return max(GRIDS, key=lambda grid: _fitness(histograms(codes, grid), people))


def _select(name: str, features: np.ndarray, people: np.ndarray, effort: Effort) -> np.ndarray:
    return SELECTORS[name](partial(_fitness, features, people), features.shape[1], effort)


def _best_k(features: np.ndarray, people: np.ndarray, effort: Effort) -> int:
    around = people[nearest_others(features, MAX_K)]
    return tune(lambda k: (vote(around[:, :k]) == people).sum() - k / (2 * MAX_K), around.shape[1], effort)


def _final(codes: np.ndarray, people: np.ndarray, effort: Effort) -> dict[str, Any]:
    grid = _best_grid(codes, people)
    features = histograms(codes, grid)
    mask = _select("PSO", features, people, effort)
    k = _best_k(features[:, mask], people, effort)
    return {"grid": grid, "k": k, "selected": np.flatnonzero(mask).tolist()}


def _fold(
    codes: np.ndarray, people: np.ndarray, train: np.ndarray, test: np.ndarray, settings: Settings
) -> Table:
    known, rows = people[train], []

    def record(classifier: str, metric: str | None, selection: str, x: np.ndarray, said: np.ndarray) -> None:
        method = {"classifier": classifier, "metric": metric, "selection": selection}
        rows.append(method | {"features": x.shape[1], "right": int((said == people[test]).sum())})

    def knn(classifier: str, metric: str, selection: str, x: np.ndarray, k: int) -> None:
        record(classifier, metric, selection, x, vote(known[nearest(x[train], x[test], k, metric)]))

    knn("KNN", "cosine", "one histogram", histograms(codes, 1), PLAIN_K)
    features = histograms(codes, _best_grid(codes[train], known))
    subsets = {
        name: features[:, _select(name, features[train], known, settings.effort)] for name in SELECTORS
    }
    for selection, x in ({"none": features} | subsets).items():
        for metric in METRICS if selection == "none" else ["cosine"]:
            knn("KNN", metric, selection, x, PLAIN_K)
        knn("PSO-KNN", "cosine", selection, x, _best_k(x[train], known, settings.effort))
        for name, make in BASELINES.items() if settings.baselines else ():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # the MLP's iterations are capped
                model = make_pipeline(StandardScaler(), make(random_state=settings.seed)).fit(x[train], known)
            record(name, None, selection, x, model.predict(x[test]))
    return rows
