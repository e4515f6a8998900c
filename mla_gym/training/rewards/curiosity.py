"""Curiosity: the intrinsic curiosity module of Pathak et al. (2017)."""

import numpy as np
import torch
from torch import Tensor, nn

from mla_gym.steps import Array
from mla_gym.training.config.signals import LearnedSignalSettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.models.dense import dense_layers
from mla_gym.training.models.encoders import Encoder
from mla_gym.training.models.parts import make_normalizer
from mla_gym.training.models.spec import Blueprint
from mla_gym.training.rewards.base import Figures, LearnedSignal

_HIDDEN_UNITS = 256
_FORWARD_WEIGHT = 2
_INVERSE_WEIGHT = 8


class Curiosity(LearnedSignal):
    """Pays for each step whose outcome a model of the game fails to foresee.

    The *inverse* model tells the action from the encodings before and after it. That teaches the
    encoder to keep what the agent can influence. The *forward* model predicts the next encoding,
    and its error is the reward.
    """

    ends_with_the_episode = False
    has_learned: Tensor

    def __init__(self, settings: LearnedSignalSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self._most_reward = 1 / abs(settings.strength or 1)
        self.encoder = Encoder(self._blueprint, make_normalizer(self._blueprint), self._layer_count)
        size = self.encoder.size
        self.inverse_model = _model(2 * size, blueprint.action_size)
        self.forward_model = _model(size + blueprint.action_size, size)
        self.register_buffer("has_learned", torch.tensor(False))

    def loss(self, experience: Experience, rows: Array) -> tuple[Tensor, Figures]:
        self.has_learned.fill_(True)
        before, actions, after = self._encode(experience, rows)
        forward_loss = self._surprise(before, actions, after).mean()
        inverse_loss = self._misjudgement(before, actions, after).mean()
        figures = {
            "Losses/Curiosity Forward Loss": forward_loss,
            "Losses/Curiosity Inverse Loss": inverse_loss,
        }
        return _FORWARD_WEIGHT * forward_loss + _INVERSE_WEIGHT * inverse_loss, figures

    def _rewards(self, experience: Experience, rows: Array) -> Tensor:
        """The errors of a model that has learned nothing yet say nothing, and earn nothing."""
        surprise = self._surprise(*self._encode(experience, rows))
        return surprise.clamp(max=self._most_reward) * self.has_learned

    def _encode(self, experience: Experience, rows: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Return the encoding before each step, its action, and the encoding after it."""
        encodings, _ = self.encoder(experience.inputs_at(np.append(rows, rows + 1), self._device))
        before, after = encodings.chunk(2)
        return before, self._actions_at(experience, rows), after

    def _surprise(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        predicted: Tensor = self.forward_model(torch.cat([before, actions], 1))
        return (predicted - after).square().sum(1) / 2

    def _misjudgement(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        """Return the squared error of the continuous actions, plus each branch's cross-entropy."""
        kinds = self._blueprint.spec.action_spec
        sizes = [kinds.continuous_size, *kinds.discrete_branches]
        means, *logits = self.inverse_model(torch.cat([before, after], 1)).split(sizes, 1)
        continuous, *one_hots = actions.split_with_sizes(sizes, 1)
        errors: Tensor = (means - continuous).square().sum(1)
        for scores, chosen in zip(logits, one_hots, strict=True):
            errors = errors + nn.functional.cross_entropy(scores, chosen, reduction="none")
        return errors


def _model(inputs: int, outputs: int) -> nn.Sequential:
    return dense_layers(inputs, _HIDDEN_UNITS, 1).append(nn.Linear(_HIDDEN_UNITS, outputs))
