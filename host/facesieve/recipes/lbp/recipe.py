"""Nested cross-validation: every choice is made by leave-one-out within an outer fold's training photos."""

import warnings
from collections import Counter
from collections.abc import Iterator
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
from facesieve.recipes.pictures import people_in, read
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
    known: int | None = None  # photos of each person to train on; by default, all but a fold's

    @property
    def effort(self) -> Effort:
        return Effort(self.population, self.generations, self.seed)


def lbp(data: Path, out: Path, settings: Settings, progress: Progress = silent) -> Table:
    """Score every method, then export the features that PSO selects on all the photos."""
    paths, people = _people(data, settings)
    codes = np.concatenate([patterns(resized(read(path), SIZE)[None]) for path in paths])
    run = Run(out, asdict(settings) | {"data": fingerprint(paths)}, progress)
    splits = list(_splits(people, settings))
    folds = []
    with progress("cross-validating") as advance:
        for number, (train, test) in enumerate(splits):
            folds.append(run.once(f"fold-{number}", partial(_fold, codes, people, train, test, settings)))
            advance((number + 1) / (settings.folds + 1))
        options = run.once("final", lambda: _final(codes, people, settings.effort))
    embedder = {"kind": "lbp", "name": "lbp", "size": SIZE, "align": "picture", "options": options}
    describe(out, embedder=embedder, detector={"kind": "none"})
    tested = sum(len(test) for _, test in splits)
    return [
        {key: same[0][key] for key in ("classifier", "metric", "selection")}
        | {"features": round(np.mean([each["features"] for each in same]))}
        | {"accuracy": sum(each["right"] for each in same) / tested}
        for same in zip(*folds, strict=True)
    ]


def _people(data: Path, settings: Settings) -> tuple[list[Path], np.ndarray]:
    paths, names = people_in(data)
    counts = Counter(names)
    if len(counts) < 2:
        raise InputError(f"{data} needs folders of at least two people")
    # Leave-one-out needs two photos of a person in each training set.
    needed = settings.known + 1 if settings.known else max(4, settings.folds)
    name, fewest = counts.most_common()[-1]
    if fewest < needed:
        raise InputError(
            f"{data / name} has {fewest} photos, and {settings.folds} folds need {needed} of each person"
        )
    return paths, np.unique(names, return_inverse=True)[1]


def _splits(people: np.ndarray, settings: Settings) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each fold's training and test photos. With `known`, each fold draws that many of each person anew."""
    if not settings.known:
        folds = StratifiedKFold(settings.folds, shuffle=True, random_state=settings.seed)
        yield from folds.split(people, people)
        return
    random = np.random.default_rng(settings.seed)
    albums = [np.flatnonzero(people == person) for person in np.unique(people)]
    for _ in range(settings.folds):
        train = np.concatenate([random.choice(album, settings.known, replace=False) for album in albums])
        yield train, np.setdiff1d(np.arange(len(people)), train)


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
    known = people[train]
    rows: Table = []

    def record(classifier: str, metric: str | None, selection: str, x: np.ndarray, said: np.ndarray) -> None:
        method = {"classifier": classifier, "metric": metric, "selection": selection}
        rows.append(method | {"features": x.shape[1], "right": int((said == people[test]).sum())})

    def knn(classifier: str, metric: str, selection: str, x: np.ndarray, k: int) -> None:
        record(classifier, metric, selection, x, vote(known[nearest(x[train], x[test], k, metric)]))

    knn("KNN", "cosine", "one histogram", histograms(codes, 1), PLAIN_K)
    features = histograms(codes, _best_grid(codes[train], known))
    masks = {name: _select(name, features[train], known, settings.effort) for name in SELECTORS}
    # A search has earned nothing unless it beats as many features taken at random.
    masks["random"] = np.random.default_rng([settings.seed, *train]).permutation(masks["PSO"])
    subsets = {"none": features} | {name: features[:, mask] for name, mask in masks.items()}
    for selection, x in subsets.items():
        knn("1-NN", "cosine", selection, x, 1)
        for metric in METRICS if selection == "none" else ["cosine"]:
            knn("KNN", metric, selection, x, PLAIN_K)
        knn("PSO-KNN", "cosine", selection, x, _best_k(x[train], known, settings.effort))
        for name, make in BASELINES.items() if settings.baselines else ():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # the MLP's iterations are capped
                model = make_pipeline(StandardScaler(), make(random_state=settings.seed)).fit(x[train], known)
            record(name, None, selection, x, model.predict(x[test]))
    return rows
