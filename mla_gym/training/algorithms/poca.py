"""Multi-agent posthumous credit assignment, or MA-POCA (Cohen et al., 2022).

The actor is PPO's, and sees only its own observation. The critic sees the living team. An agent's
advantage is the team's return less a baseline that knows every action but the agent's own. When an
agent dies, the value of those who live on stands for the rest of its return.
"""

from collections.abc import Mapping

import torch

from mla_gym.errors import warn
from mla_gym.steps import Array
from mla_gym.training.algorithms.on_policy import Loss, Minibatch, OnPolicyLearner
from mla_gym.training.algorithms.ppo import clipped_policy_loss
from mla_gym.training.data.rollout_buffer import Rollout
from mla_gym.training.models.critics import TeamCritic


class POCA(OnPolicyLearner):
    """An actor, and a critic that gives a team's value and each member's baseline."""

    def loss(self, batch: Minibatch, epsilon: float, beta: float) -> Loss:
        """Return PPO's loss with one more term, by which the baseline learns the returns too."""
        odds = self.actor.distribution(self.actor(batch.inputs), batch.inputs.masks)
        policy_loss = clipped_policy_loss(odds, batch, epsilon)

        values, baselines = self.critic(batch.inputs)
        value_errors = (values - batch.returns).square().mean(0)
        baseline_errors = (baselines - batch.returns).square().mean(0)

        entropy = odds.entropy().mean()
        critic_loss = value_errors.mean() / 2 + baseline_errors.mean() / 4
        errors = {"Losses/Value Loss": value_errors, "Losses/Baseline Loss": baseline_errors}
        return Loss(policy_loss - beta * entropy, critic_loss, policy_loss, entropy, errors)

    def _build_critic(self) -> TeamCritic:
        if self._given.shared_critic:
            warn("shared_critic is ignored. The critic of poca is a network of its own.")
        return TeamCritic(self.blueprint, self.actor.encoder.normalizer, self._signals.names)

    def _estimate(self, rollout: Rollout, discounts: Array) -> Mapping[str, Array]:
        both = rollout.estimates_by(lambda inputs: torch.stack(self.critic(inputs), 1), discounts)
        return {"Value": both[:, 0], "Baseline": both[:, 1]}
