"""One agent of a scene as a `gymnasium.Env`."""

from typing import Any

import gymnasium
import numpy as np

from mla_gym import spaces
from mla_gym.envs import outcomes
from mla_gym.envs.base import Driven
from mla_gym.envs.casting import View
from mla_gym.envs.driver import Driver
from mla_gym.errors import ResetNeededError
from mla_gym.options import Options, check_option
from mla_gym.steps import Array

_FIRST = np.array([0])


class UnityEnv(Driven, gymnasium.Env[Any, Any]):
    """The first agent of a behavior. The scene's other agents get `policies` or the `fallback`.

    This is exact for any timing, but learns from one agent only; the vector envs use them all.

    Attributes:
        behavior: The agent's behavior, with its team.
        behavior_spec: Its sensors and actions.
    """

    def __init__(self, scene: Any = None, **options: Any) -> None:
        self._attach(Driver(Options.parse(scene, options), View.SINGLE))
        (self._lineup,) = self._driver.lineups
        self.behavior, self.behavior_spec = self._lineup.behavior, self._lineup.spec
        self.observation_space = spaces.observation_space(self.behavior_spec)
        self.action_space = spaces.action_space(self.behavior_spec.action_spec)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode: after an ending the one Unity has begun, otherwise by a scene reset.

        A `seed` relaunches the build. `options={"parameters": {...}}` sets environment parameters.
        """
        check_option("seed", seed)
        super().reset(seed=None if seed is None else int(seed) % 2**64)
        self._driver.reset(seed, options)
        observation, *_, info = self._outcome()
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Act, and run the scene until the agent asks again or its episode ends."""
        self._driver.check_ready()
        if not self._lineup.live[0]:
            raise ResetNeededError("The episode has ended. Call reset() to begin the next.")
        actions = spaces.unpack_actions(self.behavior_spec.action_spec, action)
        self._lineup.actions.put(_FIRST, actions)
        self._driver.step()
        return self._outcome()

    def action_masks(self) -> Array:
        """Return True for each allowed action, all branches side by side, as MaskablePPO asks."""
        mask: Array = self._lineup.masks()[0]
        return mask

    def render(self) -> Any:
        """Return a built-in scene's picture, or for Unity what the agent's first camera sees."""
        return self._picture()

    def close(self) -> None:
        """End the scene. Safe to repeat."""
        self._driver.close()

    def _outcome(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        with_group = self._driver.options.group_reward
        parts = outcomes.split(self._lineup, self._lineup.collect(), _FIRST, with_group)
        (outcome,) = zip(*parts, strict=True)
        return outcome
