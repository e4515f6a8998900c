"""Deep Q-learning (Mnih et al., 2015), for one discrete branch with masks.

`OffPolicyAlgorithm` stores the new steps in a replay buffer, and calls `DQN.gradient_step` with a
random batch for each `steps_per_update` of them.
"""

import dataclasses

import torch
from torch import nn
from torch.optim import Optimizer

from mla_gym.errors import UsageError
from mla_gym.training.algorithms.base import register_algorithm
from mla_gym.training.algorithms.off_policy import OffPolicyAlgorithm, ReplayBatch
from mla_gym.training.config.hyperparameters import DQNHyperparameters
from mla_gym.training.data.experience import Experience
from mla_gym.training.models.actor import Actor
from mla_gym.training.models.distributions import MASKED_LOGIT, GreedyDistribution
from mla_gym.training.models.optimizers import adam
from mla_gym.training.models.spec import ModelSpec

_STEPS_BETWEEN_TARGETS = 1000
_MAX_GRAD_NORM = 10
_LAST_EXPLORATION_RATE = 0.05
_EXPLORING_SHARE = 0.3  # of max_steps, over which the rate falls from 1


class DQN(OffPolicyAlgorithm):
    """The actor's head holds the values of the choices. The target is a copy that lags behind."""

    Hyperparameters = DQNHyperparameters

    def learn(self, experience: Experience) -> None:
        super().learn(experience)
        period_before = self.steps_before_update // _STEPS_BETWEEN_TARGETS
        if self.steps_after_update // _STEPS_BETWEEN_TARGETS > period_before:
            self.target.load_state_dict(self.actor.state_dict())
        self.log({"Policy/Epsilon": self._exploration_rate_at(self.steps_after_update)})

    def gradient_step(self, batch: ReplayBatch) -> None:
        # A choice is worth its reward, plus the target's value of the best allowed choice after it.
        with torch.no_grad():
            next_values = self.target(batch.next_inputs).head  # (batch, choices)
            next_values = next_values.where(batch.next_inputs.masks, MASKED_LOGIT)
            returns = batch.rewards + batch.discounts * next_values.amax(1, keepdim=True)
        values = self.actor(batch.inputs).head.gather(1, batch.discrete_actions)  # (batch, 1)
        loss = nn.functional.smooth_l1_loss(values, returns)

        (optimizer,) = self.optimizers
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self.actor.parameters(), _MAX_GRAD_NORM)
        optimizer.step()
        self.log({"Losses/Value Loss": loss, "Policy/Extrinsic Value": values.mean()})

    @property
    def exploration_rate(self) -> float:
        return self._exploration_rate_at(self.steps)

    def _exploration_rate_at(self, steps: int) -> float:
        progress = min(1, steps / max(1, _EXPLORING_SHARE * self.settings.max_steps))
        return 1 + (_LAST_EXPLORATION_RATE - 1) * progress

    # The networks.

    @classmethod
    def adjust(cls, model_spec: ModelSpec) -> ModelSpec:
        actions = model_spec.actions
        if actions.continuous_size or actions.discrete_size != 1:
            raise UsageError(
                f"DQN needs one discrete branch, and this behavior has {actions}. Use ppo."
            )
        return dataclasses.replace(model_spec, distribution=GreedyDistribution)

    def build_networks(self) -> dict[str, nn.Module]:
        self.target = Actor(self.model_spec)
        self.target.encoder.normalizer = self.actor.encoder.normalizer
        self.target.load_state_dict(self.actor.state_dict())
        return {"target": self.target}

    def build_optimizers(self) -> list[Optimizer]:
        return [adam(self.actor.parameters())]


register_algorithm("dqn", DQN)
