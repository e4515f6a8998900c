"""Generative adversarial imitation learning (Ho and Ermon, 2016)."""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mla_gym.training.config.signals import GailSettings
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.layers import dense_layers
from mla_gym.training.rewards.base import EncodingReward, StepBatch, register_reward

_MOST_REWARD = 16
_PENALTY_WEIGHT = 10
_STEEPEST = 4  # for a logit, which is a slope of up to 1 for the probability
_CODE_SIZE = 128
_MOST_INFORMATION = 0.5
_BETA_RATE = 5e-4


class Gail(EncodingReward):
    """Rewards each step that a *discriminator* takes for one of the recorded expert's."""

    Settings = GailSettings

    def build(self) -> None:
        settings = self.settings
        assert self._recording
        self._expert = StepBatch(
            self._recording, np.flatnonzero(self._recording.steps_left), self.actions
        )
        self._ranges = [255 if sensor.dtype == "uint8" else 1 for sensor in self.sensors]
        self.encoder = self._make_encoder(layers=0)
        size = self.encoder.size + (self._model_spec.action_size + 1 if settings.use_actions else 0)
        width = settings.network.hidden_units
        self.hidden = dense_layers(size, width, self._layer_count)
        self.bottleneck = _Bottleneck(width) if settings.use_vail else None
        self.head = nn.Linear(_CODE_SIZE if settings.use_vail else width, 1)

    def compute_rewards(self, steps: StepBatch) -> Tensor:
        """Return -log(1 - D), where D is the probability that a step is the expert's."""
        logits = self.head(self._encode(self._inputs_of(steps)))
        return softplus(logits[:, 0]).clamp(max=_MOST_REWARD)

    def loss(self, steps: StepBatch) -> Tensor:
        """Return the cross-entropy of telling the two apart, plus what keeps that hard."""
        of_policy = self._inputs_of(steps)
        recorded_rows = self.rng.choice(self._expert.rows, len(steps))
        of_expert = self._inputs_of(dataclasses.replace(self._expert, rows=recorded_rows))

        # One pass takes the expert's steps, and then the two kinds of negative example.
        kinds = [of_expert, of_policy, *self._negatives(of_expert)]
        codes = self._encode(list(map(torch.cat, zip(*kinds, strict=True))))
        expert_logits, *false_logits = self.head(self._with_noise(codes)).chunk(len(kinds))
        cross_entropy = softplus(-expert_logits).mean() + softplus(torch.cat(false_logits)).mean()

        penalty = _PENALTY_WEIGHT * self._gradient_penalty(of_policy, of_expert)
        loss = cross_entropy + penalty
        metrics = {
            "Losses/GAIL Loss": cross_entropy,
            "Policy/GAIL Grad Mag Loss": penalty,
            "Policy/GAIL Policy Estimate": false_logits[0].sigmoid().mean(),
            "Policy/GAIL Expert Estimate": expert_logits.sigmoid().mean(),
        }
        if self.bottleneck:
            information = self.bottleneck.information(codes)
            beta = self.bottleneck.adjust_beta(information)
            loss = loss + beta * information
            metrics |= {"Losses/GAIL KL Loss": information, "Policy/GAIL Beta": beta}
        self.log(metrics)
        return loss

    def _inputs_of(self, steps: StepBatch) -> list[Tensor]:
        """Return what the discriminator sees: the sensors, and then any actions and endings.

        Images run from 0 to 1 here, so that the gradient penalty means the same for all inputs.
        """
        sensors = steps.experience.inputs_at(steps.rows, self._device).sensors
        inputs = [values / most for values, most in zip(sensors, self._ranges, strict=True)]
        if self.settings.use_actions:
            endings = self.tensor(steps.experience.terminated[steps.rows, None]).float()
            inputs += [self._action_vectors(steps), endings]
        return inputs

    def _negatives(self, of_expert: list[Tensor]) -> list[list[Tensor]]:
        """Return more false examples, if actions count: the expert's, each in the wrong place.

        Without them, a discriminator tells the two apart by where they have been, and by the size
        of their actions. It then never learns which action belongs to which observation.
        """
        if not self.settings.use_actions:
            return []
        *sensors, actions, endings = of_expert
        return [[*sensors, actions.roll(1, 0), endings]]

    def _encode(self, inputs: list[Tensor]) -> Tensor:
        sensors = [values * most for values, most in zip(inputs, self._ranges, strict=False)]
        features, _ = self.encoder(Inputs(sensors))
        codes: Tensor = self.hidden(torch.cat([features, *inputs[len(sensors) :]], 1))
        return self.bottleneck.means(codes) if self.bottleneck else codes

    def _with_noise(self, codes: Tensor) -> Tensor:
        if not self.bottleneck:
            return codes
        noise = self.tensor(self.rng.standard_normal(codes.shape, np.float32))
        return codes + noise * self.bottleneck.log_std.exp()

    def _gradient_penalty(self, of_policy: list[Tensor], of_expert: list[Tensor]) -> Tensor:
        """Return how much too steep the discriminator is between the two (Petzka et al., 2018).

        A discriminator with a steep edge would pay nothing for getting closer to the expert.
        """
        shares = self.tensor(self.rng.random(len(of_policy[0]), np.float32))
        mixtures = []
        for ours, theirs in zip(of_policy, of_expert, strict=True):
            mixed = ours.flatten(1).lerp(theirs.flatten(1), shares[:, None])
            mixtures.append(mixed.reshape(ours.shape).requires_grad_())
        logits = self.head(self._encode(mixtures))
        gradients = torch.autograd.grad(logits.sum(), mixtures, create_graph=True)
        slopes = torch.cat([gradient.flatten(1) for gradient in gradients], 1).norm(dim=1)
        penalty: Tensor = (slopes - _STEEPEST).relu().square().mean()
        return penalty


class _Bottleneck(nn.Module):
    """Limits what a discriminator can know of a step, by noise (Peng et al., 2019)."""

    beta: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.means = nn.Linear(inputs, _CODE_SIZE)
        self.log_std = nn.Parameter(torch.zeros(_CODE_SIZE))
        self.register_buffer("beta", torch.zeros(()))

    def information(self, means: Tensor) -> Tensor:
        """Return the codes' divergence from a standard Gaussian, doubled as ML-Agents has it."""
        log_variance = 2 * self.log_std
        return (means.square() + log_variance.exp() - log_variance - 1).sum(1).mean()

    def adjust_beta(self, information: Tensor) -> Tensor:
        """Raise the price of information while there is too much of it, and return that price."""
        excess = information.detach() - _MOST_INFORMATION
        return self.beta.add_(_BETA_RATE * excess).clamp_(min=0).clone()


register_reward("gail", Gail)
