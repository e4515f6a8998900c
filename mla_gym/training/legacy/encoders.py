"""The encoder that run folders of format 1 hold: Stable-Baselines3's, behind a `VecNormalize`."""

import math

import torch
from torch import Tensor, nn

from mla_gym.training.models.encoders import joined
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.spec import Blueprint

_SMALLEST_SIDE = 36
_NORMAL_LIMIT = 10


class Format1Encoder(nn.Module):
    """PNG images go through a CNN. All else is flattened, and scaled by fixed statistics.

    If any such image is too small for the CNN, the images are flattened too.

    Attributes:
        size: The number of features.
    """

    normalizer = None
    mean: Tensor
    mean_remainder: Tensor  # what float32 rounds off, which a tiny spread would magnify
    spread: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        shapes = [sensor.shape for sensor in blueprint.sensors]
        self._images = [at for at, each in enumerate(blueprint.sensors) if each.dtype == "uint8"]
        if any(min(shapes[at][:2]) < max(_SMALLEST_SIDE, shapes[at][2] + 1) for at in self._images):
            self._images = []
        width = 512 if len(shapes) == 1 else 256
        self.cnns = nn.ModuleList(_nature_cnn(shapes[at], width) for at in self._images)
        flat_size = sum(math.prod(each) for at, each in enumerate(shapes) if at not in self._images)
        self.register_buffer("mean", torch.zeros(flat_size))
        self.register_buffer("mean_remainder", torch.zeros(flat_size))
        self.register_buffer("spread", torch.ones(flat_size))
        self.size = flat_size + width * len(self.cnns)

    def forward(self, inputs: Inputs) -> tuple[Tensor, None]:
        """Return the features, and no memories."""
        cnns = dict(zip(self._images, self.cnns, strict=True))
        parts = []
        start = 0
        for position, values in enumerate(inputs.sensors):
            if position in cnns:
                parts.append(cnns[position](values.permute(0, 3, 1, 2) / 255))
                continue
            own = slice(start, start + math.prod(map(int, values.shape[1:])))
            shifted = values.flatten(1) - self.mean[own] - self.mean_remainder[own]
            parts.append((shifted / self.spread[own]).clamp(-_NORMAL_LIMIT, _NORMAL_LIMIT))
            start = own.stop
        return joined(parts), None


def _nature_cnn(shape: tuple[int, ...], width: int) -> nn.Sequential:
    layers = nn.Sequential()
    inputs = shape[2]
    for channels, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        layers.extend([nn.Conv2d(inputs, channels, kernel, stride), nn.ReLU()])
        inputs = channels
    size = layers(torch.zeros(1, shape[2], *shape[:2])).numel()
    return layers.extend([nn.Flatten(), nn.Linear(size, width), nn.ReLU()])
