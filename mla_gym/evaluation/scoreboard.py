"""The one way to score play: `evaluate` and the end of a training run both use it."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.transitions import Transitions
from mla_gym.evaluation.referee import Referee
from mla_gym.evaluation.sampling import EpisodeSampler, Sample
from mla_gym.specs import has_teams


class Samples(NamedTuple):
    """The counted episodes of one behavior, and its counted games if the scene has teams."""

    episodes: Sample
    games: Sample


class Scoreboard:
    """Counts episodes of some behaviors of a core with autoreset.

    Only whole episodes count. One that was under way before its behavior was added does not, and
    nor does one that a crash cuts off.

    Args:
        core: The running scene.
        episodes: How many to count for each behavior.

    Attributes:
        samplers: That of each behavior. Its rows are the agents in the order of their ids.
    """

    def __init__(self, core: EnvCore, episodes: int) -> None:
        self.samplers: dict[str, EpisodeSampler] = {}
        self._core = core
        self._episodes = episodes
        self._referees: dict[str, Referee] = {}

    @property
    def ended(self) -> int:
        """How many of the counted episodes have ended, over all behaviors."""
        return sum(len(sampler.episodes) for sampler in self.samplers.values())

    @property
    def wanted(self) -> int:
        """How many are to be counted."""
        return self._episodes * len(self.samplers)

    @property
    def is_complete(self) -> bool:
        """Whether all counted episodes and games have ended."""
        referees = self._referees.values()
        return self.ended == self.wanted and all(referee.is_done for referee in referees)

    def samples_of(self, behavior: str) -> Samples:
        """Return what has been counted of a behavior so far."""
        return Samples(self.samplers[behavior].sample(), self._referees[behavior].sample())

    def add_behavior(self, behavior: str, latest: Transitions | None) -> None:
        """Count a behavior from now on. `latest` are its last transitions, if it has had any."""
        sampler = self.samplers[behavior] = EpisodeSampler(self._episodes)
        referee = self._referees[behavior] = Referee(self._episodes)
        if latest is None:
            return
        tables = [table for table in self._core.tables if table.behavior == behavior]
        under_way = {int(agent) for t in tables for agent in t.agent_ids[: t.shown][t.has_acted()]}
        step, agents = self._in_order_of_ids(behavior, latest)
        for row, (agent, instance) in enumerate(agents):
            if agent in under_way:
                sampler.discard([row])
                referee.pass_over(agent, instance, int(step.group_ids[row]))
        self._count(behavior, _without_outcomes(step), agents)

    def observe(self, steps: Mapping[str, Transitions]) -> None:
        """Take in a step of the core."""
        for behavior in self.samplers.keys() & steps.keys():
            self._count(behavior, *self._in_order_of_ids(behavior, steps[behavior]))

    def _count(self, behavior: str, step: Transitions, agents: list[tuple[int, int]]) -> None:
        sampler = self.samplers[behavior]
        sampler.discard(step.lost_rows.tolist())
        groups = [
            (instance, group_id) if group_id else None
            for (_, instance), group_id in zip(agents, step.group_ids.tolist(), strict=True)
        ]
        sampler.add(step.rewards, step.terminated | step.truncated, step.active, groups)
        if has_teams(self._core.specs):
            self._referees[behavior].observe(step, agents, is_overtime=sampler.is_complete)

    def _in_order_of_ids(
        self, behavior: str, step: Transitions
    ) -> tuple[Transitions, list[tuple[int, int]]]:
        """Return a step and its agents in an order that no spawn in another instance changes."""
        agents = self._core.agents_of(behavior)
        order = np.argsort([agent for agent, _ in agents])
        return step.take(order), sorted(agents)


def _without_outcomes(step: Transitions) -> Transitions:
    """Return only who asks for a decision, and nothing of what the actions before it led to."""
    nobody = np.zeros_like(step.active)
    return dataclasses.replace(
        step,
        rewards=np.zeros_like(step.rewards),
        terminated=nobody,
        truncated=nobody,
        ended_rows=step.ended_rows[:0],
        lost_rows=step.lost_rows[:0],
    )
