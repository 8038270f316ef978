import itertools
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from facesieve.errors import InputError
from facesieve.recipes import training
from facesieve.recipes.run import Run, silent
from facesieve.recipes.sketch.recipe import read_pairs
from facesieve.recipes.sketch.train import MARGIN, Memory, Settings, batch_loss, draw, train
from tests.recipes import drawn


def test_the_loss_is_the_mean_over_triplets_that_break_the_margin():
    torch.manual_seed(0)
    x, labels = nn.functional.normalize(torch.randn(8, 5)), torch.arange(4).repeat(2)
    hinges = [
        float(torch.dist(x[a], x[p]) - torch.dist(x[a], x[n])) + MARGIN
        for a, p, n in itertools.permutations(range(8), 3)
        if labels[a] == labels[p] != labels[n]
    ]
    expected = np.mean([each for each in hinges if each > 0])
    assert float(batch_loss(x)) == pytest.approx(expected, abs=1e-5)


def test_the_memory_forgets_the_oldest_and_ignores_empty_places():
    memory, x = Memory(3, 4), torch.eye(4)
    assert memory.loss(x[:2]) == 0
    for row in range(4):
        memory.push(x[row : row + 1])
    assert memory.features.argmax(1).tolist() == [3, 2, 1]


def test_an_earlier_warp_of_a_pair_is_a_stranger_and_never_its_positive():
    pair = torch.tensor([[1.0, 0, 0], [0.8, 0.6, 0]])
    far, near = Memory(2, 3), Memory(2, 3)
    far.push(-pair)
    near.push(pair)
    assert far.loss(pair) == 0
    to_partner = float(torch.dist(*pair))
    assert float(near.loss(pair)) == pytest.approx(to_partner / 2 + MARGIN, abs=1e-3)


def test_a_photo_and_its_sketch_are_drawn_alike():
    torch.manual_seed(0)
    blotches = nn.functional.interpolate(3 * torch.randn(12, 1, 5, 5), (24, 24), mode="bicubic")
    pictures = draw(torch.stack([blotches, blotches]), 10, 0, np.random.default_rng(0))
    alike = np.corrcoef(pictures.flatten(1))[:10, 10:]
    assert alike.diagonal().min() > 0.8
    assert alike.argmax(1).tolist() == list(range(10))


class Tiny(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten())

    def forward(self, x):
        return nn.functional.normalize(super().forward(x).float())


def trained(folder, memory=16, progress=silent):
    torch.manual_seed(0)
    network, pairs = Tiny(), torch.randn(2, 6, 1, 8, 8)
    train(Run(folder, {}, progress), network, pairs, Settings(9, 4, 4, memory, 3, 0))
    return nn.utils.parameters_to_vector(each.contiguous() for each in network.parameters())


@pytest.mark.parametrize("stop", [6, 11])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch, stop):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    steps = itertools.count(1)

    def advance(done):
        if next(steps) == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "a", progress=lambda what: nullcontext(advance))
    resumed = trained(tmp_path / "a", progress=lambda what: nullcontext(advance))
    assert next(steps) == 14  # no step was taken twice
    assert torch.equal(resumed, trained(tmp_path / "b"))
    assert not torch.equal(resumed, trained(tmp_path / "c", memory=0))


def test_a_folder_with_other_contents_is_left_alone(tmp_path):
    Run(tmp_path / "run", {"seed": 0, "steps": 5}, silent)
    with pytest.raises(InputError, match="begun with different seed;"):
        Run(tmp_path / "run", {"seed": 1, "steps": 5}, silent)
    (tmp_path / "mine/work").mkdir(parents=True)
    (tmp_path / "mine/model.json").write_text("mine")
    for taken in ("mine", "mine/model.json"):
        with pytest.raises(InputError, match="not a recipe's output"):
            Run(tmp_path / taken, {}, silent)


def test_a_pair_with_no_face_is_refused(tmp_path):
    class Blind:
        def detect(self, picture):
            return []

    pairs = drawn.pairs(tmp_path, count=2)
    with pytest.warns(UserWarning, match="left out: 4"), pytest.raises(InputError, match=r"0\.png: no face"):
        read_pairs(pairs / "train", Blind())


def test_bad_data_is_named(tmp_path, refusal):
    pairs = drawn.pairs(tmp_path / "pairs", count=3)
    sketch = "sketch", pairs, "-o", tmp_path / "out", "--detector", "none"
    assert "as a ResNet-18" in refusal(*sketch, "--weights", pairs / "train/photos/0.png")
    (pairs / "test/sketches/4.jpg").unlink()
    assert "4.png has no sketch of the same name" in refusal(*sketch)
    assert not (tmp_path / "out").exists()
