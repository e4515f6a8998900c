"""Recording an env's episodes in Unity's `.demo` format."""

import os
from typing import Any

import gymnasium

from mla_gym import spaces
from mla_gym.demos.writer import DemoWriter, EpisodeEntries
from mla_gym.envs.metadata import metadata_of

from .base import SingleWrapper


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
        about = metadata_of(env)
        spec = about.spec
        shown = (env.observation_space, env.action_space)
        if spec is None or shown != (
            spaces.observation_space(spec),
            spaces.action_space(spec.action_spec),
        ):
            spec = spaces.spec_of(*shown)
        behavior = about.behavior or type(env.unwrapped).__name__
        self._behavior_spec = spec
        self._writer = DemoWriter(path, behavior, spec)
        self.path = self._writer.path
        self._episode: EpisodeEntries | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._end_episode(truncated=True)
        self._episode = EpisodeEntries(self._writer.write)
        self._observe(self._episode, observation, 0.0, info)
        return observation, info

    def step(self, action: Any) -> Any:
        chosen = spaces.unpack_actions(self._behavior_spec.action_spec, action)
        observation, reward, terminated, truncated, info = outcome = self.env.step(action)
        if self._episode:
            self._episode.act(chosen)
            self._observe(self._episode, observation, float(reward), info)
            if terminated or truncated:
                self._end_episode(bool(terminated), bool(truncated))
        return outcome

    def close(self) -> None:
        """Finish the file, and close the env."""
        try:
            self._end_episode()
            self._writer.close()
        finally:
            self.env.close()  # type: ignore[no-untyped-call, unused-ignore]

    def _observe(self, episode: EpisodeEntries, observation: Any, reward: float, info: Any) -> None:
        if isinstance(observation, dict):  # by position, since keys may have been renamed
            observation = [observation[key] for key in self.observation_space]  # type: ignore[attr-defined]
        sensors = spaces.unpack_observation(self._behavior_spec, observation)
        mask = info.get("action_mask")
        episode.observe(sensors, reward, None if mask is None else spaces.unpack_mask(mask))

    def _end_episode(self, terminated: bool = False, truncated: bool = False) -> None:
        if self._episode:
            self._episode.end(terminated, truncated)
        self._episode = None
