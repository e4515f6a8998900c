"""The agents of a behavior as the sub-envs of a Gymnasium `VectorEnv`."""

from typing import Any, Self, Unpack

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from mla_gym import spaces
from mla_gym.envs.base import EnvBase
from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.selection import Selection
from mla_gym.envs.core.transitions import Transitions
from mla_gym.envs.infos import vector_infos
from mla_gym.envs.metadata import EnvMetadata
from mla_gym.envs.next_step import NextStepRows
from mla_gym.envs.pitfalls import refuse_wrong_statistics
from mla_gym.errors import Mention, OptionError, UsageError
from mla_gym.options import Options, SceneLike, check_count, parse_options
from mla_gym.steps import Actions, Array


class UnityVectorEnv(EnvBase, VectorEnv[Any, Any, Array]):
    """A fixed batch of agents, over as many instances as it takes, stepped at the same time.

    By default, autoreset is `SAME_STEP`: on an ending, the row holds the next episode's first
    observation and `info["final_obs"]` the last one. The reward's parts in `info` belong to the
    ended step. `NEXT_STEP` is an approximation, in which the fallback plays the first decision of
    an episode; `docs/semantics.md` tells which games that harms.

    Args:
        scene: A build's path, a built-in scene's name, a `Scene` class, or None for the Editor.
        num_envs: How many agents to show. Left out, all that `num_instances` instances have.
        num_instances: How many instances to launch (1), if `num_envs` does not decide it.
        autoreset_mode: "SameStep" or "NextStep", or that member of Gymnasium's `AutoresetMode`.
        options: Those in `docs/connecting.md`, such as `behavior`, `seed` and `no_graphics`.

    Attributes:
        behavior: The first row's behavior, with its team.
        behaviors: Those of all rows: several, if a bare name covers several teams.
        behavior_spec: The sensors and actions of every row.
    """

    metadata = EnvBase.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(
        self,
        scene: SceneLike = None,
        num_envs: int | None = None,
        num_instances: int | None = None,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **options: Unpack[Options],
    ) -> None:
        self.autoreset_mode = _parse_mode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        parsed = parse_options(scene, options)
        core = EnvCore(parsed, _selection(num_envs, num_instances, parsed["unaligned"] == "raise"))
        self._tables = core.tables
        self.num_envs = sum(table.shown for table in self._tables)
        self.num_instances = len(core.instances)
        self.behaviors = list(dict.fromkeys(table.behavior for table in self._tables))
        self.behavior = self.behaviors[0]
        self.behavior_spec = self._tables[0].shown_spec
        self._attach(core, EnvMetadata.of(self._tables[0], pads=True))
        self.single_observation_space = spaces.observation_space(self.behavior_spec)
        self.single_action_space = spaces.action_space(self.behavior_spec.action_spec)
        self.observation_space = spaces.batched(self.single_observation_space, self.num_envs)
        self.action_space = spaces.batched(self.single_action_space, self.num_envs)

        # Rows run instance by instance, while the core groups them by behavior.
        owners = np.array([table.behavior for table in self._tables for _ in range(table.shown)])
        self._rows = {name: np.flatnonzero(owners == name) for name in self.behaviors}
        self._order = np.argsort(np.concatenate(list(self._rows.values())))
        self._has_teams = len(self.behaviors) > 1
        self._next_step: NextStepRows | None = None

    @property
    def instance_ids(self) -> list[int]:
        """The number of each row's instance. Groups of different instances may share an id."""
        instances = enumerate(self._core.instances)
        return [n for n, each in instances for table in each.shown for _ in range(table.shown)]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every instance.

        Args:
            seed: One number. Instance i is relaunched with seed + i.
            options: Under "parameters", environment parameters for the new episodes.
        """
        if not np.all((options or {}).get("reset_mask", True)):
            raise UsageError(
                "Unity can reset only a whole scene, so a reset_mask must be True for every row. "
                "A row whose episode ends is reset by the game itself, within the step."
            )
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            refuse_wrong_statistics()
        step = self._joined(self._core.reset(seed, options))
        if self.autoreset_mode is AutoresetMode.NEXT_STEP:
            self._next_step = NextStepRows(self.num_envs)
        observations, *_, infos = self._present(step)
        super().reset(seed=None if seed is None else int(seed) % 2**64)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Act for every row, and run each instance until its agents ask again."""
        self._core.check_ready()
        checked = spaces.unpack_actions(self.behavior_spec.action_spec, actions, self.num_envs)
        if self._next_step:
            return self._present(self._step_with_delayed_resets(checked, self._next_step))
        if self._has_teams:
            return self._present(self._joined(self._core.step(self._by_behavior(checked))))
        return self._present(self._core.step({self.behavior: checked})[self.behavior])

    def action_masks(self) -> Array:
        """Return True for each allowed action: one row an agent, all branches side by side."""
        return np.concatenate([table.latest().masks for table in self._tables])

    def render(self) -> Any:
        """Return a picture for each row: its agent's first camera, or a Python scene's own."""
        return tuple(self._pictures())

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_core"):  # some Gymnasium releases close even a failed constructor
            self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _by_behavior(self, actions: Actions) -> dict[str, Actions]:
        return {name: actions.take(rows) for name, rows in self._rows.items()}

    def _joined(self, steps: dict[str, Transitions]) -> Transitions:
        if not self._has_teams:
            return steps[self.behavior]
        return Transitions.join([steps[name] for name in self._rows]).take(self._order)

    def _step_with_delayed_resets(self, actions: Actions, rows: NextStepRows) -> Transitions:
        try:
            if starts := rows.take_starts():
                return starts
            by_behavior = self._by_behavior(actions)
            if rows.resetting.any():
                resetting = {name: rows.resetting[each] for name, each in self._rows.items()}
                for name, answers in self._core.consult_policies(resetting).items():
                    by_behavior[name].put(resetting[name], answers.take(resetting[name]))
            return rows.present(self._joined(self._core.step(by_behavior)))
        except KeyboardInterrupt as interrupt:  # `rows` may no longer match the scene
            self._core.demand_reset(interrupt)
            raise

    def _present(self, step: Transitions) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        observations = spaces.pack_observation(self.behavior_spec, step.observations)
        infos = vector_infos(step, self.behavior_spec)
        return observations, step.rewards, step.terminated, step.truncated, infos


def _parse_mode(mode: AutoresetMode | str) -> AutoresetMode:
    for supported in (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP):
        if mode in (supported, supported.value):
            return supported
    raise OptionError(
        Mention.of("autoreset_mode"),
        f' must be "SameStep" or "NextStep", since the game resets its own agents; got {mode!r}.',
    )


def _selection(num_envs: int | None, num_instances: int | None, lockstep: bool) -> Selection:
    if num_envs == 1 and num_instances is not None:  # what `make_vec` fills in by itself
        num_envs = None
    if num_envs is not None and num_instances is not None:
        raise OptionError(
            "Give ",
            Mention.of("num_envs"),
            " or ",
            Mention.of("num_instances"),
            ", not both: each decides the other.",
        )
    for name, count in (("num_envs", num_envs), ("num_instances", num_instances)):
        if count is not None:
            check_count(name, count)
    return Selection(
        autoreset=True,
        fixed=True,
        batch=True,
        rows=num_envs,
        instances=num_instances or 1,
        lockstep=lockstep,
    )
