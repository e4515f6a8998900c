"""`mlagents_envs`' low-level environment, over a `Session`."""

import abc
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from mla_gym.compat.exceptions import (
    UnityActionException,
    UnityEnvironmentException,
    official_exceptions,
)
from mla_gym.compat.specs import (
    ActionTuple,
    BehaviorMapping,
    BehaviorSpec,
    Capabilities,
    official_spec,
)
from mla_gym.compat.steps import DecisionSteps, TerminalSteps, official_steps
from mla_gym.errors import suggestion
from mla_gym.options import EngineSettings, SceneLike
from mla_gym.scenes.launch import connect
from mla_gym.side_channels import EngineConfig, SideChannel
from mla_gym.steps import Actions, Steps
from mla_gym.unity import ports
from mla_gym.unity.executable import is_build


class BaseEnv(abc.ABC):
    """The interface of `UnityEnvironment`, for type hints and for stand-ins."""

    @property
    @abc.abstractmethod
    def behavior_specs(self) -> Mapping[str, BehaviorSpec]:
        """The behaviors seen so far. There are none before the first reset."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Reset the whole scene."""

    @abc.abstractmethod
    def step(self) -> None:
        """Send the actions that were set, zeros for the others, and wait for the next report."""

    @abc.abstractmethod
    def get_steps(self, behavior_name: str) -> tuple[DecisionSteps, TerminalSteps]:
        """Return a behavior's part of the last report."""

    @abc.abstractmethod
    def set_actions(self, behavior_name: str, action: ActionTuple) -> None:
        """Set the next actions of all deciding agents of a behavior, in their order."""

    @abc.abstractmethod
    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: ActionTuple) -> None:
        """Set the next action of one deciding agent, given as a batch of one."""

    @abc.abstractmethod
    def close(self) -> None:
        """End the scene."""


class UnityEnvironment(BaseEnv):
    """A build or the Editor, with the arguments and defaults of `mlagents_envs`.

    It sends no engine settings of its own, and listens on loopback only.

    Args:
        file_name: A build's path, or None for the Editor. Our built-in scenes work too.
        worker_id: Added to `base_port`.
        base_port: 5005 for a build and 5004 for the Editor, if it is left out.
        seed: The scene's seed.
        no_graphics: Run without a window.
        no_graphics_monitor: Give only worker 0 a window.
        timeout_wait: How many seconds to wait for Unity.
        additional_args: Arguments for the build.
        side_channels: Channels to the game.
        log_folder: Where to keep the player's log.
        num_areas: How many copies of the training area to ask for.

    Attributes:
        academy_capabilities: What the game's ML-Agents package can do, as it has reported.
    """

    API_VERSION = "1.5.0"
    DEFAULT_EDITOR_PORT = ports.EDITOR_PORT
    BASE_ENVIRONMENT_PORT = ports.BUILD_BASE_PORT

    def __init__(
        self,
        file_name: SceneLike = None,
        worker_id: int = 0,
        base_port: int | None = None,
        seed: int = 0,
        no_graphics: bool = False,
        no_graphics_monitor: bool = False,
        timeout_wait: float = 60,
        additional_args: Sequence[str] | None = None,
        side_channels: Sequence[SideChannel] | None = None,
        log_folder: str | os.PathLike[str] | None = None,
        num_areas: int = 1,
    ) -> None:
        if file_name is None and worker_id:
            raise UnityEnvironmentException(
                f"The Editor is worker 0, not {worker_id}. For another port, pass base_port."
            )
        if isinstance(file_name, str) and is_build(file_name):
            file_name = Path(file_name)  # so that it wins over a built-in scene of the same name
        self._specs: dict[str, BehaviorSpec] = {}
        self._report: dict[str, Steps] | None = None
        self._steps: dict[str, tuple[DecisionSteps, TerminalSteps]] = {}
        self._actions: dict[str, Actions] = {}
        with official_exceptions():
            self._session = connect(
                file_name,
                worker_id=worker_id,
                base_port=base_port,
                seed=seed,
                no_graphics=bool(no_graphics or (no_graphics_monitor and worker_id)),
                timeout_wait=timeout_wait,
                additional_args=additional_args or (),
                side_channels=side_channels or (),
                log_folder=log_folder or None,
                num_areas=num_areas,
                engine=cast(EngineSettings, dict.fromkeys(EngineConfig._fields)),
                image_dtype="float32",
            )
        self.academy_capabilities = Capabilities.of(self._session.capabilities)

    @property
    def behavior_specs(self) -> Mapping[str, BehaviorSpec]:
        return BehaviorMapping(self._specs)

    def reset(self) -> None:
        with official_exceptions():
            self._take_in(self._session.reset())

    def step(self) -> None:
        if self._report is None:
            self.reset()
            return
        with official_exceptions():
            self._take_in(self._session.step(self._actions))

    def get_steps(self, behavior_name: str) -> tuple[DecisionSteps, TerminalSteps]:
        steps = self._reported(behavior_name)
        if behavior_name not in self._steps:
            actions = self._session.specs[behavior_name].action_spec
            self._steps[behavior_name] = official_steps(steps, actions)
        return self._steps[behavior_name]

    def set_actions(self, behavior_name: str, action: ActionTuple) -> None:
        count = len(self._reported(behavior_name).decisions)
        self._actions[behavior_name] = self._checked(behavior_name, action, count)

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: ActionTuple) -> None:
        rows = np.flatnonzero(self._reported(behavior_name).decisions.agent_ids == agent_id)
        checked = self._checked(behavior_name, action, 1)
        if not rows.size:
            raise IndexError(f"The agent {agent_id} of {behavior_name!r} is not waiting to act.")
        self._actions[behavior_name].put(rows, checked)

    def close(self) -> None:
        self._session.close()

    def _take_in(self, report: dict[str, Steps]) -> None:
        self._report = report
        self._steps = {}
        for name, (decisions, _) in report.items():
            spec = self._session.specs[name]
            self._actions[name] = Actions.zeros(spec.action_spec, len(decisions))
            if name not in self._specs:
                self._specs[name] = official_spec(spec)

    def _reported(self, behavior: str) -> Steps:
        report = self._report or {}
        if behavior not in report:
            raise UnityActionException(
                f"There is no behavior {behavior!r}; Unity has announced {list(report)}."
                + (suggestion(str(behavior), report) if report else " Call reset() first.")
            )
        return report[behavior]

    def _checked(self, behavior: str, action: ActionTuple, count: int) -> Actions:
        """Return a copy of an action with the right shapes. The session checks its values."""
        actions = Actions.zeros(self._session.specs[behavior].action_spec, count)
        for kind, target in zip(Actions._fields, actions, strict=True):
            given = getattr(action, kind, None)
            if given is None or given.shape != target.shape:
                found = f"{action!r:.60}" if given is None else given.shape
                raise UnityActionException(
                    f"{behavior!r} takes an ActionTuple whose {kind} part has the shape "
                    f"{target.shape}, with one row an agent; got {found}."
                )
            target[:] = given
        return actions
