"""Several discrete branches as one `Discrete`, for algorithms such as DQN."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from mla_gym.envs.infos import mask_in
from mla_gym.errors import ActionError, UsageError
from mla_gym.spaces import Space, batched, unpack_actions, unpack_mask
from mla_gym.specs import ActionSpec
from mla_gym.steps import Array

from .base import ParallelWrapper, SingleWrapper, VectorWrapper, follow_seed

MAX_COMBINATIONS = 2**16


def branches_of(space: Space, wrapper: str) -> tuple[int, ...]:
    """Return the branch sizes of a discrete or hybrid action space, or raise for any other."""
    if isinstance(space, spaces.Dict) and "discrete" in space.spaces:
        space = space["discrete"]
    if isinstance(space, spaces.Discrete) and not space.start:
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1 and not space.start.any():
        return tuple(space.nvec.tolist())
    raise UsageError(f"{wrapper} needs discrete actions that count from 0, not {space}.")


def flat_mask(mask: Any, size: int) -> Array:
    """Return a mask in any of its forms as one int8 row. None allows everything."""
    return np.ones(size, np.int8) if mask is None else unpack_mask(mask).astype(np.int8)


def flat_masks(infos: Mapping[str, Any], count: int, size: int) -> Array:
    """Return the masks in a vector env's infos as int8, with one row an env."""
    masks: Any = infos.get("action_mask")
    if isinstance(masks, Mapping):  # Gymnasium's own vector envs batch a dict key by key
        masks = masks["discrete"]
    given = infos.get("_action_mask", np.full(count, masks is not None))
    return np.array([flat_mask(masks[row] if given[row] else None, size) for row in range(count)])


class Combinations:
    """Numbers the combinations of some branches, with the last branch counting fastest.

    Attributes:
        space: The space of those numbers.
        branches: The sizes of the branches.
    """

    def __init__(self, inner: Space) -> None:
        if isinstance(inner, spaces.Dict):
            raise UsageError("FlattenBranches takes no hybrid actions. Use BoxActions for those.")
        self.branches = branches_of(inner, "FlattenBranches")
        count = math.prod(self.branches)
        if count > MAX_COMBINATIONS:
            raise UsageError(
                f"The branches {list(self.branches)} have {count} combinations, and the limit is "
                f"{MAX_COMBINATIONS}. Use an algorithm that takes branches, such as PPO."
            )
        self.space: Space = spaces.Discrete(count)
        self._is_one_branch = isinstance(inner, spaces.Discrete)
        self._spec = ActionSpec(0, (count,))
        self._choices = np.stack(np.unravel_index(np.arange(count), self.branches), axis=1)
        self._mask_columns = self._choices + np.cumsum([0, *self.branches[:-1]])

    def decode(self, action: Any, count: int | None = None) -> Any:
        """Turn one number, or a batch of `count`, into a choice for each branch."""
        choices = self._choices[unpack_actions(self._spec, action, count).discrete[:, 0]]
        choices = choices[:, 0] if self._is_one_branch else choices
        return choices[0] if count is None else choices

    def mask(self, flat: Array) -> Array:
        """Turn flat masks into masks of combinations: those whose every choice is allowed."""
        return np.asarray(np.asarray(flat)[..., self._mask_columns].all(axis=-1))

    def members(self) -> Array:
        """Return a flat mask for each combination, with 1 for each of its choices."""
        rows = np.zeros((len(self._choices), sum(self.branches)), np.float32)
        np.put_along_axis(rows, self._mask_columns, 1, axis=1)
        return rows

    def with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        """Return one agent's info with its mask, if it has one, turned into that of `space`."""
        mask = mask_in(info)
        if mask is None:
            return info
        return info | {"action_mask": self.mask(unpack_mask(mask)).astype(np.int8)}


def _check_order(observations: Space) -> None:
    if isinstance(observations, spaces.Dict) and "action_mask" in observations.spaces:
        raise UsageError(
            "The observation holds a mask of the branches, which would not fit their combinations. "
            "Apply FlattenBranches first, and MaskInObservation around it."
        )


class FlattenBranches(SingleWrapper):
    """Takes one `Discrete`: the number of a combination of choices, with the last branch fastest.

    That is the order of `mlagents_envs`' `flatten_branched`. `info["action_mask"]` and
    `action_masks()` allow a combination if each of its choices is allowed.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        _check_order(env.observation_space)
        self._combinations = Combinations(env.action_space)
        self.action_space = self._combinations.space

    @property
    def action_masks(self) -> Any:
        """The wrapped env's method of this name, for combinations. Absent if it has none."""
        inner = super().action_masks
        return lambda: self._combinations.mask(inner())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._combinations.with_mask(info)

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(self._combinations.decode(action))
        return *outcome, self._combinations.with_mask(info)


class VectorFlattenBranches(VectorWrapper):
    """`FlattenBranches` for each row of a vector env."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        _check_order(env.single_observation_space)
        self._combinations = Combinations(env.single_action_space)
        self.single_action_space = self._combinations.space
        self.action_space = batched(self._combinations.space, env.num_envs)

    @property
    def action_masks(self) -> Any:
        """The wrapped env's method of this name, for combinations. Absent if it has none."""
        inner = super().action_masks
        return lambda: self._combinations.mask(inner())

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed, options=options)
        return observations, self._with_masks(infos)

    def step(self, actions: Any) -> Any:
        *outcome, infos = self.env.step(self._combinations.decode(actions, self.num_envs))
        return *outcome, self._with_masks(infos)

    def _with_masks(self, infos: dict[str, Any]) -> dict[str, Any]:
        if "action_mask" not in infos:
            return infos
        flat = flat_masks(infos, self.num_envs, sum(self._combinations.branches))
        return infos | {"action_mask": self._combinations.mask(flat).astype(np.int8)}


class ParallelFlattenBranches(ParallelWrapper):
    """`FlattenBranches` for each agent of a PettingZoo parallel env that has several branches."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._combinations: dict[Any, Combinations | None] = {}
        for agent in getattr(env, "possible_agents", ()):
            self._of(agent)

    def action_space(self, agent: Any) -> Space:
        combinations = self._of(agent)
        return combinations.space if combinations else self.env.action_space(agent)

    def action_masks(self) -> dict[Any, Array]:
        """Return the wrapped env's flat masks, for combinations."""
        masks: dict[Any, Array] = self.env.action_masks()
        return masks | {a: each.mask(masks[a]) for a in masks if (each := self._of(a))}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return observations, self._with_masks(infos)

    def step(self, actions: dict[Any, Any]) -> Any:
        decoded = dict(actions)  # the env reports an action for an agent that it does not know
        for agent in actions.keys() & set(self.env.agents):
            if combinations := self._of(agent):
                try:
                    decoded[agent] = combinations.decode(actions[agent])
                except ActionError as error:
                    raise ActionError(f"Bad action from {agent}: {error}") from None
        *outcome, infos = self.env.step(decoded)
        return *outcome, self._with_masks(infos)

    def _of(self, agent: Any) -> Combinations | None:
        if agent not in self._combinations:
            inner = self.env.action_space(agent)
            combinations = None
            if isinstance(inner, spaces.MultiDiscrete):
                _check_order(self.env.observation_space(agent))
                combinations = Combinations(inner)
                follow_seed(combinations.space, inner)
            self._combinations[agent] = combinations
        return self._combinations[agent]

    def _with_masks(self, infos: dict[Any, Any]) -> dict[Any, Any]:
        agents = infos.keys() & set(self.env.possible_agents)
        return infos | {a: each.with_mask(infos[a]) for a in agents if (each := self._of(a))}
