"""The agents of a behavior as the sub-envs of a Gymnasium `VectorEnv`."""

import itertools
from typing import Any, Self

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from mla_gym import spaces
from mla_gym.envs.base import Driven
from mla_gym.envs.casting import View
from mla_gym.envs.driver import Driver
from mla_gym.envs.lineup import Transitions
from mla_gym.envs.outcomes import total_reward
from mla_gym.errors import OptionError
from mla_gym.options import Options, check_count
from mla_gym.steps import Array


class UnityVectorEnv(Driven, VectorEnv[Any, Any, Array]):
    """A fixed batch of agents, over as many instances as it takes, stepped at the same time.

    Autoreset is `SAME_STEP`: on an ending, the row holds the next episode's first observation
    and `info["final_obs"]` the last one. The reward's parts in `info` belong to the ended step.

    Args:
        scene: As everywhere.
        num_envs: How many agents to show. Left out, all that `num_instances` instances have.
        num_instances: How many instances to launch (1), if `num_envs` does not decide it.
        options: As everywhere.

    Attributes:
        behavior: The first row's behavior, with its team.
        behaviors: Those of all rows: several, if a bare name covers several teams.
        behavior_spec: The sensors and actions of every row.
    """

    metadata = Driven.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(
        self,
        scene: Any = None,
        num_envs: int | None = None,
        num_instances: int | None = None,
        **options: Any,
    ) -> None:
        if num_envs == 1 and num_instances is not None:  # what `make_vec` fills in by itself
            num_envs = None
        if num_envs is not None and num_instances is not None:
            raise OptionError("Give num_envs or num_instances, not both: each decides the other.")
        for name, count in (("num_envs", num_envs), ("num_instances", num_instances)):
            if count is not None:
                check_count(name, count)
        parsed = Options.parse(scene, options)
        self._attach(Driver(parsed, View.BATCH, num_envs, num_instances or 1))
        self._lineups = self._driver.lineups
        sizes = [lineup.shown for lineup in self._lineups]
        edges = itertools.accumulate(sizes, initial=0)
        self._rows = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._teams = np.repeat([lineup.team for lineup in self._lineups], sizes)
        self.num_envs, self.num_instances = sum(sizes), len(self._driver.instances)
        self._everyone = np.ones(self.num_envs, bool)
        self.behavior, self.behavior_spec = self._lineups[0].behavior, self._lineups[0].spec
        self.behaviors = list(dict.fromkeys(lineup.behavior for lineup in self._lineups))
        self.single_observation_space = spaces.observation_space(self.behavior_spec)
        self.single_action_space = spaces.action_space(self.behavior_spec.action_spec)
        self.observation_space = spaces.batched(self.single_observation_space, self.num_envs)
        self.action_space = spaces.batched(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every instance. A `seed` is one number: instance i is relaunched with seed + i."""
        self._driver.reset(seed, options)
        super().reset(seed=None if seed is None else int(seed) % 2**64)
        observations, *_, infos = self._collect()
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Act for every row, and run each instance until its agents ask again."""
        self._driver.check_ready()
        checked = spaces.unpack_actions(self.behavior_spec.action_spec, actions, self.num_envs)
        whole = len(self._lineups) == 1
        for lineup, rows in zip(self._lineups, self._rows, strict=True):
            lineup.actions.put(slice(lineup.shown), checked if whole else checked.take(rows))
        self._driver.step()
        return self._collect()

    def action_masks(self) -> Array:
        """Return True for each allowed action: one row an agent, all branches side by side."""
        return np.concatenate([lineup.masks() for lineup in self._lineups])

    def render(self) -> Any:
        """Return one picture for each instance, since its agents share a scene."""
        return tuple(self._picture(index) for index in range(self.num_instances))

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_driver"):  # some Gymnasium releases close even a failed constructor
            self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _collect(self) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        parts = [lineup.collect() for lineup in self._lineups]
        step, spec = parts[0] if len(parts) == 1 else _join(parts), self.behavior_spec
        everyone = self._everyone.copy
        infos: dict[str, Any] = {
            "own_reward": step.own_rewards,
            "_own_reward": everyone(),
            "group_reward": step.group_rewards,
            "_group_reward": everyone(),
            "team_id": self._teams.copy(),
            "_team_id": everyone(),
            "group_id": step.group_ids,
            "_group_id": everyone(),
            "active": step.active,
            "_active": everyone(),
        }
        if spec.action_spec.discrete_size:
            infos["action_mask"] = spaces.pack_masks(spec.action_spec, step.masks)
            infos["_action_mask"] = everyone()
        if any(part.endings for part in parts):
            infos |= self._final_infos(parts, step)
        rewards = total_reward(step, self._driver.options.group_reward)
        observations = spaces.pack_observation(spec, step.observations)
        return observations, rewards, step.terminated, step.truncated, infos

    def _final_infos(self, parts: list[Transitions], step: Transitions) -> dict[str, Any]:
        finals = np.empty(self.num_envs, object)
        for part, rows in zip(parts, self._rows, strict=True):
            if part.endings:
                slots, records = part.endings
                each = spaces.split_observations(
                    self.behavior_spec, records.observations, len(slots)
                )
                finals[rows.start + slots] = np.fromiter(each, object, len(slots))
        ended = step.terminated | step.truncated
        final_info = {
            "own_reward": step.own_rewards * ended,
            "_own_reward": ended.copy(),
            "group_reward": step.group_rewards * ended,
            "_group_reward": ended.copy(),
        }
        return {
            "final_obs": finals,
            "_final_obs": ended,
            "final_info": final_info,
            "_final_info": ended.copy(),
        }


def _join(parts: list[Transitions]) -> Transitions:
    sensors, *columns, _ = zip(*parts, strict=True)
    observations = [np.concatenate(sensor) for sensor in zip(*sensors, strict=True)]
    return Transitions._make([observations, *map(np.concatenate, columns), None])
