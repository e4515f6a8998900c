"""What PPO and POCA share: an update on each `buffer_size` steps, which are then dropped."""

import abc
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mla_gym.steps import Array
from mla_gym.training.algorithms.base import Learner
from mla_gym.training.algorithms.critic_memory import CriticMemory
from mla_gym.training.algorithms.optimizers import Adam
from mla_gym.training.algorithms.returns import (
    ReturnScale,
    centred_by_version,
    estimate_advantages,
    value_offsets,
)
from mla_gym.training.config.behavior import OnPolicySettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.data.rollout_buffer import Rollout
from mla_gym.training.models.critics import TeamCritic, ValueCritic
from mla_gym.training.models.initializers import initialize_normally, initialize_orthogonally
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.weights import as_part, part_of
from mla_gym.training.rewards.base import Metrics, detached, mean_metrics
from mla_gym.training.rewards.signals import Pay
from mla_gym.trajectories.records import Trajectory

_LARGEST_GRADIENT = 0.5
_LEAST_REACH = 64  # the steps over which a reward is credited, however many agents there are
_LOG_OF_MOST_IMPORTANCE = math.log(2)


class Minibatch(NamedTuple):
    """The steps of one gradient step. `draws` and `picks` are as in `Experience`.

    Attributes:
        log_probs: Those of each draw and each pick, under the weights that the update began with.
        importance: How many times as likely each was under those as under the weights that chose
            it. This is 1 unless the game has played on during the last update.
        advantages: Those of all signals together.
        returns: A column for each signal, in the units of the critic.
    """

    inputs: Inputs
    draws: Tensor
    picks: Tensor
    log_probs: Tensor
    importance: Tensor
    advantages: Tensor
    returns: Tensor


class Loss(NamedTuple):
    """The loss on a minibatch, and its terms.

    Attributes:
        of_actor: With `of_critic`, the two parts whose sum is minimised.
        errors: The critic's mean squared error for each signal, by the tag of what it estimates.
    """

    of_actor: Tensor
    of_critic: Tensor
    policy: Tensor
    entropy: Tensor
    errors: dict[str, Tensor]


