"""The action mask inside the observation, where Tianshou and others look for it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from mla_gym.envs.infos import mask_in
from mla_gym.spaces import Space, batched
from mla_gym.steps import Array

from .base import AECWrapper, ParallelWrapper, SingleWrapper, VectorWrapper
from .branches import branches_of, flat_mask, flat_masks


def _with_mask_space(observations: Space, actions: Space) -> Space:
    mask = spaces.Box(0, 1, (sum(branches_of(actions, "MaskInObservation")),), np.int8)
    return spaces.Dict([("observation", observations), ("action_mask", mask)])


def _join(observation: Any, info: dict[str, Any], space: Any) -> tuple[Any, dict[str, Any]]:
    mask = flat_mask(mask_in(info), space["action_mask"].shape[0])
    return {"observation": observation, "action_mask": mask}, info | {"action_mask": mask.copy()}


class MaskInObservation(SingleWrapper):
    """Observes `{"observation": ..., "action_mask": ...}`, as PettingZoo's board games do.

    The mask is int8 with 1 for allowed, all branches side by side. `info["action_mask"]` takes the
    same flat form. An env that gives no mask allows everything.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = _with_mask_space(env.observation_space, env.action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return _join(*self.env.reset(seed=seed, options=options), self.observation_space)

    def step(self, action: Any) -> Any:
        observation, *outcome, info = self.env.step(action)
        observation, info = _join(observation, info, self.observation_space)
        return observation, *outcome, info


class VectorMaskInObservation(VectorWrapper):
    """`MaskInObservation` for each row of a vector env. `info["final_obs"]` allows everything."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        space = _with_mask_space(env.single_observation_space, env.single_action_space)
        self.single_observation_space = space
        self.observation_space = batched(space, env.num_envs)
        self._size = sum(branches_of(env.single_action_space, "MaskInObservation"))

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self._join(*self.env.reset(seed=seed, options=options))

    def step(self, actions: Any) -> Any:
        observations, *outcome, infos = self.env.step(actions)
        observations, infos = self._join(observations, infos)
        if "final_obs" in infos:
            infos["final_obs"] = finals = infos["final_obs"].copy()
            for row in np.flatnonzero(infos["_final_obs"]):
                finals[row] = {
                    "observation": finals[row],
                    "action_mask": flat_mask(None, self._size),
                }
        return observations, *outcome, infos

    def _join(self, observations: Any, infos: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        masks: Array = flat_masks(infos, self.num_envs, self._size)
        flat = {"action_mask": masks.copy(), "_action_mask": np.ones(self.num_envs, bool)}
        return {"observation": observations, "action_mask": masks}, infos | flat


class _MaskSpaces:
    """The observation spaces of a multi-agent wrapper. Agents without branches are left alone."""

    env: Any
    _spaces: dict[Any, Space]

    def observation_space(self, agent: Any) -> Space:
        if agent not in self._spaces:
            self._spaces[agent] = self.env.observation_space(agent)
            if self._has_branches(agent):
                actions = self.env.action_space(agent)
                self._spaces[agent] = _with_mask_space(self._spaces[agent], actions)
        return self._spaces[agent]

    def _has_branches(self, agent: Any) -> bool:
        return not isinstance(self.env.action_space(agent), spaces.Box)


class ParallelMaskInObservation(_MaskSpaces, ParallelWrapper):
    """`MaskInObservation` for each agent of a PettingZoo parallel env that has branches."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._spaces = {}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._join(*self.env.reset(seed=seed, options=options))

    def step(self, actions: dict[Any, Any]) -> Any:
        observations, *outcome, infos = self.env.step(actions)
        observations, infos = self._join(observations, infos)
        return observations, *outcome, infos

    def _join(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> tuple[Any, Any]:
        observations = dict(observations)
        infos = dict(infos)
        for agent in filter(self._has_branches, observations):
            space = self.observation_space(agent)
            observations[agent], infos[agent] = _join(
                observations[agent], infos.get(agent, {}), space
            )
        return observations, infos


class AECMaskInObservation(_MaskSpaces, AECWrapper):
    """`MaskInObservation` for each agent of a PettingZoo AEC env that has branches."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._spaces = {}

    def observe(self, agent: Any) -> Any:
        observation = self.env.observe(agent)
        if observation is None or not self._has_branches(agent):
            return observation
        return _join(observation, self.env.infos.get(agent, {}), self.observation_space(agent))[0]
