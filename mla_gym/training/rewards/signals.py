"""All reward signals of one learner, side by side."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from mla_gym.steps import Array
from mla_gym.training.algorithms.optimizers import Adam
from mla_gym.training.config.signals import RewardSignals
from mla_gym.training.data.experience import ROWS_AT_ONCE, Experience
from mla_gym.training.models.initializers import initialize_normally
from mla_gym.training.models.spec import Blueprint
from mla_gym.training.rewards.base import Figures, LearnedSignal, Metrics, Signal, detached
from mla_gym.training.rewards.curiosity import Curiosity
from mla_gym.training.rewards.extrinsic import Extrinsic
from mla_gym.training.rewards.gail import Gail
from mla_gym.training.rewards.rnd import Rnd
from mla_gym.trajectories.records import Trajectory

_Figure = TypeVar("_Figure")


class Pay(NamedTuple):
    """What some steps are worth, with a row for each step and a column for each signal.

    Attributes:
        rewards: What the step earned, times the signal's `strength`.
        discounts: How much the value of the next observation counts.
    """

    rewards: Array
    discounts: Array


class Signals:
    """Pays for steps by each signal that a behavior's settings name, and trains their networks.

    Args:
        settings: The behavior's `reward_signals`.
        blueprint: Its networks.
        recordings: The steps in each recording that the settings name, by its path.
        rng: The source of the signals' chance.

    Attributes:
        learned: The signals that have networks, by name.
        names: Those of all signals, in the order of the columns.
        optimizers: One for each that has networks.
    """

    def __init__(
        self,
        settings: RewardSignals,
        blueprint: Blueprint,
        recordings: Mapping[str, Experience],
        rng: np.random.Generator,
    ) -> None:
        self.learned: dict[str, LearnedSignal] = {}
        if settings.curiosity:
            self.learned["curiosity"] = Curiosity(settings.curiosity, blueprint)
        if settings.rnd:
            self.learned["rnd"] = Rnd(settings.rnd, blueprint)
        if settings.gail:
            recording = recordings[settings.gail.demo_path]
            self.learned["gail"] = Gail(settings.gail, blueprint, recording, rng)
        for signal in self.learned.values():
            initialize_normally(signal, 1)  # as in ML-Agents, so that `strength` means the same
        in_use = settings.in_use
        self.names = list(in_use)
        self._all: list[Signal] = [self.learned.get(name, Extrinsic()) for name in in_use]
        self._strengths = np.array([each.strength for each in in_use.values()], np.float32)
        self._gammas = np.array([each.gamma for each in in_use.values()], np.float32)
        self._can_end = np.array([each.ends_with_the_episode for each in self._all])
        self._open_totals: dict[int, Array] = {}  # by agent id
        self.optimizers = [
            Adam(signal.parameters(), getattr(settings, name).learning_rate)
            for name, signal in self.learned.items()
        ]

    def pay(self, experience: Experience, rows: Array) -> Pay:
        """Return the pay of the steps at some rows. A team goes on as long as a member does."""
        rewards = np.stack([each.rewards(experience, rows) for each in self._all], 1)
        is_over = experience.terminated[rows] & ~experience.outlived[rows]
        return Pay(self._strengths * rewards, self._gammas * ~(is_over[:, None] & self._can_end))

    def pay_all(self, experience: Experience) -> Pay:
        """Return the pay of all rows. One that holds no step gets zeros."""
        pay = Pay(*np.zeros((2, len(experience), len(self.names)), np.float32))
        steps = np.flatnonzero(experience.steps_left)
        for rows in np.array_split(steps, 1 + len(steps) // ROWS_AT_ONCE):
            pay.rewards[rows], pay.discounts[rows] = self.pay(experience, rows)
        return pay

    def learn(self, experience: Experience, rows: Array) -> Figures:
        """Make a gradient step with each signal's networks, on the steps at some rows."""
        figures: Figures = {}
        for signal, optimizer in zip(self.learned.values(), self.optimizers, strict=True):
            loss, own = signal.loss(experience, rows)
            optimizer.descend(loss)
            figures |= detached(own)
        return figures

    def sum_up(self, trajectories: Sequence[Trajectory], pay: Pay) -> Metrics:
        """Return the mean that each learned signal has paid in the episodes which these end."""
        if not self.learned:
            return {}
        starts = np.cumsum([0, *(len(each) + 1 for each in trajectories[:-1])])
        totals = []
        for trajectory, total in zip(
            trajectories, np.add.reduceat(pay.rewards, starts), strict=True
        ):
            earlier = self._open_totals.pop(trajectory.agent_id, 0)
            total = total if trajectory.starts_episode else total + earlier
            if trajectory.terminated or trajectory.truncated:
                totals.append(total)
            else:
                self._open_totals[trajectory.agent_id] = total
        means = self.by_tag("Policy/{} Reward", np.mean(totals, 0).tolist()) if totals else {}
        means.pop("Policy/Extrinsic Reward", None)  # which the reports have from the episodes
        return means

    def by_tag(self, pattern: str, figures: Iterable[_Figure]) -> dict[str, _Figure]:
        """Return a figure of each signal, under a tag that has its name in the place of `{}`."""
        tags = [pattern.format(name.capitalize()) for name in self.names]
        return dict(zip(tags, figures, strict=True))
