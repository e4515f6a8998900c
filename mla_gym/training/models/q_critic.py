"""SAC's critic, which estimates the return of an observation and an action."""

import math
from collections.abc import Collection

import torch
from torch import Tensor, nn

from mla_gym.training.models.distributions import SoftActions, one_hot
from mla_gym.training.models.encoders import Encoder
from mla_gym.training.models.layers import RoundingLayer
from mla_gym.training.models.spec import ModelSpec
from mla_gym.training.models.values import CategoricalValues, ScalarValues

_GAIN = 0.6
# Without biases, a layer norm would hide how far an observation lies from the mean.
_SPREAD_OF_FIRST_BIASES = 0.2
_GAIN_OF_A_HEAD = 0.1  # so that all actions look alike at first


class TwinLinear(RoundingLayer):
    """A linear layer of each twin, as one batched product on (twins, batch, features).

    Given the features of only the first twins, it runs only those.
    """

    def __init__(
        self, twins: int, inputs: int, outputs: int, gain: float, may_round: bool = True
    ) -> None:
        super().__init__()
        self.may_round = may_round
        self.weight = nn.Parameter(torch.randn(twins, inputs, outputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(twins, 1, outputs))

    def forward(self, features: Tensor) -> Tensor:
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if len(features) < len(weight):
            weight, bias = weight[: len(features)], bias[: len(features)]
        return torch.baddbmm(*self.rounded(bias, features, weight))


class QCritic(nn.Module):
    """One encoder, and then independent twins.

    Continuous actions are inputs of the twins. Discrete actions are not: a head has a *term* that
    always counts, and one to add for each choice that is made. So one pass judges all choices.

    Args:
        model_spec: The behavior's networks.
        encoder: Its own.
        signals: The names of the reward signals.

    Attributes:
        coding: How its outputs state a return.
    """

    of_other_branches: Tensor

    def __init__(self, model_spec: ModelSpec, encoder: Encoder, signals: Collection[str]) -> None:
        super().__init__()
        actions = model_spec.actions
        is_categorical = model_spec.has_categorical_values
        self.encoder = encoder
        self.coding = CategoricalValues() if is_categorical else ScalarValues()
        # An actor can search continuous actions for a critic's errors, which a twin exposes. Among
        # a few choices it finds far less, and the lower of two values would be too gloomy.
        self._twins = 1 if is_categorical and not actions.continuous_size else 2
        self._actions = actions
        self._branches = actions.discrete_size

        self.hidden = nn.Sequential()
        width = model_spec.network.hidden_units
        inputs = encoder.size + actions.continuous_size
        for layer in range(model_spec.critic_layers.head):
            self.hidden.append(TwinLinear(self._twins, inputs, width, _GAIN, may_round=layer > 0))
            if model_spec.normalizes_heads:
                # This bounds the estimates of unseen actions, and keeps the layers able to learn.
                self.hidden.append(nn.LayerNorm(width, elementwise_affine=False))
            self.hidden.append(getattr(nn, model_spec.head_activation)())
            inputs = width
        outputs = (1 + actions.mask_size) * self.coding.size
        self.heads = nn.ModuleDict(
            {name: TwinLinear(self._twins, width, outputs, _GAIN_OF_A_HEAD) for name in signals}
        )
        nn.init.normal_(self.hidden.get_parameter("0.bias"), std=_SPREAD_OF_FIRST_BIASES)

        # (choices, choices): 1 where two choices lie in different branches.
        of_other_branches = torch.ones(actions.mask_size, actions.mask_size)
        for branch in actions.branch_slices:
            of_other_branches[branch, branch] = 0
        self.register_buffer("of_other_branches", of_other_branches, persistent=False)

    def forward(self, features: Tensor, continuous: Tensor, twins: int | None = None) -> Tensor:
        """Return the terms, of all twins by default: (twins, batch, signals, 1 + choices, size)."""
        inputs = torch.cat([features, continuous], 1).expand(twins or self._twins, -1, -1)
        hidden = self.hidden(inputs)
        terms = torch.stack([head(hidden) for head in self.heads.values()], 2)
        return torch.unflatten(terms.float(), 3, (-1, self.coding.size))

    def outputs_of(self, terms: Tensor, discrete_actions: Tensor) -> Tensor:
        """Return (twins, batch, signals, size) for the choices that were made."""
        if not self._branches:
            return terms.squeeze(3)
        weights = nn.functional.pad(one_hot(self._actions, discrete_actions), (1, 0), value=1)
        return (terms * weights[:, None, :, None]).sum(3)

    def expectation(self, terms: Tensor, actions: SoftActions) -> Tensor:
        """Return (twins, batch, signals, size): the estimates if choices are made by their `probs`.

        That is exact for one branch. Of several, each is averaged over exactly, while the others
        make their `sampled` choices.
        """
        if not self._branches:
            return self.coding.estimates(terms.squeeze(3))
        _, probs, sampled, _ = actions
        shared, own = terms[..., :1, :], terms[..., 1:, :]
        by_choice = shared + own
        if self._branches > 1:
            by_choice = by_choice + self.of_other_branches @ (own * sampled[:, None, :, None])
            # The branches' results are averaged, but each branch gets its whole gradient.
            probs = probs - probs.detach() * (1 - 1 / self._branches)
        return (self.coding.estimates(by_choice) * probs[:, None, :, None]).sum(3)
