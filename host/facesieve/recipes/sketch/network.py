"""ResNet-18, under timm's names for its weights. timm itself would bring torchvision, for 30 lines."""

from itertools import pairwise
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, normalize, relu

from facesieve.errors import InputError
from facesieve.photos.models import download

WEIGHTS = "timm/resnet18.a1_in1k"


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    """Grey pictures (n, 1, height, width) to unit features.

    The feature is the last stage's whole map. Faces are aligned, so where a thing lies tells people
    apart, and averaging the map would lose that.
    """

    def __init__(self, stages: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        widths = [64, 64, 128, 256, 512][: stages + 1]
        for stage, (inputs, outputs) in enumerate(pairwise(widths), 1):
            self.add_module(f"layer{stage}", nn.Sequential(Block(inputs, outputs), Block(outputs, outputs)))
        self.stages = stages
        self.narrow = nn.Conv2d(widths[-1], 128, 1, bias=False)  # keeps the feature within a gallery's limit
        nn.init.orthogonal_(self.narrow.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(relu(self.bn1(self.conv1(x.expand(-1, 3, -1, -1)))), 3, 2, 1)
        for stage in range(self.stages):
            x = self.get_submodule(f"layer{stage + 1}")(x)
        return normalize(self.narrow(x).float().flatten(1))


def pretrained(stages: int, weights: Path | None) -> ResNet18:
    """ImageNet's weights, from a safetensors file or else from the hub."""
    path = weights or download(WEIGHTS, "model.safetensors", "name a copy with --weights")
    network = ResNet18(stages)
    try:
        given = load_file(path) | {"narrow.weight": network.narrow.weight}
        network.load_state_dict({name: given[name] for name in network.state_dict()})
    except (OSError, KeyError, RuntimeError, SafetensorError) as error:
        raise InputError(f"cannot read {path} as a ResNet-18 in safetensors format: {error}") from error
    return network
