"""Deep Q-learning (Mnih et al., 2015), for one discrete branch with masks."""

from collections.abc import Sequence

import torch
from torch import nn

from mla_gym.errors import UsageError
from mla_gym.training.algorithms.off_policy import OffPolicyLearner, ReplayBatch
from mla_gym.training.algorithms.optimizers import Adam
from mla_gym.training.models.actor import Actor
from mla_gym.training.models.distributions import FORBIDDEN
from mla_gym.training.rewards.base import Figures, Metrics
from mla_gym.trajectories.records import Trajectory

_STEPS_BETWEEN_TARGETS = 1000
_LARGEST_GRADIENT = 10
_LAST_EXPLORATION_RATE = 0.05
_EXPLORING_SHARE = 0.3  # of max_steps, over which the rate falls from 1


class DQN(OffPolicyLearner):
    """The actor's scores are the values of the choices. Its target is a copy that lags behind."""

    @property
    def exploration_rate(self) -> float:
        return self._exploration_rate_at(self.steps)

    def gradient_step(self, batch: ReplayBatch) -> Figures:
        with torch.no_grad():
            next_values = self.target(batch.next_inputs).scores
            next_values = next_values.where(batch.next_inputs.masks, FORBIDDEN)
            returns = batch.rewards + batch.discounts * next_values.amax(1, keepdim=True)
        values = self.actor(batch.inputs).scores.gather(1, batch.picks)
        loss = nn.functional.smooth_l1_loss(values, returns)
        (optimizer,) = self._optimizers
        optimizer.descend(loss, _LARGEST_GRADIENT)
        return {"Losses/Value Loss": loss, "Policy/Extrinsic Value": values.mean()}

    def _build_networks(self) -> dict[str, nn.Module]:
        actions = self.blueprint.spec.action_spec
        if actions.continuous_size or actions.discrete_size != 1:
            raise UsageError(
                f"DQN needs one discrete branch, and this behavior has {actions}. Use ppo."
            )
        self.target = Actor(self.blueprint)
        self.target.encoder.normalizer = self.actor.encoder.normalizer
        self.target.load_state_dict(self.actor.state_dict())
        return {"target": self.target}

    def _build_optimizers(self) -> list[Adam]:
        return [Adam(self.actor.parameters())]

    def _learn(self, trajectories: Sequence[Trajectory], steps: int, is_last: bool) -> Metrics:
        before = self._steps_at_update
        metrics = super()._learn(trajectories, steps, is_last)
        if self._steps_at_update // _STEPS_BETWEEN_TARGETS > before // _STEPS_BETWEEN_TARGETS:
            self.target.load_state_dict(self.actor.state_dict())
        return metrics | {"Policy/Epsilon": self._exploration_rate_at(steps)}

    def _exploration_rate_at(self, steps: int) -> float:
        progress = min(1, steps / max(1, _EXPLORING_SHARE * self.settings.max_steps))
        return 1 + (_LAST_EXPLORATION_RATE - 1) * progress
