"""Generative adversarial imitation learning (Ho and Ermon, 2016)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mla_gym.steps import Array
from mla_gym.training.config.signals import GailSettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.models.dense import dense_layers
from mla_gym.training.models.encoders import Encoder
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.parts import make_normalizer
from mla_gym.training.models.spec import Blueprint
from mla_gym.training.rewards.base import Figures, LearnedSignal

_MOST_REWARD = 16
_PENALTY_WEIGHT = 10
_STEEPEST = 4  # for a logit, which is a slope of up to 1 for the probability
_CODE_SIZE = 128
_MOST_INFORMATION = 0.5
_BETA_RATE = 5e-4


class Gail(LearnedSignal):
    """Pays for each step that a *discriminator* takes for one of the recorded expert's.

    Args:
        settings: Its section of the trainer file.
        blueprint: The behavior's networks.
        recording: The expert's steps.
        rng: Draws those, and the mixtures for the penalty.
    """

    def __init__(
        self,
        settings: GailSettings,
        blueprint: Blueprint,
        recording: Experience,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(settings, blueprint)
        self._uses_actions = settings.use_actions
        self._recording = recording
        self._recorded_rows = np.flatnonzero(recording.steps_left)
        self._rng = rng
        self._ranges = [255 if each.dtype == "uint8" else 1 for each in blueprint.sensors]
        self.encoder = Encoder(self._blueprint, make_normalizer(self._blueprint), layers=0)
        size = self.encoder.size + (blueprint.action_size + 1 if settings.use_actions else 0)
        width = settings.network.hidden_units
        self.hidden = dense_layers(size, width, self._layer_count)
        self.bottleneck = _Bottleneck(width) if settings.use_vail else None
        self.head = nn.Linear(_CODE_SIZE if settings.use_vail else width, 1)

    def loss(self, experience: Experience, rows: Array) -> tuple[Tensor, Figures]:
        """Return the cross-entropy of telling the two apart, plus what keeps that hard."""
        of_policy = self._evidence(experience, rows)
        recorded_rows = self._rng.choice(self._recorded_rows, len(rows))
        of_expert = self._evidence(self._recording, recorded_rows)
        kinds = [of_expert, of_policy, *self._decoys(of_expert)]
        codes = self._encode(list(map(torch.cat, zip(*kinds, strict=True))))
        expert_logits, *false_logits = self.head(self._blurred(codes)).chunk(len(kinds))
        entropy = softplus(-expert_logits).mean() + softplus(torch.cat(false_logits)).mean()
        penalty = _PENALTY_WEIGHT * self._gradient_penalty(of_policy, of_expert)
        loss = entropy + penalty
        figures = {
            "Losses/GAIL Loss": entropy,
            "Policy/GAIL Grad Mag Loss": penalty,
            "Policy/GAIL Policy Estimate": false_logits[0].sigmoid().mean(),
            "Policy/GAIL Expert Estimate": expert_logits.sigmoid().mean(),
        }
        if self.bottleneck:
            information = self.bottleneck.information(codes)
            beta = self.bottleneck.adjust_beta(information)
            loss = loss + beta * information
            figures |= {"Losses/GAIL KL Loss": information, "Policy/GAIL Beta": beta}
        return loss, figures

    def _rewards(self, experience: Experience, rows: Array) -> Tensor:
        """Return -log(1 - D), where D is the probability of "expert"."""
        logits = self.head(self._encode(self._evidence(experience, rows)))
        return softplus(logits[:, 0]).clamp(max=_MOST_REWARD)

    def _evidence(self, experience: Experience, rows: Array) -> list[Tensor]:
        """Return what the discriminator sees: the sensors, and then any actions and endings."""
        sensors = experience.inputs_at(rows, self._device).sensors
        evidence = [values / most for values, most in zip(sensors, self._ranges, strict=True)]
        if self._uses_actions:
            endings = self._tensor(experience.terminated[rows, None]).float()
            evidence += [self._actions_at(experience, rows), endings]
        return evidence

    def _decoys(self, of_expert: list[Tensor]) -> list[list[Tensor]]:
        """Return more false examples, if actions count: the expert's, each in the wrong place.

        Without them, a discriminator tells the two apart by where they have been, and by the size
        of their actions. It then never learns which action belongs to which observation.
        """
        if not self._uses_actions:
            return []
        *sensors, actions, endings = of_expert
        return [[*sensors, actions.roll(1, 0), endings]]

    def _encode(self, evidence: list[Tensor]) -> Tensor:
        sensors = [values * most for values, most in zip(evidence, self._ranges, strict=False)]
        features, _ = self.encoder(Inputs(sensors))
        codes: Tensor = self.hidden(torch.cat([features, *evidence[len(sensors) :]], 1))
        return self.bottleneck.means(codes) if self.bottleneck else codes

    def _blurred(self, codes: Tensor) -> Tensor:
        if not self.bottleneck:
            return codes
        noise = self._tensor(self._rng.standard_normal(codes.shape, np.float32))
        return codes + noise * self.bottleneck.log_std.exp()

    def _gradient_penalty(self, of_policy: list[Tensor], of_expert: list[Tensor]) -> Tensor:
        """Return how much too steep the discriminator is between the two (Petzka et al., 2018).

        A discriminator with a steep edge would pay nothing for getting closer to the expert.
        """
        shares = self._tensor(self._rng.random(len(of_policy[0]), np.float32))
        mixtures = []
        for ours, theirs in zip(of_policy, of_expert, strict=True):
            mixed = ours.flatten(1).lerp(theirs.flatten(1), shares[:, None])
            mixtures.append(mixed.reshape(ours.shape).requires_grad_())
        logits = self.head(self._encode(mixtures))
        gradients = torch.autograd.grad(logits.sum(), mixtures, create_graph=True)
        slopes = torch.cat([each.flatten(1) for each in gradients], 1).norm(dim=1)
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
