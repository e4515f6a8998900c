"""Hybrid or discrete actions as one `Box`, for algorithms that take nothing else."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from mla_gym.envs.infos import mask_in
from mla_gym.errors import ActionError, UsageError
from mla_gym.spaces import Space, as_numbers, batched
from mla_gym.steps import Array, all_finite

from .base import ParallelWrapper, SingleWrapper, VectorWrapper, follow_seed


class BoxLayout:
    """An action space laid out flat, part after part: a score for each discrete choice.

    Attributes:
        space: The flat space.
    """

    def __init__(self, inner: Space) -> None:
        self._inner = inner
        low, high = map(np.concatenate, zip(*_bounds(inner), strict=True))
        self.space = spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def decode(self, action: Any, mask: Any) -> Any:
        """Turn one flat action into a member of the inner space."""
        return _first_row(self._decode(self._inner, self._check(action, ())[None], [mask])[0])

    def decode_batch(self, actions: Any, count: int, masks: Any) -> Any:
        """Turn `count` flat actions into a batch of the inner space."""
        masks = [None] * count if masks is None else masks
        return self._decode(self._inner, self._check(actions, (count,)), masks)[0]

    def _check(self, actions: Any, lead: tuple[int, ...]) -> Array:
        values = as_numbers(actions, (*lead, *self.space.shape), "flat")
        if not all_finite(values):
            raise ActionError(f"Actions must be finite, not NaN or infinite; got {values}.")
        return values

    def _decode(self, space: Space, flat: Array, masks: Any) -> tuple[Any, Array]:
        """Return the values of `space`, read from the front of `flat`, and the columns left."""
        if isinstance(space, spaces.Box):
            values, rest = np.split(flat, [space.low.size], axis=1)
            return values.reshape(len(flat), *space.shape).astype(space.dtype), rest
        if isinstance(space, spaces.Discrete):
            scores, rest = np.split(flat.astype(float), [int(space.n)], axis=1)
            for row, mask in enumerate(masks):
                if mask is not None:
                    scores[row, np.logical_not(mask)] = -np.inf
            return scores.argmax(axis=1) + space.start, rest
        parts = {}
        for key, part in _parts(space):
            parts[key], flat = self._decode(
                part, flat, [_mask_of(mask, space, key) for mask in masks]
            )
        if isinstance(space, spaces.MultiDiscrete):
            return np.stack(list(parts.values()), axis=1), flat
        return (parts if isinstance(space, spaces.Dict) else tuple(parts.values())), flat


def _parts(space: Space) -> list[tuple[Any, Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space))
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return [(index, space[index]) for index in range(len(space.nvec))]
    raise UsageError(f"BoxActions takes Box, Discrete, MultiDiscrete, Dict and Tuple, not {space}.")


def _bounds(space: Space) -> Iterator[tuple[Array, Array]]:
    if isinstance(space, spaces.Box):
        yield space.low.ravel(), space.high.ravel()
    elif isinstance(space, spaces.Discrete):
        yield -np.ones(int(space.n)), np.ones(int(space.n))
    else:
        for _, part in _parts(space):
            yield from _bounds(part)


def _mask_of(mask: Any, space: Space, key: Any) -> Any:
    """Return the part of a mask that belongs to the part `key` of `space`."""
    if isinstance(mask, Mapping):
        return mask.get(key)
    if not isinstance(mask, np.ndarray):
        return mask[key] if isinstance(mask, tuple) else None
    if isinstance(space, spaces.MultiDiscrete):  # a flat mask holds all branches side by side
        return np.split(mask, np.cumsum(space.nvec))[key]
    return mask if key == "discrete" else None


def _first_row(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _first_row(part) for key, part in batch.items()}
    return tuple(map(_first_row, batch)) if isinstance(batch, tuple) else batch[0]


def _set_mask_aside(info: dict[str, Any], blank: Any = None) -> dict[str, Any]:
    """Keep "action_mask" fit for `action_space.sample`, which for a `Box` takes only None."""
    if "action_mask" not in info:
        return info
    return info | {"action_mask": blank, "discrete_action_mask": info["action_mask"]}


class BoxActions(SingleWrapper):
    """Takes one `Box`: the continuous values, then a score from -1 to 1 for each discrete choice.

    In each branch the allowed choice with the highest score is taken, the first of equals. The mask
    moves to `info["discrete_action_mask"]`; `info["action_mask"]` becomes None, as a `Box` needs.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._layout, self._mask = BoxLayout(env.action_space), None
        self.action_space = self._layout.space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._note(info)

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(self._layout.decode(action, self._mask))
        return *outcome, self._note(info)

    def _note(self, info: dict[str, Any]) -> dict[str, Any]:
        self._mask = copy.deepcopy(info.get("action_mask"))  # the info is the caller's to change
        return _set_mask_aside(info)


class VectorBoxActions(VectorWrapper):
    """`BoxActions` for each row of a vector env."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self._layout = BoxLayout(env.single_action_space)
        self._masks: Any = None
        self.single_action_space = self._layout.space
        self.action_space = batched(self._layout.space, env.num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed, options=options)
        return observations, self._note(infos)

    def step(self, actions: Any) -> Any:
        decoded = self._layout.decode_batch(actions, self.num_envs, self._masks)
        *outcome, infos = self.env.step(decoded)
        return *outcome, self._note(infos)

    def _note(self, infos: dict[str, Any]) -> dict[str, Any]:
        self._masks = masks = copy.deepcopy(infos.get("action_mask"))
        if isinstance(masks, Mapping):  # Gymnasium's own vector envs batch a dict key by key
            rows = range(self.num_envs)
            self._masks = [{key: part[row] for key, part in masks.items()} for row in rows]
        return _set_mask_aside(infos, np.full(self.num_envs, None))


class ParallelBoxActions(ParallelWrapper):
    """`BoxActions` for each agent of a PettingZoo parallel env."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._layouts: dict[Any, BoxLayout] = {}
        self._masks: dict[Any, Any] = {}

    def action_space(self, agent: Any) -> Space:
        return self._layout(agent).space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return observations, self._note(infos)

    def step(self, actions: dict[Any, Any]) -> Any:
        decoded = dict(actions)  # the env reports an action for an agent that it does not know
        for agent in self._masks.keys() & actions.keys():
            try:
                decoded[agent] = self._layout(agent).decode(actions[agent], self._masks[agent])
            except ActionError as error:
                raise ActionError(f"Bad action from {agent}: {error}") from None
        *outcome, infos = self.env.step(decoded)
        return *outcome, self._note(infos)

    def _layout(self, agent: Any) -> BoxLayout:
        if agent not in self._layouts:
            self._layouts[agent] = BoxLayout(self.env.action_space(agent))
            follow_seed(self._layouts[agent].space, self.env.action_space(agent))
        return self._layouts[agent]

    def _note(self, infos: dict[Any, Any]) -> dict[Any, Any]:
        masks = {agent: mask_in(infos.get(agent, {})) for agent in self.env.agents}
        self._masks = copy.deepcopy(masks)
        return {agent: _set_mask_aside(info) for agent, info in infos.items()}
