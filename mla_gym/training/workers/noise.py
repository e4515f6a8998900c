"""The noise with which a worker samples continuous actions.

A body's inertia averages away noise that is new at each decision. The agent then hardly strays from
its habits, and settles on the first gait that pays. Noise that lasts takes it further, and makes it
learn to recover (Eberhard et al., 2023). But in a game whose actions must change quickly, such
noise only throws the agent over. So the noise lasts about as long as the policy's own actions do.
"""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from mla_gym.steps import Array
from mla_gym.trajectories.episode import OpenEpisode

_DECISIONS_OF_AN_ESTIMATE = 160
# The noise is this much steadier than the actions. With 1, fewer runs learned to keep a balance.
_GAIN = 1.4


class ActionNoise:
    """Standard normal noise, of which a part lasts from an agent's decision to its next.

    Args:
        size: The number of continuous actions.
        max_correlation: The limit of `correlation`. With 0, all noise is new.
        rng: Draws the noise.

    Attributes:
        correlation: That of one decision's noise with the next one's, within an episode.
    """

    def __init__(self, size: int, max_correlation: float, rng: np.random.Generator) -> None:
        self.correlation = 0.0
        self._size = size
        self._max_correlation = max_correlation
        self._rng = rng
        self._last_noise = WeakKeyDictionary[OpenEpisode, Array]()
        self._last_likeliest = WeakKeyDictionary[OpenEpisode, Array]()
        self._decisions: list[tuple[Array, Array, Array]] = []  # since the last estimate

    @property
    def may_last(self) -> bool:
        """Whether it has any use for `follow`."""
        return bool(self._max_correlation and self._size)

    def draw(self, episodes: Sequence[OpenEpisode]) -> Array:
        """Return (agents, size): the noise of the next decision in each of some episodes."""
        noise = self._rng.standard_normal((len(episodes), self._size), np.float32)
        if self.may_last:
            new_share = math.sqrt(1 - self.correlation**2)  # which keeps the variance at 1
            for episode, own in zip(episodes, noise, strict=True):
                if episode in self._last_noise:
                    own[:] = self.correlation * self._last_noise[episode] + new_share * own
                self._last_noise[episode] = own
        return noise

    def follow(self, episodes: Sequence[OpenEpisode], likeliest: Array, sampled: Array) -> None:
        """Adapt to some agents' most likely and sampled actions, which are (agents, size)."""
        for episode, own_likeliest, own_sampled in zip(episodes, likeliest, sampled, strict=True):
            if episode in self._last_likeliest:
                self._decisions.append((self._last_likeliest[episode], own_likeliest, own_sampled))
            self._last_likeliest[episode] = own_likeliest
        if len(self._decisions) >= _DECISIONS_OF_AN_ESTIMATE:
            steadiness = _steadiness(*np.stack(self._decisions, 1))
            self.correlation = min(max(_GAIN * steadiness, 0), self._max_correlation)
            self._decisions.clear()


def _steadiness(earlier: Array, likeliest: Array, sampled: Array) -> float:
    """Return the correlation that consecutive actions would have if all noise were new.

    It is near 0 while a new actor's actions are mostly noise. All arrays are (decisions, size).
    """
    deviations = likeliest - likeliest.mean(0)
    covariance = np.mean(deviations * (earlier - earlier.mean(0)))
    variance = np.mean(deviations**2 + (sampled - likeliest) ** 2)
    return float(covariance / variance) if variance else 0
