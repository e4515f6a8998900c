"""Curiosity: the intrinsic curiosity module of Pathak et al. (2017)."""

import numpy as np
import torch
from torch import Tensor, nn

from mla_gym.training.models.layers import dense_layers
from mla_gym.training.rewards.base import EncodingReward, StepBatch, register_reward

_HIDDEN_UNITS = 256
_FORWARD_WEIGHT = 2
_INVERSE_WEIGHT = 8


class Curiosity(EncodingReward):
    """Rewards each step whose outcome a model of the game fails to foresee.

    The *inverse* model tells the action from the encodings before and after it. That teaches the
    encoder to keep what the agent can influence. The *forward* model predicts the next encoding,
    and its error is the reward.
    """

    ends_with_the_episode = False
    has_learned: Tensor

    def build(self) -> None:
        self.encoder = self._make_encoder(self._layer_count)
        size = self.encoder.size
        action_size = self._model_spec.action_size
        self.inverse_model = _model(2 * size, action_size)
        self.forward_model = _model(size + action_size, size)
        self.register_buffer("has_learned", torch.tensor(False))

    def compute_rewards(self, steps: StepBatch) -> Tensor:
        errors = self._forward_loss(*self._encode(steps))
        most = 1 / abs(self.settings.strength or 1)  # so that a step earns at most 1
        # The errors of a model that has learned nothing yet say nothing.
        return errors.clamp(max=most) * self.has_learned

    def loss(self, steps: StepBatch) -> Tensor:
        self.has_learned.fill_(True)
        before, actions, after = self._encode(steps)
        forward_loss = self._forward_loss(before, actions, after).mean()
        inverse_loss = self._inverse_loss(before, actions, after).mean()
        self.log({"Losses/Curiosity Forward Loss": forward_loss})
        self.log({"Losses/Curiosity Inverse Loss": inverse_loss})
        return _FORWARD_WEIGHT * forward_loss + _INVERSE_WEIGHT * inverse_loss

    def _encode(self, steps: StepBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the encoding before each step, its action, and the encoding after it."""
        rows = np.append(steps.rows, steps.rows + 1)  # one pass takes both observations
        encodings, _ = self.encoder(steps.experience.inputs_at(rows, self._device))
        before, after = encodings.chunk(2)  # each (steps, features)
        return before, self._action_vectors(steps), after

    def _forward_loss(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        """Return (steps,): half the squared error of the predicted encoding."""
        predicted: Tensor = self.forward_model(torch.cat([before, actions], 1))
        return (predicted - after).square().sum(1) / 2

    def _inverse_loss(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        """Return (steps,): continuous actions' squared error, plus branches' cross-entropy."""
        sizes = [self.actions.continuous_size, *self.actions.discrete_branches]
        means, *branches = self.inverse_model(torch.cat([before, after], 1)).split(sizes, 1)
        continuous, *one_hots = actions.split_with_sizes(sizes, 1)
        errors: Tensor = (means - continuous).square().sum(1)
        for logits, chosen in zip(branches, one_hots, strict=True):
            errors = errors + nn.functional.cross_entropy(logits, chosen, reduction="none")
        return errors


def _model(inputs: int, outputs: int) -> nn.Sequential:
    return dense_layers(inputs, _HIDDEN_UNITS, 1).append(nn.Linear(_HIDDEN_UNITS, outputs))


register_reward("curiosity", Curiosity)
