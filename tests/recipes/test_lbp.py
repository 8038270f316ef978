import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.covariance import ledoit_wolf

from facesieve.errors import InputError
from facesieve.photos import Pipeline
from facesieve.recipes.lbp import knn, recipe, swarms
from facesieve.recipes.lbp.features import BINS, histograms, patterns
from tests.recipes import drawn


@pytest.mark.parametrize("metric", knn.METRICS)
def test_each_transform_gives_its_metric(metric):
    random = np.random.default_rng(0)
    known, queries = (random.random((count, 12)) * np.arange(1, 13) for count in (40, 15))
    options = {"VI": np.linalg.inv(ledoit_wolf(known)[0])} if metric == "mahalanobis" else {}
    expected = cdist(queries, known, metric, **options).argsort(1)[:, :5]
    assert (knn.nearest(known, queries, 5, metric) == expected).all()


def test_leave_one_out_leaves_out_the_row_and_not_its_twin():
    rows = np.array([[1, 0], [1, 0], [1, 0], [0, 1.0]])
    assert knn.nearest_others(rows, 1).tolist() == [[1], [0], [0], [0]]


def test_the_smallest_data_set_has_fewer_photos_than_the_largest_k(tmp_path, command):
    people, effort = drawn.people(tmp_path / "people", count=2), ("--population", 4, "--generations", 1)
    table = command("recipe", "lbp", people, "-o", tmp_path / "out", "--folds", 2, *effort, table=True)
    assert {row["accuracy"] for row in table if row["classifier"] == "PSO-KNN"} == {1}
    few = command(
        "recipe", "lbp", people, "-o", tmp_path / "few", "--folds", 3, "--known", 2, *effort, table=True
    )
    nearest = {row["selection"]: row for row in few if row["classifier"] == "1-NN"}
    assert nearest["none"]["accuracy"] == 1  # of all the folds' tests, though they overlap
    assert nearest["random"]["features"] == nearest["PSO"]["features"] < nearest["none"]["features"]


def test_the_majority_wins_and_then_the_nearest():
    assert knn.vote(np.array([[7, 3, 3, 5], [7, 3, 3, 7], [9, 2, 1, 0]])).tolist() == [3, 7, 9]


def test_each_region_has_its_own_histogram():
    codes = np.zeros((1, 4, 6), np.uint8)
    codes[0, :2, 3:] = 58
    assert np.flatnonzero(histograms(codes, 2)).tolist() == [0, BINS + 58, 2 * BINS, 3 * BINS]


@pytest.mark.parametrize("name", swarms.SELECTORS)
def test_a_selector_beats_as_many_random_guesses(name):
    random = np.random.default_rng(1)
    wanted = random.random(80) < 0.5
    found = swarms.SELECTORS[name](lambda mask: (mask == wanted).sum(), 80, swarms.Effort(20, 30, 0))
    assert (found == wanted).sum() > ((random.random((600, 80)) < 0.5) == wanted).sum(1).max()


@pytest.mark.parametrize("best", [1, 4, 9])
def test_the_swarm_finds_k(best):
    assert swarms.tune(lambda k: -abs(k - best), 9, swarms.Effort(10, 10, 0)) == best


def test_no_choice_sees_the_test_fold(monkeypatch):
    people = np.arange(24) // 4
    codes = patterns(np.stack([drawn.face(person, shot) for shot, person in enumerate(people)]))
    test, train = np.arange(0, 24, 4), np.flatnonzero(np.arange(24) % 4)
    seen, honest = [], recipe.nearest_others
    monkeypatch.setattr(recipe, "nearest_others", lambda x, k: seen.append(x.tobytes()) or honest(x, k))
    for _ in range(2):
        recipe._fold(codes, people, train, test, recipe.Settings(4, 4, 2, False, 0))
        codes[test] = codes[test[::-1]]
    assert len(seen) > 40
    assert seen[: len(seen) // 2] == seen[len(seen) // 2 :]


def test_few_photos_a_person_leave_the_rest_to_test():
    people = np.repeat([0, 1, 2], [3, 7, 4])
    splits = list(recipe._splits(people, recipe.Settings(4, 4, 2, False, 0, known=2)))
    assert len({tuple(sorted(train)) for train, _ in splits}) == 4
    for train, test in splits:
        assert np.bincount(people[train]).tolist() == [2, 2, 2]
        assert sorted([*train, *test]) == list(range(14))


def test_bad_data_is_named_and_nothing_is_written(tmp_path, refusal):
    people, out = drawn.people(tmp_path / "people", count=2), tmp_path / "out"
    assert "4 photos, and 10 folds need 10" in refusal("lbp", people, "-o", out)
    assert "not in a person's folder" in refusal("lbp", people / "s0", "-o", out)
    (people / "s1/2.png").write_text("no picture")
    assert "2.png: damaged" in refusal("lbp", people, "-o", out, "--folds", 2)
    assert not out.exists()


@pytest.mark.parametrize("options", [{}, {"grid": 10**6, "selected": [0]}, {"grid": 1, "selected": [BINS]}])
def test_a_bad_description_is_refused(tmp_path, options):
    embedder = {"kind": "lbp", "name": "lbp", "options": options}
    (tmp_path / "model.json").write_text(json.dumps({"format": 1, "embedder": embedder}))
    with pytest.raises(InputError, match="lbp needs a grid"):
        Pipeline.load(tmp_path, "none")
