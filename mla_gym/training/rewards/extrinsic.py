"""The game's own reward as a signal."""

from mla_gym.steps import Array
from mla_gym.training.data.experience import Experience
from mla_gym.training.rewards.base import Signal


class Extrinsic(Signal):
    """Pays an agent's own reward and its group's, and under POCA also its teammates' own."""

    def rewards(self, experience: Experience, rows: Array) -> Array:
        rewards: Array = experience.rewards[rows]
        return rewards
