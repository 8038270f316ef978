"""The network: RepVGG units and ReLU in YOLOv4's backbone, then its SPP, PANet neck and three heads."""

import copy
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, pad, relu
from torch.nn.utils.fusion import fuse_conv_bn_weights

from facesieve.recipes.yolo.anchors import BOX, PER_CELL, POINTS


class Size(NamedTuple):
    widths: tuple[int, ...]  # of the five stages, each of which halves the picture
    repeats: tuple[int, ...]  # units after each stage's first
    neck: tuple[int, int, int]  # widths at strides 8, 16 and 32
    mixes: int  # 3 × 3 convolutions at each joint of the neck


SIZES = {
    "paper": Size((32, 64, 128, 256, 512), (1, 1, 4, 4, 2), (64, 128, 224), 2),
    "medium": Size((24, 48, 96, 128, 160), (0, 1, 3, 3, 1), (48, 64, 64), 1),
    "small": Size((16, 32, 48, 64, 96), (0, 0, 2, 2, 1), (16, 32, 32), 1),
}


class Unit(nn.Module):
    """ReLU of a sum of branches, each a convolution or the identity followed by batch norm."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, branched: bool = False
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)])
        if branched:
            self.convs.append(nn.Conv2d(inputs, outputs, 1, bias=False))
        if branched and inputs == outputs and stride == 1:
            self.convs.append(nn.Identity())
        self.stride = stride
        self.norms = nn.ModuleList(nn.BatchNorm2d(outputs) for _ in self.convs)

    def forward(self, x: Tensor) -> Tensor:
        total = self.norms[0](self.convs[0](x))
        for conv, norm in zip(self.convs[1:], self.norms[1:], strict=True):
            # The pooling only skips pixels. A strided 1 × 1 convolution would do the same, but on few
            # channels its channels-last gradient corrupts memory in PyTorch 2.13.
            total = total + norm(conv(avg_pool2d(x, 1, self.stride) if self.stride > 1 else x))
        return relu(total)

    def folded(self) -> nn.Sequential:
        """The same function as one convolution: each branch is linear, and fits the widest kernel."""
        widest = self.convs[0]
        assert isinstance(widest, nn.Conv2d)
        weights, biases = [], []
        for conv, norm in zip(self.convs, self.norms, strict=True):
            assert isinstance(norm, nn.BatchNorm2d)
            identity = torch.eye(norm.num_features).to(widest.weight)[:, :, None, None]
            kernel = conv.weight if isinstance(conv, nn.Conv2d) else identity
            kernel = pad(kernel, [(widest.weight.shape[-1] - kernel.shape[-1]) // 2] * 4)
            moments = norm.running_mean, norm.running_var, norm.eps
            weight, bias = fuse_conv_bn_weights(kernel, None, *moments, norm.weight, norm.bias)  # type: ignore[arg-type]
            weights.append(weight)
            biases.append(bias)
        single = copy.deepcopy(widest)
        single.weight, single.bias = (nn.Parameter(torch.stack([*each]).sum(0)) for each in (weights, biases))
        return nn.Sequential(single, nn.ReLU())


def _joint(inputs: int, width: int, mixes: int) -> nn.Sequential:
    units = [Unit(inputs, width, 1)]
    for _ in range(mixes):
        units += [Unit(width, 2 * width, 3), Unit(2 * width, width, 1)]
    return nn.Sequential(*units)


class Head(nn.Module):
    """Scores, boxes and points are separate outputs, so that each gets its own int8 scale."""

    def __init__(self, width: int, points: bool) -> None:
        super().__init__()
        self.mix = Unit(width, 2 * width, 3)
        scores = nn.Conv2d(2 * width, PER_CELL, 1)
        scores.bias = nn.Parameter(torch.full((PER_CELL,), -5.0))  # nearly every cell is background
        self.outputs = nn.ModuleList([scores, nn.Conv2d(2 * width, BOX * PER_CELL, 1)])
        if points:
            self.outputs.append(nn.Conv2d(2 * width, POINTS * PER_CELL, 1))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.mix(x)
        return [output(x) for output in self.outputs]


class RepYolo(nn.Module):
    """Pictures (n, 3, height, width), sides in multiples of 32, to scores and offsets at each stride."""

    def __init__(self, size: Size, points: bool = True) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(Unit(a, b, 3, 2, True), *(Unit(b, b, 3, 1, True) for _ in range(repeats)))
            for (a, b), repeats in zip(pairwise((3, *size.widths)), size.repeats, strict=True)
        )
        fine, middle, coarse = size.neck
        self.sides = nn.ModuleList(Unit(a, b, 1) for a, b in zip(size.widths[2:], size.neck, strict=True))
        self.pooled = _joint(4 * coarse, coarse, size.mixes)
        self.ups = nn.ModuleList([Unit(middle, fine, 1), Unit(coarse, middle, 1)])
        self.downs = nn.ModuleList([Unit(fine, middle, 3, 2), Unit(middle, coarse, 3, 2)])
        self.top_down = nn.ModuleList(_joint(2 * width, width, size.mixes) for width in (fine, middle))
        self.bottom_up = nn.ModuleList(_joint(2 * width, width, size.mixes) for width in (middle, coarse))
        self.heads = nn.ModuleList(Head(width, points) for width in size.neck)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [x := stage(x) for stage in self.stages][2:]
        maps = [side(each) for side, each in zip(self.sides, maps, strict=True)]
        # SPP's 5, 9 and 13 windows as a chain of 5s, since the DPU pools at most 8 × 8.
        pools = [maps[2]]
        for _ in range(3):
            pools.append(max_pool2d(pools[-1], 5, 1, 2))
        maps[2] = self.pooled(torch.cat(pools, 1))
        for i in (1, 0):
            above = interpolate(self.ups[i](maps[i + 1]), scale_factor=2)
            maps[i] = self.top_down[i](torch.cat([maps[i], above], 1))
        for i in (0, 1):
            maps[i + 1] = self.bottom_up[i](torch.cat([maps[i + 1], self.downs[i](maps[i])], 1))
        return [output for head, each in zip(self.heads, maps, strict=True) for output in head(each)]


def fold(network: nn.Module) -> nn.Module:
    """A copy for inference, with no batch norm and no branches."""
    network = copy.deepcopy(network).eval()
    for name, module in list(network.named_modules()):
        if isinstance(module, Unit):
            network.set_submodule(name, module.folded())
    return network


def parameters(network: nn.Module) -> int:
    return sum(each.numel() for each in network.parameters())
