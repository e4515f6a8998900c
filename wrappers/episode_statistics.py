"""Returns and lengths of a vector env's episodes, right under every autoreset mode."""

import collections
import time
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from mla_gym.envs.metadata import metadata_of
from mla_gym.steps import ALL, Array

from .base import VectorWrapper


class VectorEpisodeStatistics(VectorWrapper):
    """Gives `info["episode"]` as Gymnasium's vector `RecordEpisodeStatistics` does.

    Before Gymnasium 1.4, that wrapper misses a step of each episode under same-step autoreset.
    This one is right on every release, and does not count the steps in which a row is padded.

    Args:
        env: Any Gymnasium vector env.
        buffer_length: How many episodes the two queues keep.

    Attributes:
        return_queue: The returns of the latest episodes.
        length_queue: Their lengths.
        episode_count: How many episodes have ended.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], buffer_length: int = 100) -> None:
        super().__init__(env, buffer_length=buffer_length)
        self.return_queue = collections.deque[float](maxlen=buffer_length)
        self.length_queue = collections.deque[int](maxlen=buffer_length)
        self.episode_count = 0
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._pads = metadata_of(env).pads
        self._returns = np.zeros(env.num_envs)
        self._lengths = np.zeros(env.num_envs, int)
        self._began = np.zeros(env.num_envs)
        self._acting = np.ones(env.num_envs, bool)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        rows = (options or {}).get("reset_mask", ALL)
        observations, infos = self.env.reset(seed=seed, options=options)
        self._begin(rows)
        self._acting[rows] = infos["active"][rows] if self._pads else True
        return observations, infos

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._returns += rewards
        self._lengths += self._acting
        ended = np.logical_or(terminated, truncated)
        if self._pads:
            self._acting = infos["active"].copy()
        elif self._mode is AutoresetMode.NEXT_STEP:
            self._acting = ~ended
        if ended.any():
            infos = infos | {"episode": self._finish(ended), "_episode": ended}
        return observations, rewards, terminated, truncated, infos

    def _begin(self, rows: Any) -> None:
        self._returns[rows] = 0
        self._lengths[rows] = 0
        self._began[rows] = time.perf_counter()

    def _finish(self, ended: Array) -> dict[str, Array]:
        seconds = np.round(time.perf_counter() - self._began, 6)
        columns = {"r": self._returns, "l": self._lengths, "t": seconds}
        episode = {key: np.where(ended, values, 0) for key, values in columns.items()}
        self.return_queue.extend(self._returns[ended].tolist())
        self.length_queue.extend(self._lengths[ended].tolist())
        self.episode_count += int(ended.sum())
        self._begin(ended)
        return episode
