"""Recording an env's episodes in Unity's `.demo` format."""

import os
from typing import Any

import gymnasium
import numpy as np

from mla_gym import spaces
from mla_gym.demos.writer import DemoWriter, Entry
from mla_gym.steps import Actions

from .base import SingleWrapper, spec_behind


class RecordDemo(SingleWrapper):
    """Records what passes through it, for `read_demo` or for `mlagents-learn` to imitate.

    Put it directly around the env, so that it sees the sensors and actions that Unity has. An
    episode that a reset cuts short is recorded as truncated.

    Args:
        env: A Gymnasium env with the kinds of spaces that ML-Agents has.
        path: The file. An existing one is never overwritten: a number is added to the name.

    Attributes:
        path: The file being written.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], path: str | os.PathLike[str]) -> None:
        super().__init__(env, path=path)
        spec, shown = spec_behind(env), (env.observation_space, env.action_space)
        if spec is None or shown != (
            spaces.observation_space(spec),
            spaces.action_space(spec.action_spec),
        ):
            spec = spaces.spec_of(*shown)
        behavior = getattr(env.unwrapped, "behavior", type(env.unwrapped).__name__)
        self._behavior_spec, self._writer = spec, DemoWriter(path, behavior, spec)
        self.path = self._writer.path
        # An observation waits here for its action. `_acted` tells whether one came before it.
        self._pending: Entry | None = None
        self._acted = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._flush(truncated=True)
        no_action = Actions.zeros(self._behavior_spec.action_spec, 1)
        self._pending, self._acted = self._entry(observation, 0.0, no_action, info), False
        return observation, info

    def step(self, action: Any) -> Any:
        chosen = spaces.unpack_actions(self._behavior_spec.action_spec, action)
        chosen = Actions.join([chosen])  # a copy: the caller may reuse its array
        observation, reward, terminated, truncated, info = outcome = self.env.step(action)
        if self._pending:
            self._writer.write(self._pending._replace(action=chosen))
            self._pending, self._acted = self._entry(observation, float(reward), chosen, info), True
            if terminated or truncated:
                self._flush(terminated=bool(terminated), truncated=bool(truncated))
        return outcome

    def close(self) -> None:
        """Finish the file, and close the env."""
        try:
            self._flush()
            self._writer.close()
        finally:
            self.env.close()  # type: ignore[no-untyped-call, unused-ignore]

    def _entry(self, observation: Any, reward: float, action: Actions, info: Any) -> Entry:
        spec, mask = self._behavior_spec, info.get("action_mask")
        if isinstance(observation, dict):  # by position, since keys may have been renamed
            observation = [observation[key] for key in self.observation_space]  # type: ignore[attr-defined]
        sensors = [np.array(values) for values in spaces.unpack_observation(spec, observation)]
        return Entry(sensors, reward, action, None if mask is None else spaces.unpack_mask(mask))

    def _flush(self, terminated: bool = False, truncated: bool = False) -> None:
        if self._pending and self._acted:
            self._writer.write(self._pending._replace(terminated=terminated, truncated=truncated))
        self._pending = None
