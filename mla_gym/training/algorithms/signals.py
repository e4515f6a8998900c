"""All reward signals of one learner, side by side."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mla_gym.steps import Array
from mla_gym.training.networks.experience import ROWS_AT_ONCE, Experience
from mla_gym.training.rewards.extrinsic import Extrinsic
from mla_gym.training.rewards.signal import Signal
from mla_gym.training.settings.behavior import ExtrinsicReward


class Pay(NamedTuple):
    """What some steps are worth, with a row for each step and a column for each signal.

    Attributes:
        rewards: What the step earned, times the signal's `strength`.
        discounts: How much the value of the next observation counts.
    """

    rewards: Array
    discounts: Array


class Signals:
    """Pays for steps by each signal that a behavior's settings name.

    Attributes:
        by_name: The signals, in the order of the columns.
    """

    def __init__(self, settings: Mapping[str, ExtrinsicReward]) -> None:
        self.by_name: dict[str, Signal] = {name: Extrinsic() for name in settings}
        self._strengths = np.array([each.strength for each in settings.values()], np.float32)
        self._gammas = np.array([each.gamma for each in settings.values()], np.float32)
        self._can_end = np.array([each.ends_with_the_episode for each in self.by_name.values()])

    def pay(self, experience: Experience, rows: Array) -> Pay:
        """Return the pay of the steps at some rows. A team goes on as long as a member does."""
        rewards = np.stack([each.rewards(experience, rows) for each in self.by_name.values()], 1)
        is_over = experience.terminated[rows] & ~experience.outlived[rows]
        return Pay(self._strengths * rewards, self._gammas * ~(is_over[:, None] & self._can_end))

    def pay_all(self, experience: Experience) -> Pay:
        """Return the pay of all rows. One that holds no step gets zeros."""
        pay = Pay(*np.zeros((2, len(experience), len(self.by_name)), np.float32))
        steps = np.flatnonzero(experience.steps_left)
        for rows in np.array_split(steps, 1 + len(steps) // ROWS_AT_ONCE):
            pay.rewards[rows], pay.discounts[rows] = self.pay(experience, rows)
        return pay

    def by_tag(self, pattern: str, figures: Array) -> dict[str, float]:
        """Return a figure of each signal, under a tag that has its name in the place of `{}`."""
        tags = [pattern.format(name.capitalize()) for name in self.by_name]
        return dict(zip(tags, figures.tolist(), strict=True))