class OnPolicyLearner(Learner):
    """Goes `num_epoch` times through each `buffer_size` steps."""

    _critic_memory: CriticMemory | None = None

    @abc.abstractmethod
    def loss(self, batch: Minibatch, epsilon: float, beta: float) -> Loss:
        """Return the loss of the actor and the critic together."""

    @property
    def steps_between_updates(self) -> float:
        return self._given.buffer_size

    @property
    def min_trajectory_length(self) -> int:
        reach = min(self.settings.time_horizon, _LEAST_REACH)
        return max(reach, self.blueprint.sequence_length)

    def bytes_needed(self, agents: int) -> float:
        # All agents' trajectories may become long enough at once.
        steps = min(self._given.buffer_size + agents * self.min_trajectory_length, self.last_step)
        pictures, numbers = self.blueprint.bytes_of_a_step
        played = (1 + self.settings.policy_lag) * (pictures + numbers)
        copied = 2 * numbers  # into the update's table, and from there for the normaliser
        return steps * (played + copied) + self._bytes_of_a_batch()

    def state(self) -> dict[str, Array]:
        state = super().state()
        for signal, returns in self._returns.items():
            state |= as_part(f"returns.{signal}", returns.state())
        return state

    @property
    def _given(self) -> OnPolicySettings:
        assert isinstance(self.settings.hyperparameters, OnPolicySettings)
        return self.settings.hyperparameters

    @abc.abstractmethod
    def _build_critic(self) -> ValueCritic | TeamCritic:
        """Make the critic."""

    @abc.abstractmethod
    def _estimate(self, rollout: Rollout, discounts: Array) -> Mapping[str, Array]:
        """Return the critic's "Value" of each row, and its "Baseline" if that is another."""

    def _build_networks(self) -> dict[str, nn.Module]:
        self.critic = self._build_critic()
        signals = self.settings.reward_signals.in_use.items()
        self._returns = {name: ReturnScale(each.gamma) for name, each in signals}
        both = nn.ModuleList([self.actor, self.critic])
        if self.blueprint.memory_size:
            # With the usual gains below, an LSTM learns much later. These are those of ML-Agents.
            initialize_normally(both, 1)
            initialize_orthogonally(self.actor.head, 0.1)
        else:
            initialize_orthogonally(both, math.sqrt(2))
            initialize_orthogonally(self.actor.head, 0.01)
        initialize_orthogonally(self.critic.heads, 0)
        return {"critic": self.critic}

    def _build_optimizers(self) -> list[Adam]:
        return [Adam(nn.ModuleList([self.actor, self.critic]).parameters())]

    def _load_networks(self, state: Mapping[str, Array]) -> list[str]:
        misfits = super()._load_networks(state)
        for signal, returns in self._returns.items():
            if "critic" not in misfits and (stored := part_of(state, f"returns.{signal}")):
                returns.restore(stored)
        return misfits

    def _learn(self, trajectories: Sequence[Trajectory], steps: int, is_last: bool) -> Metrics:
        """Make an update for each `buffer_size` steps. Many agents may bring several at once."""
        given = self._given
        count = sum(map(len, trajectories))
        if count < (min(given.batch_size, given.buffer_size) if is_last else 1):
            return {}
        shares = _split_by_agent(trajectories, count // given.buffer_size, self._rng)
        schedule = np.linspace(self._steps_at_update, steps, len(shares) + 1).astype(int).tolist()
        history = []
        for share, steps_after in zip(shares, schedule[1:], strict=True):
            history.append(self._learn_from(share))
            self._steps_at_update = steps_after
        tags = dict.fromkeys(tag for metrics in history for tag in metrics)
        return {tag: statistics.fmean(m[tag] for m in history if tag in m) for tag in tags}

    def _learn_from(self, trajectories: Sequence[Trajectory]) -> Metrics:
        given = self._given
        versions = np.concatenate([each.choices.versions for each in trajectories])
        is_stale = np.any(versions != self.version)
        experience = self._take_experience(trajectories)
        rollout = Rollout(
            experience.kept_on(self.device), self.blueprint.sequence_length, self.device
        )
        # The normalisers change only afterwards, so that the clipping bounds their shift too.
        log_probs = rollout.log_probs_by(self.actor) if is_stale else experience.log_probs
        self._update_normalizers(experience)

        if self._critic_memory:
            rollout.experience = self._critic_memory.added_to(
                rollout.experience, trajectories, self.device
            )
        experience = rollout.experience
        is_step = experience.steps_left > 0
        pay = self._signals.pay_all(experience)
        scales = self._update_scales(trajectories, pay.rewards[is_step])
        estimates = self._centred_estimates(rollout, pay, scales)
        values = estimates["Value"]
        returns = values + estimate_advantages(pay, values, experience.steps_left, given.lambd)
        advantages = (returns - estimates.get("Baseline", values)).sum(1)
        if is_stale:
            advantages[is_step] = centred_by_version(advantages[is_step], versions)
        minibatches = self._minibatches(rollout, log_probs, advantages, returns / scales)
        metrics = self._optimize(minibatches, scales)
        metrics |= self._signals.sum_up(trajectories, pay) | self._train_signals(experience)
        if self._cloning:
            metrics |= mean_metrics([self._cloning.update(self._steps_at_update)])
        self.version += 1

        for kind, each in estimates.items():
            means = each[is_step].mean(0).tolist()
            metrics |= self._signals.by_tag(f"Policy/{{}} {kind} Estimate", means)
        return metrics

    def _update_scales(self, trajectories: Sequence[Trajectory], rewards: Array) -> Array:
        """Take in the rewards of new steps, and return the unit of each signal's values."""
        for (signal, returns), own in zip(self._returns.items(), rewards.T, strict=True):
            is_first = returns.is_empty
            returns.update(trajectories, own)
            if is_first:  # a head from mlagents-learn is in the game's units, and a new one is 0
                for parameter in self.critic.heads[signal].parameters():
                    parameter.data /= returns.scale
        return np.array([returns.scale for returns in self._returns.values()], np.float32)

    def _centred_estimates(self, rollout: Rollout, pay: Pay, scales: Array) -> dict[str, Array]:
        """Move the critic's estimates to their right level, and return them in the game's units."""
        scaled = self._estimate(rollout, pay.discounts)
        offsets = value_offsets(pay, scales * scaled["Value"], rollout.experience.steps_left)
        for head, offset in zip(self.critic.heads.values(), offsets / scales, strict=True):
            head.get_parameter("bias").data += float(offset)
        return {kind: scales * each + offsets for kind, each in scaled.items()}

    def _train_signals(self, experience: Experience) -> Metrics:
        """Take the signals' networks through the steps, as often as the actor went through them."""
        if not self._signals.learned:
            return {}
        steps = np.flatnonzero(experience.steps_left)
        count = max(1, len(steps) // self._given.batch_size)
        history = [
            self._signals.learn(experience, rows)
            for _ in range(self._given.num_epoch)
            for rows in self._until_cancelled(np.array_split(self._rng.permutation(steps), count))
        ]
        return mean_metrics(history)

    def _minibatches(
        self, rollout: Rollout, log_probs: Array, advantages: Array, returns: Array
    ) -> Iterator[Minibatch]:
        """Yield every step `num_epoch` times."""
        experience = rollout.experience
        importance = np.exp(np.minimum(log_probs - experience.log_probs, _LOG_OF_MOST_IMPORTANCE))
        columns = experience.draws, experience.picks, log_probs, importance, advantages, returns
        tensors = list(map(self._tensor, columns))
        for _ in range(self._given.num_epoch):
            for rows, inputs in rollout.shuffled(self._given.batch_size, self._rng):
                places = self._tensor(rows)
                yield Minibatch(inputs, *(each.index_select(0, places) for each in tensors))

    def _optimize(self, minibatches: Iterator[Minibatch], scales: Array) -> Metrics:
        """Make a gradient step on each minibatch, and return figures in mlagents-learn's units."""
        given = self._given
        rate = self._set_learning_rate()
        epsilon = self._scheduled(given.epsilon, 0.1, given.epsilon_schedule)
        beta = self._scheduled(given.beta, 1e-5, given.beta_schedule)
        variances = self._tensor(scales) ** 2
        history = []
        for batch in self._until_cancelled(minibatches):
            loss = self.loss(batch, epsilon, beta)
            self._descend(loss)
            with torch.no_grad():
                figures = {tag: (each * variances).mean() for tag, each in loss.errors.items()}
                figures["Losses/Policy Loss"] = loss.policy.abs()
                figures["Policy/Entropy"] = loss.entropy
            history.append(detached(figures))
        metrics = mean_metrics(history)
        if self.blueprint.actions.continuous_size:
            metrics["Policy/Entropy"] += math.log(3)  # its draws are three times the game's actions
        return metrics | {
            "Policy/Learning Rate": rate,
            "Policy/Epsilon": epsilon,
            "Policy/Beta": beta,
        }

    def _descend(self, loss: Loss) -> None:
        (optimizer,) = self._optimizers
        optimizer.descend(loss.of_actor + loss.of_critic, _LARGEST_GRADIENT)


def _split_by_agent(
    trajectories: Sequence[Trajectory], count: int, rng: np.random.Generator
) -> list[Sequence[Trajectory]]:
    """Deal the agents out at random, each with all its trajectories in their order."""
    if count < 2:
        return [trajectories]
    agents = list(dict.fromkeys(trajectory.agent_id for trajectory in trajectories))
    places = dict(zip(agents, (rng.permutation(len(agents)) % count).tolist(), strict=True))
    shares: list[list[Trajectory]] = [[] for _ in range(min(count, len(agents)))]
    for trajectory in trajectories:
        shares[places[trajectory.agent_id]].append(trajectory)
    return list(shares)
