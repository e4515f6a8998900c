"""A scene's agents as a Stable-Baselines3 `VecEnv`."""

import copy
import time
from collections.abc import Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from mla_gym import wrappers
from mla_gym.envs.vector import UnityVectorEnv
from mla_gym.errors import PlayerError, UsageError, warn
from mla_gym.options import check_count
from mla_gym.steps import Array

VectorEnv = gymnasium.vector.VectorEnv[Any, Any, Any]


def make_vec_env(
    scene: Any = None,
    num_envs: int | None = None,
    num_instances: int | None = None,
    *,
    stack: int = 1,
    max_restarts: int = 0,
    **options: Any,
) -> "UnityVecEnv":
    """Return a `VecEnv` with one row for each agent of a behavior.

    Hybrid actions, which SB3 cannot take, are presented as one `Box` (see `BoxActions`).

    Args:
        scene: As everywhere.
        num_envs: How many agents to show. Left out, all that `num_instances` instances have.
        num_instances: How many instances to launch (1), if `num_envs` does not decide it.
        stack: How many frames to stack (see `FrameStack`).
        max_restarts: How often to relaunch a failed build instead of raising.
        options: As everywhere.
    """
    check_count("stack", stack)
    check_count("max_restarts", max_restarts, least=0)
    env: VectorEnv = UnityVectorEnv(scene, num_envs, num_instances, **options)
    try:
        if stack > 1:
            env = wrappers.VectorFrameStack(env, stack)
        if isinstance(env.single_action_space, gymnasium.spaces.Dict):
            env = wrappers.VectorBoxActions(env)
        return UnityVecEnv(env, max_restarts)
    except BaseException:
        env.close()
        raise


class UnityVecEnv(VecEnv):
    """Presents a `UnityVectorEnv`, with any vector wrappers around it, to SB3.

    It keeps episode statistics itself, so it needs no `Monitor`. Rows share their scenes, so
    `get_attr` gives one value for all, and `env_method` calls a method once.

    Args:
        env: The vector env.
        max_restarts: How often a `PlayerError` is answered by relaunching. All rows'
            episodes then end as truncated.

    Attributes:
        env: The vector env.
        unity: The `UnityVectorEnv` inside it, with `behavior_spec`, `set_policies` and so on.
        restarts: How many relaunches there have been.
    """

    def __init__(self, env: VectorEnv, max_restarts: int = 0) -> None:
        if not isinstance(env.unwrapped, UnityVectorEnv):
            raise UsageError(f"UnityVecEnv takes one of mla_gym's vector envs, not {env!r}.")
        self.env, self.unity = env, env.unwrapped
        self.behavior_spec = self.unity.behavior_spec
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.restarts, self._max_restarts = 0, max_restarts
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._began = time.monotonic()

    def reset(self) -> Any:
        """Reset every instance. After `seed(s)`, instance i is relaunched with s + i."""
        while True:
            try:
                observations, infos = self.env.reset(seed=self._seeds[0], options=self._options[0])
                break
            except PlayerError as error:
                self._spend_restart(error)
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        self.reset_infos = self._split(infos)
        return self._keep(observations, infos)

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        try:
            observations, rewards, terminated, truncated, infos = self.env.step(self._actions)
        except PlayerError as error:
            return self._restart(error)
        self._returns += rewards
        self._lengths += self._active
        dones, rows = terminated | truncated, self._split(infos)
        for row in dones.nonzero()[0].tolist():
            rows[row] |= self._ending(row, infos["final_obs"][row], not terminated[row])
        return self._keep(observations, infos), rewards.astype(np.float32), dones, rows

    def close(self) -> None:
        self.env.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def action_masks(self) -> Array:
        """Return True for each allowed action: one row an agent, all branches side by side."""
        return self.unity.action_masks()

    def get_images(self) -> Sequence[Array | None]:
        """Return one picture for each instance."""
        return list(self.unity.render())

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name in ("observation_space", "action_space"):
            attr_name = f"single_{attr_name}"
        value = getattr(self.env if hasattr(self.env, attr_name) else self.unity, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self.unity, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        result = self.get_attr(method_name, 0)[0](*args, **kwargs)
        by_row = method_name == "action_masks"
        return [result[row] if by_row else result for row in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        # `evaluate_policy` trusts info["episode"] only if it finds a Monitor.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _split(self, infos: dict[str, Any]) -> list[dict[str, Any]]:
        keys = ("own_reward", "group_reward", "team_id", "group_id", "active")
        rows = [
            {
                "own_reward": own,
                "group_reward": shared,
                "team_id": team,
                "group_id": group,
                "active": active,
                "TimeLimit.truncated": False,
            }
            for own, shared, team, group, active in zip(
                *[infos[k].tolist() for k in keys], strict=True
            )
        ]
        for key in ("action_mask", "discrete_action_mask"):
            for row, mask in zip(rows, infos.get(key, ()), strict=False):
                row[key] = mask
        return rows

    def _keep(self, observations: Any, infos: dict[str, Any]) -> Any:
        self._active = infos["active"].copy()
        if self._max_restarts:
            self._latest = copy.deepcopy(observations)
        return observations

    def _ending(self, row: int, final: Any, truncated: bool) -> dict[str, Any]:
        seconds = round(time.monotonic() - self._began, 6)
        episode = {"r": float(self._returns[row]), "l": int(self._lengths[row]), "t": seconds}
        self._returns[row] = self._lengths[row] = 0
        return {"terminal_observation": final, "TimeLimit.truncated": truncated, "episode": episode}

    def _spend_restart(self, error: PlayerError) -> None:
        if self.restarts >= self._max_restarts:
            raise error
        self.restarts += 1
        warn(f"Relaunching, {self.restarts} of at most {self._max_restarts} times. {error}")

    def _restart(self, error: PlayerError) -> VecEnvStepReturn:
        self._spend_restart(error)
        last = self._latest
        self._lengths += self._active
        endings = [
            self._ending(
                row,
                {k: v[row] for k, v in last.items()} if isinstance(last, dict) else last[row],
                True,
            )
            for row in range(self.num_envs)
        ]
        observations = self.reset()
        rows = [info | ending for info, ending in zip(self.reset_infos, endings, strict=True)]
        return observations, np.zeros(self.num_envs, np.float32), np.ones(self.num_envs, bool), rows
