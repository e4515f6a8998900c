"""All reward signals of one learner, side by side."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from mla_gym.errors import UsageError
from mla_gym.steps import Array, all_finite
from mla_gym.training.config.signals import REWARDS, RewardSignals
from mla_gym.training.data.experience import ROWS_AT_ONCE, Experience
from mla_gym.training.models.optimizers import adam, checked_loss
from mla_gym.training.models.spec import ModelSpec
from mla_gym.training.rewards.base import EncodingReward, Reward, StepBatch
from mla_gym.trajectories.records import Trajectory

_Metric = TypeVar("_Metric")


class Rewards(NamedTuple):
    """What some steps are worth. Both arrays are (steps, signals).

    Attributes:
        rewards: What the step earned, times the signal's `strength`.
        discounts: How much the value of the next observation counts: `gamma`, or 0 at an ending.
    """

    rewards: Array
    discounts: Array


class Signals:
    """Computes the rewards of a behavior's signals, and trains those that learn.

    Args:
        settings: The behavior's `reward_signals`.
        model_spec: Its networks.
        recordings: The steps in each recording that the settings name, by its path.
        rng: The source of the signals' chance.

    Attributes:
        names: The names of all signals, in the order of the columns.
        learned: The signals that have networks, by their names.
        optimizers: The optimizer of each signal that has networks, once those are on their device.
    """

    def __init__(
        self,
        settings: RewardSignals,
        model_spec: ModelSpec,
        recordings: Mapping[str, Experience],
        rng: np.random.Generator,
    ) -> None:
        in_use = settings.in_use
        self.names = list(in_use)
        self.learned: dict[str, Reward] = {}
        self.optimizers: list[torch.optim.Optimizer] = []
        self._actions = model_spec.behavior.action_spec
        self._functions = {name: REWARDS[name] for name in in_use}
        for name, own in in_use.items():
            if isinstance(REWARDS[name], type):
                recording = recordings.get(getattr(own, "demo_path", ""))
                self.learned[name] = REWARDS[name](own, model_spec, rng, recording)
                self._functions[name] = self.learned[name].compute_rewards
        for name, signal in self.learned.items():
            if not any(parameter.requires_grad for parameter in signal.parameters()):
                raise UsageError(
                    f"The reward {name!r} has no weights to learn. Make its layers in build(), or "
                    "register a function."
                )
            if isinstance(signal, EncodingReward):
                signal.initialize()
        self._strengths = np.array([own.strength for own in in_use.values()], np.float32)
        self._gammas = np.array([own.gamma for own in in_use.values()], np.float32)
        can_end = [getattr(REWARDS[name], "ends_with_the_episode", True) for name in in_use]
        self._can_end = np.array(can_end)
        self._open_totals: dict[int, Array] = {}  # of the episodes that go on, by agent id
        self._ended_totals: list[Array] = []

    def build_optimizers(self) -> None:
        """Make the `optimizers`. The networks must be on their device."""
        self.optimizers = [
            adam(signal.parameters(), signal.settings.learning_rate)
            for signal in self.learned.values()
        ]

    def compute_rewards(self, experience: Experience, rows: Array) -> Rewards:
        """Return what the steps at some rows are worth."""
        steps = StepBatch(experience, rows, self._actions)
        rewards = np.stack([self._rewards_of(name, steps) for name in self.names], 1)
        # A team goes on as long as a member does.
        is_over = experience.terminated[rows] & ~experience.outlived[rows]
        discounts = self._gammas * ~(is_over[:, None] & self._can_end)
        return Rewards(self._strengths * rewards, discounts)

    def compute_all_rewards(self, experience: Experience) -> Rewards:
        """Return what all rows of new experience are worth. A row that holds no step gets zeros."""
        rewards, discounts = np.zeros((2, len(experience), len(self.names)), np.float32)
        step_rows = np.flatnonzero(experience.steps_left)
        for rows in np.array_split(step_rows, 1 + len(step_rows) // ROWS_AT_ONCE):
            rewards[rows], discounts[rows] = self.compute_rewards(experience, rows)
        if self.names != ["extrinsic"]:  # whose totals the reports have from the episodes
            self._add_to_episodes(experience, rewards)
        return Rewards(rewards, discounts)

    def check_plugins(self, trajectories: Sequence[Trajectory]) -> None:
        """Try each reward of a plugin on some first steps, so that a fault shows at once."""
        if names := [name for name in self.names if name in REWARDS.of_plugins]:
            experience = Experience.of(trajectories, self._actions)
            rows = np.flatnonzero(experience.steps_left)[:ROWS_AT_ONCE]
            for name in names:
                self._rewards_of(name, StepBatch(experience, rows, self._actions))

    def learn(self, experience: Experience, rows: Array) -> dict[str, Tensor]:
        """Make a gradient step with each signal's networks, on the steps at some rows."""
        steps = StepBatch(experience, rows, self._actions)
        metrics: dict[str, Tensor] = {}
        for (name, signal), optimizer in zip(self.learned.items(), self.optimizers, strict=True):
            signal.logged = {}
            loss = checked_loss(signal.loss(steps), f"the reward {name!r}")
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            metrics |= signal.logged or {f"Losses/{name.capitalize()} Loss": loss}
        return metrics

    def take_episode_rewards(self) -> dict[str, float]:
        """Return each signal's mean total in the episodes that have ended since the last call."""
        totals, self._ended_totals = self._ended_totals, []
        means = self.by_tag("Policy/{} Reward", np.mean(totals, 0).tolist()) if totals else {}
        means.pop("Policy/Extrinsic Reward", None)
        return means

    def by_tag(self, pattern: str, metrics: Iterable[_Metric]) -> dict[str, _Metric]:
        """Return a metric of each signal, under a tag that has its name in the place of `{}`."""
        tags = [pattern.format(name.capitalize()) for name in self.names]
        return dict(zip(tags, metrics, strict=True))

    @torch.no_grad()
    def _rewards_of(self, name: str, steps: StepBatch) -> Array:
        found = self._functions[name](steps)
        rewards = np.asarray(found.numpy(force=True) if isinstance(found, Tensor) else found)
        if rewards.shape != (len(steps),):
            raise UsageError(
                f"The reward {name!r} must return one number for each step, in the shape "
                f"({len(steps)},). It has returned {_describe(found, rewards)}."
            )
        rewards = rewards.astype(np.float32, copy=False)
        # A built-in signal gives NaN only once it has diverged, which the learner then tells of.
        if not all_finite(rewards) and name in REWARDS.of_plugins:
            raise UsageError(
                f"The reward {name!r} has returned NaN or infinity. Look for a division by 0, or "
                "for a root or a logarithm of a value that may be negative."
            )
        return rewards

    def _add_to_episodes(self, experience: Experience, rewards: Array) -> None:
        trajectories = experience.trajectories
        first_rows = np.cumsum([0, *(len(trajectory) + 1 for trajectory in trajectories[:-1])])
        totals = np.add.reduceat(rewards, first_rows)  # (trajectories, signals)
        for trajectory, total in zip(trajectories, totals, strict=True):
            earlier = self._open_totals.pop(trajectory.agent_id, 0)
            total = total if trajectory.starts_episode else total + earlier
            if trajectory.terminated or trajectory.truncated:
                self._ended_totals.append(total)
            else:
                self._open_totals[trajectory.agent_id] = total


def _describe(found: object, rewards: Array) -> str:
    return "None" if found is None else f"the shape {rewards.shape}"
