"""All sensors as one vector."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from mla_gym.errors import UsageError
from mla_gym.spaces import Space, batched
from mla_gym.steps import Array

from .base import ParallelWrapper, SingleWrapper, VectorWrapper


def _flat_space(space: Space) -> Space:
    if not space.is_np_flattenable:
        raise UsageError(f"{space} has no fixed size, so it cannot be one Box.")
    return spaces.flatten_space(space)


def _flatten_batch(space: Space, batch: Any) -> Array:
    """Do what `gymnasium.spaces.flatten` does, for all rows at once."""
    if isinstance(space, spaces.Box):
        return np.reshape(batch, (len(batch), space.low.size))
    if isinstance(space, spaces.Dict):
        return np.hstack([_flatten_batch(part, batch[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([_flatten_batch(*pair) for pair in zip(space, batch, strict=True)])
    return np.array([spaces.flatten(space, row) for row in batch])


class FlattenObservation(SingleWrapper):
    """Joins all parts of the observation, in the space's order, into one `Box`.

    Values are not rescaled: uint8 pixels stay between 0 and 255.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = _flat_space(env.observation_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return spaces.flatten(self.env.observation_space, observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return spaces.flatten(self.env.observation_space, observation), *rest


class VectorFlattenObservation(VectorWrapper):
    """`FlattenObservation` for each row of a vector env, `info["final_obs"]` included."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self._inner = env.single_observation_space
        self.single_observation_space = _flat_space(self._inner)
        self.observation_space = batched(self.single_observation_space, env.num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed, options=options)
        return _flatten_batch(self._inner, observations), infos

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        if "final_obs" in infos:
            finals = infos["final_obs"].copy()
            for row in np.flatnonzero(infos["_final_obs"]):
                finals[row] = spaces.flatten(self._inner, finals[row])
            infos = infos | {"final_obs": finals}
        return _flatten_batch(self._inner, observations), rewards, terminated, truncated, infos


class ParallelFlattenObservation(ParallelWrapper):
    """`FlattenObservation` for each agent of a PettingZoo parallel env.

    An env that keeps "action_mask" in its observations has it copied to the infos.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._spaces: dict[Any, Space] = {}

    def observation_space(self, agent: Any) -> Space:
        if agent not in self._spaces:
            self._spaces[agent] = _flat_space(self.env.observation_space(agent))
        return self._spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._flatten(*self.env.reset(seed=seed, options=options))

    def step(self, actions: dict[Any, Any]) -> Any:
        observations, *middle, infos = self.env.step(actions)
        flat, infos = self._flatten(observations, infos)
        return flat, *middle, infos

    def _flatten(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> tuple[Any, Any]:
        flat, infos = {}, dict(infos)
        for agent, observation in observations.items():
            flat[agent] = spaces.flatten(self.env.observation_space(agent), observation)
            if isinstance(observation, Mapping) and "action_mask" in observation:
                infos[agent] = {"action_mask": observation["action_mask"], **infos.get(agent, {})}
        return flat, infos
