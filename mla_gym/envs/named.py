"""Agents by name, for the multi-agent APIs."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from mla_gym import spaces
from mla_gym.envs import outcomes
from mla_gym.envs.base import Driven
from mla_gym.envs.casting import View
from mla_gym.envs.driver import Driver
from mla_gym.envs.lineup import Lineup
from mla_gym.errors import ActionError, ResetNeededError, UsageError, suggestion
from mla_gym.options import Options
from mla_gym.steps import Array


class Report(NamedTuple):
    """A step's result as dicts by agent."""

    observations: dict[str, Any]
    rewards: dict[str, float]
    terminated: dict[str, bool]
    truncated: dict[str, bool]
    infos: dict[str, dict[str, Any]]


class NamedAgents(Driven):
    """Base of the multi-agent envs: every agent without a policy, as `<behavior>_<slot>`.

    An agent joins with its first decision and leaves with its ending. Until the next reset, the
    episodes that follow in its slot are played by the fallback.

    Attributes:
        possible_agents: Every name so far. It grows when agents spawn, and never shrinks.
        observation_spaces: Each one's observation space.
        action_spaces: Each one's action space.
    """

    def _launch(self, options: Options, view: View = View.NAMED) -> None:
        self._attach(Driver(options, view))
        self.possible_agents: list[str] = []
        self.observation_spaces: dict[str, spaces.Space] = {}
        self.action_spaces: dict[str, spaces.Space] = {}
        self._seats: dict[str, tuple[Lineup, int]] = {}
        self._names: dict[Lineup, Array] = {}
        self._seed: int | None = None
        self._name_newcomers()

    def behavior_of(self, agent: str) -> str:
        """Return an agent's behavior, with its team: a key of `behavior_specs`."""
        return self._seat(agent)[0].behavior

    def action_masks(self) -> dict[str, Array]:
        """Return a flat mask for each living agent: True for an allowed action."""
        masks = {lineup: lineup.masks() for lineup in self._names}
        seats = ((agent, *self._seats[agent]) for agent in self._living())
        return {agent: masks[lineup][slot] for agent, lineup, slot in seats}

    def render(self) -> Any:
        """Return a built-in scene's picture, or for Unity what the first camera sees."""
        return self._picture()

    def close(self) -> None:
        """End the scene. Safe to repeat."""
        self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _seat(self, agent: str) -> tuple[Lineup, int]:
        if agent not in self._seats:
            raise UsageError(f"There is no agent {agent!r}.{suggestion(str(agent), self._seats)}")
        return self._seats[agent]

    def _living(self) -> list[str]:
        flags = {x: x.live & (x.waiting | x.answered) for x in self._names}
        return [name for x, names in self._names.items() for name in names[flags[x]].tolist()]

    def _begin(self, seed: int | None, options: Mapping[str, Any] | None, pad: bool) -> Report:
        self._driver.reset(seed, options)
        report = self._report(pad)
        if seed is not None:
            # Callers seed the spaces of the agents they can see; those who join later are ours to.
            self._seed = seed
            for agent in self._seats.keys() - report.infos.keys():
                self._seed_space(agent)
        return report

    def _check_running(self) -> None:
        self._driver.check_ready()
        if not any(np.count_nonzero(x.live & x.waiting) for x in self._names):
            raise ResetNeededError("Every agent's episode has ended. Call reset() to go on.")

    def _give(self, actions: Mapping[str, Any]) -> None:
        """Check and store an action for each agent that waits. Silent agents' are ignored."""
        if not isinstance(actions, Mapping):
            raise ActionError("A step takes a dict from agent name to action.")
        given = 0
        for lineup, names in self._names.items():
            slots = lineup.deciding
            agents = names[slots].tolist()
            try:
                values = [actions[agent] for agent in agents]
            except KeyError as error:
                self._check_strangers(actions)
                raise ActionError(f"The agent {error} must act, but has no action.") from None
            if agents:
                lineup.actions.put(
                    slots, spaces.unpack_each(lineup.spec.action_spec, values, agents)
                )
            given += len(agents)
        if given < len(actions):
            self._check_strangers(actions)

    def _check_strangers(self, actions: Mapping[str, Any]) -> None:
        for agent in actions.keys() - set(self._living()):
            if agent not in self._seats:
                hint = suggestion(str(agent), self._seats)
                raise ActionError(f"There is an action for the unknown agent {agent!r}.{hint}")
            raise ActionError(
                f"There is an action for {agent!r}, whose episode has ended or not yet begun. "
                "Give actions only for the names in `agents`."
            )

    def _report(self, pad: bool) -> Report:
        """Report endings, then decisions, in Unity's order; with `pad`, all living agents too."""
        self._name_newcomers()
        report: list[dict[str, Any]] = [{} for _ in Report._fields]
        for lineup, names in self._names.items():
            step = lineup.collect()
            if pad:
                running = lineup.live & lineup.answered
                slots = np.flatnonzero(step.active | running | step.terminated | step.truncated)
            else:
                slots = lineup.deciding
                slots = np.concatenate([step.endings.slots, slots]) if step.endings else slots
            parts: Any = outcomes.split(lineup, step, slots, self._driver.options.group_reward)
            agents = names[slots].tolist()
            for by_agent, values in zip(report, parts, strict=True):
                by_agent.update(zip(agents, values, strict=True))
        return Report(*report)

    def _name_newcomers(self) -> None:
        for lineup in self._driver.lineups:
            known = len(self._names.get(lineup, ()))
            if lineup in self._names and known == len(lineup):
                continue
            names = [f"{lineup.behavior}_{slot}" for slot in range(len(lineup))]
            self._names[lineup] = np.array(names, object)
            # Teammates share an observation space, which for a camera is large; action spaces are
            # apart, so that each agent samples from its own generator.
            observed = self._observation_space_for(spaces.observation_space(lineup.spec))
            for slot, agent in enumerate(names[known:], known):
                self.possible_agents.append(agent)
                self._seats[agent] = (lineup, slot)
                self.observation_spaces[agent] = observed
                self.action_spaces[agent] = spaces.action_space(lineup.spec.action_spec)
                self._seed_space(agent)

    def _observation_space_for(self, space: spaces.Space) -> spaces.Space:
        """Return the space to declare, for a subclass that changes observations."""
        return space

    def _seed_space(self, agent: str) -> None:
        if self._seed is not None:
            self.action_spaces[agent].seed(zlib.crc32(f"{self._seed} {agent}".encode()))
