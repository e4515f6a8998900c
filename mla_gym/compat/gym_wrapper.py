"""`mlagents_envs`' single-agent wrapper, in the API of the old `gym`."""

import logging
import math
from typing import Any

import numpy as np

from mla_gym.compat.environment import BaseEnv
from mla_gym.compat.exceptions import UnityGymException
from mla_gym.compat.specs import ActionTuple
from mla_gym.compat.steps import DecisionSteps, TerminalSteps
from mla_gym.steps import Array

try:  # the libraries of that time check for gym's own classes
    from gym import Env, spaces
except ImportError:
    from gymnasium import spaces

    Env = object

logger = logging.getLogger(__name__)

_MOST_EMPTY_REPORTS = 1000


class UnityToGymWrapper(Env):  # type: ignore[misc]
    """A scene with one agent: `reset` returns an observation, and `step` four values.

    New code is better served by `gymnasium.make`, which shows every sensor, takes hybrid actions
    and tells the two kinds of ending apart. Here, `info["TimeLimit.truncated"]` does the last.

    Args:
        unity_env: The scene.
        uint8_visual: Give images from 0 to 255.
        flatten_branched: Take one `Discrete` that numbers the combinations of all branches.
        allow_multiple_obs: Observe a list: each image, and then all vectors joined. Without this,
            the observation is the first item of that list.
        action_space_seed: Seeds `action_space`.
    """

    metadata = {"render.modes": ["rgb_array"]}
    reward_range = (-math.inf, math.inf)

    def __init__(
        self,
        unity_env: BaseEnv,
        uint8_visual: bool = False,
        flatten_branched: bool = False,
        allow_multiple_obs: bool = False,
        action_space_seed: int | None = None,
    ) -> None:
        self._env = unity_env
        if not unity_env.behavior_specs:
            unity_env.step()
        if len(unity_env.behavior_specs) != 1:
            raise UnityGymException(
                f"UnityToGymWrapper needs a scene with one behavior, and this has "
                f"{list(unity_env.behavior_specs)}. gymnasium.make takes behavior=."
            )
        ((self.name, self.group_spec),) = unity_env.behavior_specs.items()
        self.uint8_visual = uint8_visual
        self.visual_obs: Array | None = None
        self._flattens = flatten_branched and self.group_spec.action_spec.discrete_size > 1
        self._shows_all = allow_multiple_obs
        self.action_space = self._action_space()
        if action_space_seed is not None:
            self.action_space.seed(action_space_seed)
        self.observation_space = self._observation_space()
        self.reset()

    def reset(self) -> Any:
        """Reset the scene and return the first observation."""
        self._env.reset()
        self.game_over = False
        return self._observe(self._next_steps(with_endings=False))

    def step(self, action: Any) -> tuple[Any, float, bool, dict[str, Any]]:
        """Act, and return the observation, the reward, whether the episode ended, and an info."""
        if self.game_over:
            raise UnityGymException("The episode has ended. Call reset() to go on.")
        actions = self.group_spec.action_spec
        if self._flattens:
            action = np.unravel_index(action, actions.discrete_branches)
        row = np.reshape(action, (1, -1))
        batch = ActionTuple(continuous=row) if actions.continuous_size else ActionTuple(None, row)
        self._env.set_actions(self.name, batch)
        self._env.step()
        steps = self._next_steps(with_endings=True)
        info: dict[str, Any] = {"step": steps}
        if isinstance(steps, TerminalSteps):
            self.game_over = True
            info["TimeLimit.truncated"] = bool(steps.interrupted[0])
        return self._observe(steps), steps.reward[0], self.game_over, info

    def render(self, mode: str = "rgb_array") -> Array | None:
        """Return the first camera's latest image, channel-first."""
        return self.visual_obs

    def seed(self, seed: Any = None) -> None:
        """Do nothing but say so: a scene takes its seed from `UnityEnvironment`."""
        logger.warning("A running scene cannot be seeded. Pass seed= to UnityEnvironment.")

    def close(self) -> None:
        """End the scene."""
        self._env.close()

    def _action_space(self) -> Any:
        actions = self.group_spec.action_spec
        if actions.is_continuous():
            return spaces.Box(-1, 1, (actions.continuous_size,), np.float32)
        if not actions.is_discrete():
            raise UnityGymException(
                f"UnityToGymWrapper takes continuous or discrete actions, and {self.name!r} has "
                f"{actions}. gymnasium.make takes both at once."
            )
        if self._flattens or actions.discrete_size == 1:
            return spaces.Discrete(math.prod(actions.discrete_branches))
        return spaces.MultiDiscrete(actions.discrete_branches)

    def _observation_space(self) -> Any:
        shapes = [sensor.shape for sensor in self.group_spec.observation_specs]
        high, dtype = (255, np.uint8) if self.uint8_visual else (1, np.float32)
        parts = [spaces.Box(0, high, shape, dtype) for shape in shapes if len(shape) == 3]
        if width := sum(shape[0] for shape in shapes if len(shape) == 1):
            parts.append(spaces.Box(-np.inf, np.inf, (width,), np.float32))
        if not parts:
            raise UnityGymException(f"{self.name!r} has neither an image nor a vector to observe.")
        if any(len(shape) == 2 for shape in shapes):
            logger.warning("UnityToGymWrapper leaves out buffer sensors; gymnasium.make does not.")
        if len(parts) > 1 and not self._shows_all:
            logger.warning("Only the first image is observed, unless allow_multiple_obs is set.")
        return spaces.Tuple(parts) if self._shows_all else parts[0]

    def _next_steps(self, with_endings: bool) -> DecisionSteps | TerminalSteps:
        """Return the agent's ending or else its decision, and step the scene until there is one."""
        for _ in range(_MOST_EMPTY_REPORTS):
            decisions, terminals = self._env.get_steps(self.name)
            if (count := max(len(decisions), len(terminals))) > 1:
                raise UnityGymException(
                    f"UnityToGymWrapper needs a scene with one agent, and this has {count}. "
                    "gymnasium.make_vec learns from all of them."
                )
            if terminals and with_endings:
                return terminals
            if decisions:
                return decisions
            self._env.step()
        raise UnityGymException(f"The agent of {self.name!r} has stopped asking for decisions.")

    def _observe(self, steps: DecisionSteps | TerminalSteps) -> Any:
        parts = [values[0] for values in steps.obs if values.ndim == 4]
        if self.uint8_visual:
            parts = [np.rint(255 * image).astype(np.uint8) for image in parts]
        self.visual_obs = parts[0] if parts else None
        vectors = [values[0] for values in steps.obs if values.ndim == 2 and values.size]
        if vectors:
            parts.append(np.concatenate(vectors))
        return parts if self._shows_all else parts[0]
