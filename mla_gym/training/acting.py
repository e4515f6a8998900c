"""The actor of a small, plain PPO policy in NumPy, for the steps in which few agents decide.

There, torch takes four times as long to dispatch the layers as NumPy takes to run them.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from mla_gym.steps import Array
from mla_gym.training.encoder import NORMAL_LIMIT, Encoder
from mla_gym.training.policies import PPOPolicy

# In one call. Past this, OpenBLAS wakes threads that take the core of the player.
_MOST_PRODUCTS = 2**18
_MOST_SLICES = 3  # of a batch, each with calls of its own. Past this, torch is as fast


class DenseActor:
    """Runs an `Encoder` that has only dense layers, and the action layer after it.

    Its arrays are views of the policy's tensors, so they follow what is changed in place.

    Attributes:
        log_std: The Gaussians' log deviations, if there are any.
        most_agents: The largest batch that it suits.
    """

    def __init__(self, policy: PPOPolicy, encoder: Encoder) -> None:
        modules = [*encoder.body, policy.action_net]
        layers = [each for each in modules if isinstance(each, nn.Linear)]
        *self._hidden, self._last = [(_view(each.weight).T, _view(each.bias)) for each in layers]
        self._scaling = None
        if normalizer := encoder.normalizer:
            self._scaling = _view(normalizer.running_mean), _view(normalizer.running_spread)
        self.log_std = _view(policy.log_std) if policy.actions.continuous_size else None
        self._slice_size = _MOST_PRODUCTS // max(each.weight.numel() for each in layers)
        self.most_agents = _MOST_SLICES * self._slice_size

    @classmethod
    def of(cls, policy: Any) -> Self | None:
        """Return a policy's actor, or None if that needs torch."""
        if not (isinstance(policy, PPOPolicy) and policy.device.type == "cpu"):
            return None
        encoder = policy.pi_features_extractor
        return cls(policy, encoder) if isinstance(encoder, Encoder) and encoder.is_dense else None

    @np.errstate(all="ignore")  # like torch. The caller checks the actions
    def outputs(self, sensors: Sequence[Array]) -> Array:
        """Return the Gaussians' means and then the logits."""
        values = np.concatenate(sensors, axis=1)
        if self._scaling:
            mean, spread = self._scaling
            values = np.minimum(np.maximum((values - mean) / spread, -NORMAL_LIMIT), NORMAL_LIMIT)
        size = self._slice_size
        if len(values) <= size:
            return self._through_layers(values)
        starts = range(0, len(values), size)
        return np.concatenate([self._through_layers(values[at : at + size]) for at in starts])

    def _through_layers(self, values: Array) -> Array:
        for weights, biases in self._hidden:
            values = values.dot(weights) + biases
            values /= 1 + np.exp(-values)  # SiLU
        weights, biases = self._last
        outputs: Array = values.dot(weights) + biases
        return outputs


def _view(tensor: Tensor) -> Array:
    return tensor.detach().numpy()
