"""Search by brute force: every distance, then a sort."""

from typing import Any

import numpy as np


def restored(features: Any) -> np.ndarray:
    """float64 (n, d), from an array or from anything with `values`, `scale` and `offset`."""
    values = np.atleast_2d(getattr(features, "values", features)).astype(np.float64)
    for name, apply in (("scale", np.multiply), ("offset", np.add)):
        if (scalars := getattr(features, name, None)) is not None:
            values = apply(values, np.reshape(scalars, (-1, 1)).astype(np.float64))
    return values


def ordered_sum(terms: np.ndarray) -> np.ndarray:
    """Each row's sum in the documented order: 32 running sums, then folded in halves."""
    sums = np.zeros((len(terms), 32))
    for start in range(0, terms.shape[1], 32):
        piece = terms[:, start : start + 32]
        sums[:, : piece.shape[1]] += piece
    for half in (16, 8, 4, 2, 1):
        sums = sums[:, :half] + sums[:, half:]
    return sums[:, 0]


def distances(
    gallery: Any, queries: Any, metric: str = "cosine", s: float = 1.0, c: float = 0.0
) -> np.ndarray:
    """(queries, rows) distances by formulas (7) to (9) of the standard."""
    rows, asked = restored(gallery), restored(queries)
    row_squares, asked_squares = ordered_sum(rows * rows), ordered_sum(asked * asked)
    if metric == "normalized_euclidean":
        rows, asked = (
            rows * (1 / np.sqrt(row_squares))[:, None],
            asked * (1 / np.sqrt(asked_squares))[:, None],
        )
    table = np.empty((len(asked), len(rows)))
    for i, query in enumerate(asked):
        if metric == "cosine":
            cosines = ordered_sum(rows * query) / np.sqrt(row_squares * asked_squares[i])
            table[i] = 1 - s * np.clip(cosines, -1, 1) + c
        else:
            table[i] = s * np.sqrt(ordered_sum((rows - query) ** 2)) + c
    return table


def select(
    table: np.ndarray,
    k: int | None,
    max_distance: float = np.inf,
    mask: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each query's (rows, distances), from its line of `distances`. Group 0 means a row by itself."""
    answers = []
    for line in table:
        order = np.argsort(line, kind="stable")
        order = order[line[order] <= max_distance]
        if mask is not None:
            order = order[mask[order]]
        if groups is not None:
            best = groups[order] == 0
            best[np.unique(groups[order], return_index=True)[1]] = True
            order = order[best]
        answers.append((order[:k], line[order[:k]]))
    return answers
