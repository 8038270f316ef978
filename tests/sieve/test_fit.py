"""Axes must suit the crowd, notice when it changes, and give away no one who was in it."""

import numpy as np
import pytest

from facesieve.sieve import Axes, Sketch, fit, fit_axes
from facesieve.sieve.axes import LARGE_ROWS
from facesieve.standard import Features, Space
from tests.bench import data

DIM = 256
SPACE = Space(DIM, "float32")


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def fitted(rows, seed=0):
    """The axes, and the positions of the rows that the fit saw."""
    seen = []

    def read(positions):
        seen.extend(positions)
        return Features(rows[positions])

    return fit_axes(SPACE, len(rows), read, np.random.default_rng(seed)), np.array(seen)


@pytest.fixture(scope="module")
def crowd():
    return data.draw(LARGE_ROWS, DIM, "mbf512")


@pytest.fixture(scope="module")
def axes(crowd):
    return fitted(crowd)[0]


def misfits(axes, rows):
    return Sketch(SPACE, axes, len(rows)).write(0, Features(rows))


def test_the_tails_are_those_of_new_rows(axes):
    new = unit(data.draw(2000, DIM, "mbf512", seed=1) - axes.centre)
    left_out = [1 - np.mean(np.sum((new @ axes.basis[:stop].T) ** 2, axis=1)) for stop in axes.stops]
    np.testing.assert_allclose(left_out, axes.tails, atol=0.01)
    assert axes.rank <= 160
    assert np.linalg.norm(axes.basis.astype(float), 2) <= 1


def test_white_noise_and_small_galleries_are_not_rotated(crowd):
    assert fitted(data.draw(LARGE_ROWS, DIM, "noise"))[0].rank == 0
    assert fitted(crowd[:-1])[0].rank == 0
    assert not fitted(crowd[:1023])[0].centre.any()


def test_a_second_population_outgrows_the_axes_and_more_of_the_same_does_not(axes):
    assert misfits(axes, data.draw(2000, DIM, "mbf512", seed=1)) < 20
    others = data.draw(2000, DIM, "mbf512", seed=1)[:, ::-1].copy()
    assert misfits(axes, others) == 2000
    assert axes.outgrown(LARGE_ROWS + 2000, removed=0, misfits=2000)
    assert not axes.outgrown(LARGE_ROWS + 2000, removed=500, misfits=20)
    assert axes.outgrown(LARGE_ROWS, removed=LARGE_ROWS // 32 + 1, misfits=0)
    assert axes.outgrown(4 * LARGE_ROWS, removed=0, misfits=0)
    assert not Axes.plain(SPACE).outgrown(1023, removed=500, misfits=0)


def from_the_centre(axes, remaining):
    return unit(axes.centre[:DIM] - remaining.mean(axis=0))[None]


def from_the_axes(axes, remaining):
    """Axes that were fitted with a face do not quite suit the rows without it. Between any band and what
    comes after it, the misfit is that face's outer product. This tries each way to read it off."""
    centred = unit(remaining - axes.centre[:DIM])
    covariance = centred.T @ centred
    guesses = []
    for stop in axes.stops:
        within = axes.basis[:stop].T @ axes.basis[:stop]
        left, _, right = np.linalg.svd(within @ covariance @ (np.eye(DIM) - within))
        guesses += [left[:, 0], right[0], unit(left[:, 0] + right[0]), unit(left[:, 0] - right[0])]
    return np.array(guesses)


def recovered(attack, crowd, copies, seed, knows_sample=False):
    """The best cosine of a guess with an erased person, and that of the nearest stranger."""
    face = data.draw(1, DIM, "mbf512", seed=100 + seed)[0]
    rows = crowd.copy()
    places = fitted(crowd, seed)[1][:1] if copies == 1 else np.arange(copies)  # one that the fit will see
    rows[places] = unit(face + 0.03 * np.random.default_rng(seed).normal(size=(copies, DIM)) * (copies > 1))
    axes, seen = fitted(rows, seed)
    known = np.setdiff1d(seen if knows_sample else np.arange(len(rows)), places)
    return np.abs(attack(axes, rows[known].astype(float)) @ face).max(), (
        np.delete(rows, places, 0) @ face
    ).max()


@pytest.mark.parametrize("copies", [1, 120])
@pytest.mark.parametrize(("attack", "count"), [(from_the_centre, 1024), (from_the_axes, LARGE_ROWS)])
def test_an_erased_person_is_recovered_no_better_than_a_stranger(crowd, attack, count, copies):
    for seed in range(2):
        guess, stranger = recovered(attack, crowd[:count], copies, seed)
        assert guess < stranger


@pytest.mark.parametrize(("attack", "count"), [(from_the_centre, 1024), (from_the_axes, LARGE_ROWS)])
def test_those_attacks_work_on_a_fit_that_keeps_near_neighbours(crowd, attack, count, monkeypatch):
    monkeypatch.setattr(fit, "_without_neighbours", lambda directions: np.ones(len(directions), bool))
    guess, stranger = recovered(attack, crowd[:count], 120, 0, knows_sample=True)
    assert guess > 0.7 > stranger


@pytest.mark.parametrize(("model", "dim", "alike"), [("dlib128", 128, 0.5), ("mbf512", 512, 0.3)])
def test_rows_too_unlike_to_be_neighbours_do_not_show_before_the_next_fit(model, dim, alike):
    rows, space = data.draw(1025, dim, model), Space(dim, "float32")
    mean = rows.mean(axis=0)
    face, rows = rows[0] - mean, rows[1:]
    rows[:32] = unit(mean + np.sqrt(alike) * face + np.sqrt(1 - alike) * (rows[:32] - mean))
    for seed in range(5):
        axes = fit_axes(space, 1024, Features(rows).__getitem__, np.random.default_rng(seed))
        assert axes.outgrown(1024 - 33, removed=33, misfits=0)
        guess = unit(axes.centre[:dim] - rows[32:].mean(axis=0))
        assert guess @ unit(face) < (unit(rows[32:] - mean) @ unit(face)).max()


def test_a_gallery_of_one_face_has_no_centre(crowd):
    assert not fitted(np.tile(crowd[0], (1024, 1)))[0].centre.any()


def test_one_huge_row_does_not_show_in_a_euclidean_centre(crowd):
    rows = crowd[:1024].copy()
    place = fitted(rows)[1][0]
    rows[place] *= 1e6
    centre = fit_axes(
        Space(DIM, "float32", "euclidean"), 1024, Features(rows).__getitem__, np.random.default_rng(0)
    ).centre
    assert abs(unit(centre - np.delete(rows, place, 0).mean(axis=0)) @ crowd[place]) < 0.3
