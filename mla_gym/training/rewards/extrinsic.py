"""The game's own reward as a signal."""

from typing import NamedTuple

from mla_gym.steps import ALL, Array, Rows
from mla_gym.training.networks.experience import Experience
from mla_gym.training.settings.behavior import ExtrinsicReward


class Pay(NamedTuple):
    """What a signal gives an algorithm, with a row for each step and a column for each value.

    Attributes:
        rewards: What the step earned.
        discounts: How much the value of the next observation counts. It is 0 at a true ending.
    """

    rewards: Array
    discounts: Array


class Extrinsic:
    """Pays an agent's own reward and its group's.

    A critic values the two apart, since only the group's goes on after the agent has died.
    """

    columns = 2

    def __init__(self, settings: ExtrinsicReward) -> None:
        self.gamma = settings.gamma
        self.strength = settings.strength

    def pay(self, experience: Experience, rows: Rows = ALL) -> Pay:
        """Return the rewards and the discounts of some rows."""
        rewards = self.strength * experience.rewards[rows]
        return Pay(rewards, self.gamma * experience.bootstraps[rows])
