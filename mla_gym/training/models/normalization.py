"""Bringing vector observations to a mean of 0 and a variance of 1."""

import torch
from torch import Tensor, nn

from mla_gym.training.models.spec import ModelSpec

NORMAL_LIMIT = 5
"""How many deviations from its mean a normalised value may lie."""


class Normalizer(nn.Module):
    """Scales a vector by the mean and the variance of all that it has been updated with.

    An actor shares one with its critics. Each value has a count of its own, since a game may have
    added it later.
    """

    running_mean: Tensor
    running_variance: Tensor
    running_spread: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(size))
        self.register_buffer("running_variance", torch.ones(size))
        self.register_buffer("running_spread", torch.ones(size))
        self.register_buffer("count", torch.zeros(size, dtype=torch.int64))

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.running_mean) / self.running_spread
        return scaled.clamp(-NORMAL_LIMIT, NORMAL_LIMIT)

    def update(self, values: Tensor) -> None:
        """Take a batch into the statistics."""
        # The two means and variances are merged by the formula of Chan et al. (1979).
        self.count += len(values)
        share = len(values) / self.count
        variance, mean = torch.var_mean(values, 0, correction=0)
        shift = mean - self.running_mean
        self.running_mean += share * shift
        self.running_variance.lerp_(variance, share).add_(share * (1 - share) * shift**2)
        torch.sqrt(self.running_variance + 1e-6, out=self.running_spread)


def make_normalizer(model_spec: ModelSpec) -> Normalizer | None:
    """Return a new normaliser, if the settings ask for one and there are vectors to scale."""
    is_wanted = model_spec.network.normalize and model_spec.vectors
    return Normalizer(model_spec.vector_size) if is_wanted else None
