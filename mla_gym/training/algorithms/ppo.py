"""Proximal policy optimization (Schulman et al., 2017)."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam

from mla_gym.steps import Array
from mla_gym.training.algorithms.advantages import ReturnScale, estimate_advantages
from mla_gym.training.algorithms.learner import Learner, Metrics
from mla_gym.training.algorithms.optimizers import make_adam
from mla_gym.training.algorithms.rollout import Rollout
from mla_gym.training.networks.critics import ValueCritic
from mla_gym.training.networks.initializers import initialize_orthogonally
from mla_gym.training.networks.inputs import Inputs
from mla_gym.training.networks.parts import make_encoder
from mla_gym.training.settings.behavior import OnPolicySettings

_VALUE_WEIGHT = 0.5
_LARGEST_GRADIENT = 0.5
_STATISTICS = ("mean", "var", "count")


class Minibatch(NamedTuple):
    """The steps of one gradient step. `draws`, `picks` and `log_probs` are as in `Experience`."""

    inputs: Inputs
    draws: Tensor
    picks: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class Loss(NamedTuple):
    """PPO's loss on a minibatch, and its terms."""

    total: Tensor
    policy: Tensor
    value: Tensor
    entropy: Tensor


class PPO(Learner):
    """Goes `num_epoch` times through each `buffer_size` steps, and then drops them."""

    def loss(self, batch: Minibatch, epsilon: float, beta: float) -> Loss:
        """Return the clipped policy loss, plus the value loss, less a reward for entropy.

        As in ML-Agents, each continuous action and each branch has a ratio of its own. One ratio
        for the whole action would leave its bounds after much smaller changes, and learn less.
        """
        outputs = self.actor(batch.inputs)
        odds = self.actor.distribution(outputs, batch.inputs.masks)
        ratios = (odds.log_probs(batch.draws, batch.picks) - batch.log_probs).exp()
        advantages = batch.advantages[:, None]
        if len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        clipped = ratios.clamp(1 - epsilon, 1 + epsilon)
        policy_loss = -torch.minimum(ratios * advantages, clipped * advantages).mean()

        is_shared = self.critic.encoder is self.actor.encoder
        values = self.critic(batch.inputs, outputs.features if is_shared else None)
        value_loss = nn.functional.mse_loss(values, batch.returns)

        entropy = odds.entropy().mean()
        total = policy_loss + _VALUE_WEIGHT * value_loss - beta * entropy
        return Loss(total, policy_loss, value_loss, entropy)

    @property
    def steps_until_update(self) -> float:
        return self._steps_at_update + self._given.buffer_size - self.steps

    def state(self) -> dict[str, Array]:
        statistics = self._returns.statistics
        own = {f"returns.{name}": np.array(getattr(statistics, name)) for name in _STATISTICS}
        return super().state() | own

    def restore(self, state: Mapping[str, Array], steps: int) -> None:
        super().restore(state, steps)
        self._restore_returns(state)

    def start_from(self, state: Mapping[str, Array]) -> None:
        super().start_from(state)
        if "returns.var" in state:  # which are the units of the critic's values
            self._restore_returns(state)

    @property
    def _given(self) -> OnPolicySettings:
        assert isinstance(self.settings.hyperparameters, OnPolicySettings)
        return self.settings.hyperparameters

    def _build_networks(self) -> dict[str, nn.Module]:
        encoder = self.actor.encoder
        if not (self._given.shared_critic or self.blueprint.is_of_format_1):
            encoder = make_encoder(self.blueprint, encoder.normalizer)
        self.critic = ValueCritic(self.blueprint, encoder, self._signal.columns)
        self._returns = ReturnScale(self._signal.gamma)
        initialize_orthogonally(nn.ModuleList([self.actor, self.critic]), math.sqrt(2))
        initialize_orthogonally(self.actor.head, 0.01)
        initialize_orthogonally(self.critic.head, 0.1)
        return {"critic": self.critic}

    def _build_optimizers(self) -> list[Adam]:
        return [make_adam(self.networks.parameters())]

    def _learn(self, is_last: bool) -> Metrics:
        given = self._given
        least = given.batch_size if is_last else given.buffer_size
        if self.steps - self._steps_at_update < min(least, given.buffer_size):
            return {}
        trajectories = self._unused
        experience = self._take_as_experience(trajectories)
        is_step = experience.steps_left > 0
        self._returns.update(trajectories, experience.rewards[is_step].sum(1))
        scale = self._returns.scale
        pay = self._signal.pay(experience)
        pay = pay._replace(rewards=pay.rewards / scale)

        rollout = Rollout(experience, self.blueprint.sequence_length, self.device)
        values = rollout.values_by(self.critic)
        advantages = estimate_advantages(pay, values, experience.steps_left, given.lambd)
        metrics = self._optimize(self._minibatches(rollout, advantages, values))
        self._steps_at_update = self.steps
        self.version += 1

        metrics["Losses/Value Loss"] *= scale**2
        metrics["Policy/Extrinsic Value Estimate"] = float(values[is_step].sum(1).mean()) * scale
        return metrics

    def _minibatches(
        self, rollout: Rollout, advantages: Array, values: Array
    ) -> Iterator[Minibatch]:
        """Yield every step `num_epoch` times."""
        experience = rollout.experience
        columns = experience.draws, experience.picks, experience.log_probs
        columns_of_batch = (*columns, advantages.sum(1), advantages + values)
        for _ in range(self._given.num_epoch):
            for rows, inputs in rollout.shuffled(self._given.batch_size, self._rng):
                yield Minibatch(inputs, *(self._tensor(each[rows]) for each in columns_of_batch))

    def _optimize(self, minibatches: Iterator[Minibatch]) -> Metrics:
        """Make a gradient step on each minibatch."""
        given = self._given
        rate = self._set_learning_rate()
        epsilon = self._scheduled(given.epsilon, 0.1, given.epsilon_schedule)
        beta = self._scheduled(given.beta, 1e-5, given.beta_schedule)
        (optimizer,) = self._optimizers
        parameters = optimizer.param_groups[0]["params"]
        history = []
        for batch in minibatches:
            loss = self.loss(batch, epsilon, beta)
            optimizer.zero_grad()
            loss.total.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(parameters, _LARGEST_GRADIENT)
            optimizer.step()
            history.append((abs(loss.policy.item()), loss.value.item(), loss.entropy.item()))
        policy_losses, value_losses, entropies = np.mean(history, 0).tolist()
        if self.blueprint.actions.continuous_size:
            entropies += math.log(3)  # mlagents-learn's draws are three times the game's actions
        return {
            "Losses/Policy Loss": policy_losses,
            "Losses/Value Loss": value_losses,
            "Policy/Entropy": entropies,
            "Policy/Learning Rate": rate,
            "Policy/Epsilon": epsilon,
            "Policy/Beta": beta,
        }

    def _restore_returns(self, state: Mapping[str, Array]) -> None:
        for name in _STATISTICS:
            setattr(self._returns.statistics, name, np.float64(state[f"returns.{name}"].item()))
