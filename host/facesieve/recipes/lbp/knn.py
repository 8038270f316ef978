"""K nearest neighbours from a gallery, under the paper's metrics, and the majority vote."""

from collections.abc import Callable

import numpy as np
from sklearn.covariance import LedoitWolf

from facesieve.gallery import Gallery

Transform = Callable[[np.ndarray], np.ndarray]


def _whitening(known: np.ndarray) -> Transform:
    """Shrunk, since with fewer photos than features the plain covariance has no inverse."""
    spreads, axes = np.linalg.eigh(LedoitWolf(store_precision=False).fit(known.astype(float)).covariance_)
    return lambda rows: rows @ (axes / np.sqrt(spreads.clip(1e-12)))


# Each is one of the gallery's metrics, behind a transform that may learn from the known rows.
METRICS: dict[str, tuple[str, Callable[[np.ndarray], Transform]]] = {
    "cosine": ("cosine", lambda known: lambda rows: rows),
    "euclidean": ("euclidean", lambda known: lambda rows: rows),
    "correlation": ("cosine", lambda known: lambda rows: rows - rows.mean(1, keepdims=True)),
    "mahalanobis": ("euclidean", _whitening),
}


def nearest(known: np.ndarray, queries: np.ndarray, k: int, metric: str = "cosine") -> np.ndarray:
    """(queries, k): rows of `known`, nearest first. It is narrower if there are fewer than k."""
    native, learn = METRICS[metric]
    transform = learn(known)
    with Gallery(known.shape[1], metric=native, engine="cpu") as gallery:
        gallery.add(transform(known))
        return gallery.search(transform(queries), min(k, len(known))).ids


def nearest_others(known: np.ndarray, k: int) -> np.ndarray:
    """Each row's nearest among the other rows, for leave-one-out."""
    found = nearest(known, known, k + 1)
    itself_last = np.argsort(found == np.arange(len(known))[:, None], kind="stable")  # a twin may come first
    return np.take_along_axis(found, itself_last[:, :-1], 1)


def vote(people: np.ndarray) -> np.ndarray:
    """The commonest in each row of (queries, k), nearest first. A tie goes to the nearest."""
    votes = (people[:, :, None] == people[:, None]).sum(2)
    return people[np.arange(len(people)), votes.argmax(1)]
