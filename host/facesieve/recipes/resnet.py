"""ResNet-18's convolutions, under timm's names for their weights. timm itself would bring torchvision."""

from itertools import pairwise
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

from facesieve.errors import InputError
from facesieve.photos.models import download

WEIGHTS = "timm/resnet18.a1_in1k"
WIDTHS = (64, 64, 128, 256, 512)  # of the stem, and then of each stage


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        inner = relu(self.bn1(self.conv1(x)))
        return relu(self.bn2(self.conv2(inner)) + self.downsample(x))


class ResNet18(nn.Module):
    """Pictures (n, 3, height, width) to the last stage's map, (n, `width`, rows, columns).

    The map is not pooled. Faces are aligned, so where a thing lies tells people apart.
    """

    def __init__(self, stages: int) -> None:
        super().__init__()
        self.stages = stages
        self.width = WIDTHS[stages]
        self.stride = 2 ** (stages + 1)
        self.conv1 = nn.Conv2d(3, WIDTHS[0], 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(WIDTHS[0])
        for stage, (inputs, outputs) in enumerate(pairwise(WIDTHS[: stages + 1]), 1):
            self.add_module(f"layer{stage}", nn.Sequential(Block(inputs, outputs), Block(outputs, outputs)))

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(relu(self.bn1(self.conv1(x))), 3, 2, 1)
        for stage in range(1, self.stages + 1):
            x = self.get_submodule(f"layer{stage}")(x)
        return x


def pretrained(stages: int, weights: Path | None) -> ResNet18:
    """ImageNet's weights, from a safetensors file or else from the hub."""
    path = weights or download(WEIGHTS, "model.safetensors", "name a copy with --weights")
    network = ResNet18(stages)
    try:
        given = load_file(path)
        network.load_state_dict({name: given[name] for name in network.state_dict()})
    except (OSError, KeyError, RuntimeError, SafetensorError) as error:
        raise InputError(f"cannot read {path} as a ResNet-18 in safetensors format: {error}") from error
    return network
