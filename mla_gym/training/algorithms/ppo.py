"""Proximal policy optimization (Schulman et al., 2017)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mla_gym.steps import Array
from mla_gym.training.algorithms.critic_memory import CriticMemory
from mla_gym.training.algorithms.on_policy import Loss, Minibatch, OnPolicyLearner
from mla_gym.training.data.rollout_buffer import Rollout
from mla_gym.training.models.actor import Outputs
from mla_gym.training.models.critics import ValueCritic
from mla_gym.training.models.distributions import Distribution
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.parts import make_encoder


class PPO(OnPolicyLearner):
    """An actor, and a critic that values each agent's own observation."""

    def loss(self, batch: Minibatch, epsilon: float, beta: float) -> Loss:
        """Return the clipped policy loss, plus the value loss, less a reward for entropy."""
        outputs, values = self._outputs_and_values(batch.inputs)
        odds = self.actor.distribution(outputs, batch.inputs.masks)
        policy_loss = clipped_policy_loss(odds, batch, epsilon)
        entropy = odds.entropy().mean()

        value_errors = (values - batch.returns).square().mean(0)
        critic_loss = value_errors.mean() / 2
        errors = {"Losses/Value Loss": value_errors}
        return Loss(policy_loss - beta * entropy, critic_loss, policy_loss, entropy, errors)

    @property
    def _shares_encoder(self) -> bool:
        return self._given.shared_critic or self.blueprint.is_of_format_1

    def _outputs_and_values(self, inputs: Inputs) -> tuple[Outputs, Tensor]:
        if self._shares_encoder:
            outputs = self.actor(inputs)
            return outputs, self.critic(inputs, outputs.features)
        return self.actor(inputs), self.critic(inputs)

    def _build_critic(self) -> ValueCritic:
        encoder = self.actor.encoder
        if not self._shares_encoder:
            encoder = make_encoder(self.blueprint, encoder.normalizer)
            if self.blueprint.memory_size:
                self._critic_memory = CriticMemory(encoder, self.blueprint.sequence_length)
        return ValueCritic(self.blueprint, encoder, self._signals.names)

    def _estimate(self, rollout: Rollout, discounts: Array) -> Mapping[str, Array]:
        return {"Value": rollout.estimates_by(self.critic, discounts)}


def clipped_policy_loss(odds: Distribution, batch: Minibatch, epsilon: float) -> Tensor:
    """Return minus the surrogate objective, in which a ratio past its bounds gains no more.

    As in ML-Agents, each continuous action and each branch has a ratio of its own. One ratio for
    the whole action would leave its bounds after much smaller changes, and learn less.

    The bounds lie around the weights that the update began with, and an importance weight makes up
    for steps that older ones have played. That is the decoupled objective of Hilton et al. (2022).
    """
    ratios = (odds.log_probs(batch.draws, batch.picks) - batch.log_probs).exp()
    advantages = batch.advantages[:, None]
    if len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    clipped = ratios.clamp(1 - epsilon, 1 + epsilon)
    gains = torch.minimum(ratios * advantages, clipped * advantages)
    return -(batch.importance * gains).mean()
