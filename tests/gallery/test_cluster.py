"""Grouping an unlabelled pile into people."""

from itertools import combinations

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery import cluster


def f_score(found, truth):
    """Of the pairs of rows that each labelling puts together."""

    def pairs(labels):
        sizes = np.unique(labels, return_counts=True)[1]
        return (sizes * (sizes - 1)).sum()

    return 2 * pairs(found * len(truth) + truth) / (pairs(found) + pairs(truth))


def pile(sizes, seed=0):
    rng = np.random.default_rng(seed)
    people = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(len(sizes), 128))[people] + 0.5 * rng.normal(size=(len(people), 128)), people


@pytest.mark.parametrize(("metric", "limit"), [("cosine", 0.5), ("euclidean", 11)])
def test_people_are_numbered_from_the_largest(new, metric, limit):
    faces, people = pile([300, 40, 5, 2, 1])
    gallery = new(128, metric=metric)
    assert gallery.cluster(limit).tolist() == []
    gallery.add(faces, tags={"person": people})
    assert gallery.cluster(max_distance=limit).tolist() == people.tolist()
    gallery.remove(where={"person": 2})
    assert gallery.cluster(limit, where={"person": {">": 0}}).tolist() == [
        {1: 0, 3: 1, 4: 2}[person] for person in people if person not in (0, 2)
    ]


@pytest.mark.parametrize("size", [3, 10])
def test_a_face_between_two_people_does_not_join_them(size):
    faces, people = pile([size, size])
    gallery = fs.Gallery(128)
    gallery.add(np.vstack([faces, faces.mean(axis=0)]))
    assert sum(later == 2 * size for _, later, _ in gallery.duplicates(max_distance=0.55)) == 2 * size
    assert f_score(gallery.cluster(0.55)[:-1], people) == 1


def merged_one_by_one(distances, limit):
    """The rule in cluster.py's first lines, on the whole matrix."""
    linked = distances <= limit
    counted = np.where(linked, distances, 1.055 * limit)
    groups = [[row] for row in range(len(distances))]
    while True:
        pairs = [(a, b) for a, b in combinations(groups, 2) if linked[np.ix_(a, b)].mean() > 0.25]
        mean, a, b = min(((counted[np.ix_(a, b)].mean(), a, b) for a, b in pairs), default=(np.inf, [], []))
        if mean > limit:
            return sorted(map(sorted, groups))
        groups.remove(b)
        a += b


@pytest.mark.parametrize("seed", range(5))
def test_it_is_average_linkage(seed):
    points = np.random.default_rng(seed).normal(size=(30, 3))
    gallery = fs.Gallery(3, metric="euclidean")
    gallery.add(points)
    numbers = gallery.cluster(1.3)
    groups = sorted(np.flatnonzero(numbers == number).tolist() for number in set(numbers))
    assert groups == merged_one_by_one(np.linalg.norm(points[:, None] - points, axis=2), 1.3)


def test_too_many_pairs_are_refused(monkeypatch):
    monkeypatch.setattr(cluster, "MAX_LINKS", 9)
    gallery = fs.Gallery(128)
    gallery.add(pile([5])[0])
    with pytest.raises(fs.InputError, match="more than 9 pairs"):
        gallery.cluster(0.5)


@pytest.mark.parametrize("name", ["lfw4800_mbf512", "lfw1580_arcface512"])
def test_lfw(shared_data, name):
    stem = shared_data / "embeddings" / name
    subjects = np.loadtxt(f"{stem}.csv", str, delimiter=",", skiprows=1, usecols=1)
    gallery = fs.Gallery(512)
    gallery.add(np.load(f"{stem}.npy"))
    truth = np.unique(subjects, return_inverse=True)[1]
    scores = [f_score(gallery.cluster(limit), truth) for limit in (0.5, 0.55, 0.6)]
    assert min(scores) >= 0.93, scores
