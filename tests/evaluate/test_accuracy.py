import numpy as np
import pytest
from sklearn.metrics import pairwise_distances, roc_curve

import facesieve as fs
from facesieve.cli.demo import DATA
from facesieve.evaluate import Estimate, Evaluation, pairs
from facesieve.evaluate.accuracy import subjects_needed


def people(count, photos, seed=0, noise=0.7):
    """Features of 16 values that overlap enough for every rate to be far from 0 and 1."""
    random = np.random.default_rng(seed)
    subjects = random.permutation(np.repeat(np.arange(count), photos))
    return random.normal(size=(count, 16))[subjects] + noise * random.normal(
        size=(len(subjects), 16)
    ), subjects


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_the_roc_agrees_with_scikit_learn(metric):
    x, subjects = people(60, np.arange(60) % 9 + 1)
    above = np.triu_indices(len(x), 1)
    distances, same = pairwise_distances(x, metric=metric)[above], (subjects[:, None] == subjects)[above]
    far, tar, scores = roc_curve(same, -distances, drop_intermediate=False)
    result = Evaluation(x, subjects, metric)
    assert np.array_equal(result.roc(-scores + 1e-12), (far, tar))
    for rate in (0.1, 0.01, 0.001):
        assert result.tar(rate).rate == tar[far <= rate].max()
    assert result.tar(0.0001) is None


def test_identification_agrees_with_searching_by_hand():
    x, subjects = people(80, 4)
    firsts = np.unique(subjects, return_index=True)[1]
    probes = np.setdiff1d(np.arange(len(x)), firsts)
    distances, mate = pairwise_distances(x, x[firsts], "cosine"), subjects[:, None] == subjects[firsts]
    ranks = (distances < distances[mate][:, None]).sum(axis=1)[probes]
    result = Evaluation(x, subjects)
    assert np.allclose(result.cmc, [(ranks <= n).mean() for n in range(20)])

    fnir, threshold = result.fnir(0.1)
    strangers = np.where(mate, np.inf, distances).min(axis=1)
    assert (strangers < threshold - 1e-12).sum() == 32 < (strangers < threshold + 1e-12).sum()
    assert fnir == pytest.approx(1 - ((ranks == 0) & (distances[mate][probes] <= threshold)).mean())


@pytest.mark.parametrize("most_pairs", [pairs.MAX_PAIRS, 20_000], ids=["all pairs", "a sample"])
def test_the_threshold_for_a_gallery_holds_for_new_people(monkeypatch, most_pairs):
    monkeypatch.setattr(pairs, "MAX_PAIRS", most_pairs)
    result = Evaluation(*people(800, 2))
    assert len(result.impostor) <= most_pairs
    gallery = fs.Gallery(16)
    gallery.add(people(200, 1, seed=1)[0])
    strangers = people(20_000, 1, seed=2)[0]

    def fpir(threshold):
        return gallery.search(strangers, 1, max_distance=threshold).counts.mean()

    assert 0.014 < fpir(result.for_gallery(0.02, 200).max_distance) < 0.026
    assert fpir(result.tar(0.02).max_distance) > 0.9  # the threshold set on pairs
    assert not isinstance(result.for_gallery(0.02, 200), Estimate)
    assert isinstance(result.for_gallery(0.02, 2000), Estimate)


def test_an_estimate_from_few_people_errs_on_the_tight_side():
    gallery = fs.Gallery(16)
    gallery.add(people(1000, 1, seed=1)[0])
    nearest = gallery.search(people(5000, 1, seed=2)[0], 1).distances
    estimate = Evaluation(*people(200, 2)).for_gallery(0.2, 1000)
    assert isinstance(estimate, Estimate)
    assert 0.02 < (nearest <= estimate.max_distance).mean() < 0.2
    assert Evaluation(*people(29, 9)).for_gallery(0.2, 1000) is None


@pytest.mark.parametrize("name", ["lfw4800_mbf512", "lfw4000_espmbf512", "lfw4000_facenet512"])
def test_an_estimate_from_200_people_holds_for_the_rest_of_lfw(shared_data, name):
    features, _, subjects, _ = fs.read_features(shared_data / "embeddings" / f"{name}.npy")
    _, firsts, person = np.unique(subjects, return_index=True, return_inverse=True)
    for seed in range(3):
        known, enrolled, strangers = np.split(
            np.random.default_rng(seed).permutation(len(firsts)), [200, 1200]
        )
        rows = np.flatnonzero(np.isin(person, known))
        threshold = Evaluation(features[rows], person[rows]).for_gallery(0.01, 1000).max_distance
        gallery = fs.Gallery(features.dim)
        gallery.add(features[firsts[enrolled]])
        matches = gallery.search(features[np.isin(person, strangers)], 1, max_distance=threshold)
        assert 0.001 <= matches.counts.mean() <= 0.02


def test_a_name_typed_two_ways_is_not_an_impostor():
    assert Evaluation(np.eye(3), ["Zoe\u0308", "Zoë ", "Bo"]).subjects == 2


def test_subjects_needed_gives_ten_false_matches_among_pairs_of_people():
    count = subjects_needed(0.001, 1000)
    assert (count - 1) * (count - 2) / 2 < 10 / 1e-6 <= count * (count - 1) / 2


def test_rank_one_on_orl():
    assert Evaluation(*fs.read_features(DATA)[::2]).cmc[0] == 1


@pytest.mark.parametrize(("name", "percent"), [("lfw400_mbf512", 98.7), ("lfw400_dlib128", 96.7)])
def test_rank_one_on_lfw(shared_data, name, percent):
    features, _, subjects, _ = fs.read_features(shared_data / "embeddings" / f"{name}.npy")
    assert round(100 * Evaluation(features, subjects).cmc[0], 1) == percent


@pytest.mark.parametrize(
    ("subjects", "cause"),
    [
        ("aaa", "two subjects"),
        ("abc", "two features"),
        ("ab", "2 subjects for 3"),
        (["a", None, "a"], "row 1"),
    ],
)
def test_unusable_labels_are_refused(subjects, cause):
    with pytest.raises(fs.InputError, match=cause):
        Evaluation(np.eye(3), list(subjects))


def test_a_sample_of_genuine_pairs_does_not_favour_neighbouring_frames(monkeypatch):
    frames = np.random.default_rng(0).normal(size=(2, 200, 16)).cumsum(axis=1).reshape(400, 16)
    subjects = np.repeat([0, 1], 200)
    every = Evaluation(frames, subjects, "euclidean").genuine
    monkeypatch.setattr(pairs, "MAX_PAIRS", 4000)
    sample = Evaluation(frames, subjects, "euclidean").genuine
    assert len(sample) <= 4000
    assert np.median(sample) == pytest.approx(np.median(every), rel=0.1)
