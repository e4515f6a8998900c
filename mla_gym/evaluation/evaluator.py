"""The one loop that scores play: for `evaluate`, the end of a training run, and `--inference`."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mla_gym.demos.writer import DemoWriter
from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.transitions import Transitions
from mla_gym.evaluation.counted_stats import CountedStats
from mla_gym.evaluation.recorder import Recorder
from mla_gym.evaluation.referee import Referee
from mla_gym.evaluation.sampling import EpisodeSampler, Sample, fair_episodes
from mla_gym.evaluation.scores import Scores
from mla_gym.files.paths import safe_name
from mla_gym.specs import has_teams, in_order
from mla_gym.steps import Array


class Samples(NamedTuple):
    """The counted episodes of one behavior, and its counted games if the scene has teams."""

    episodes: Sample
    games: Sample


class Evaluator:
    """Lets the policies of a core with autoreset play, and counts the episodes of some behaviors.

    Only whole episodes count. One that was under way at the start does not, and nor does one that a
    crash cuts off.

    Args:
        core: The running scene.
        latest: Its last transitions.
        episodes: How many to count for each behavior.
        is_scored: Is asked of each behavior when it first appears, once its policy is bound.
        expected: Behaviors that are scored, and waited for if they have not appeared yet.
        record: Where to save the counted episodes, if anywhere.

    Attributes:
        latest: The core's last transitions.
        samplers: That of each scored behavior. Its rows are the agents in the order of their ids.
        recorders: That of each scored behavior, if they are recorded.
        stats: What the game has recorded in the counted episodes.
    """

    def __init__(
        self,
        core: EnvCore,
        latest: Mapping[str, Transitions],
        episodes: int,
        is_scored: Callable[[str], bool] = lambda behavior: False,
        expected: Collection[str] = (),
        record: Path | None = None,
    ) -> None:
        self.latest = latest
        self.samplers: dict[str, EpisodeSampler] = {}
        self.recorders: dict[str, Recorder] = {}
        self.stats = CountedStats()
        self._core = core
        self._episodes = episodes
        self._is_scored = is_scored
        self._record = record
        self._referees: dict[str, Referee] = {}
        self._orders: dict[str, tuple[Array, list[tuple[int, int]]]] = {}
        self._known = set(expected)
        self._add_stats()
        for behavior in expected:
            self._add_behavior(behavior)
        self._add_new_behaviors()
        self._record_observations()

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

    def step(self) -> None:
        """Play one step of the scene, and count it."""
        actions = self._core.consult_policies()
        for behavior, recorder in self.recorders.items():
            recorder.act(self.latest[behavior], actions[behavior])
        self.latest = self._core.step(actions)
        self._add_stats()  # while the samplers still know the episodes that have just ended
        for behavior in self.samplers.keys() & self.latest.keys():
            self._count(behavior, *self._in_order_of_ids(behavior))
        self._add_new_behaviors()
        self._record_observations()

    def samples(self) -> dict[str, Samples]:
        """Return what has been counted of each behavior so far."""
        return {
            behavior: Samples(self.samplers[behavior].sample(), self._referees[behavior].sample())
            for behavior in in_order(self.samplers)
        }

    def close(self) -> None:
        """Finish the recordings."""
        for recorder in self.recorders.values():
            recorder.writer.close()

    def _add_new_behaviors(self) -> None:
        new = [behavior for behavior in self.latest if behavior not in self._known]
        if not new:
            return
        self._known.update(new)
        self._core.assignments.bind(self._core.specs)
        scored = list(filter(self._is_scored, new))
        for behavior in scored:
            self._add_behavior(behavior)
        if self._record:
            for behavior in scored:
                path = self._record if len(self.samplers) == 1 else _named(self._record, behavior)
                writer = DemoWriter(path, behavior, self._core.shown_specs[behavior])
                self.recorders[behavior] = Recorder(writer)

    def _add_behavior(self, behavior: str) -> None:
        """Count a behavior from now on, without the episodes in which its agents have acted."""
        sampler = self.samplers[behavior] = EpisodeSampler(self._episodes)
        referee = self._referees[behavior] = Referee(self._episodes)
        if behavior not in self.latest:
            return
        under_way = {
            int(agent)
            for table in self._core.tables
            if table.behavior == behavior
            for agent in table.agent_ids[: table.shown][table.has_acted()]
        }
        step, agents = self._in_order_of_ids(behavior)
        for row, (agent, instance) in enumerate(agents):
            if agent in under_way:
                sampler.discard([row])
                referee.pass_over(agent, instance, int(step.group_ids[row]))
        self._count(behavior, _without_outcomes(step), agents)

    def _count(self, behavior: str, step: Transitions, agents: list[tuple[int, int]]) -> None:
        def group_of(row: int) -> tuple[int, int] | None:
            _, instance = agents[row]
            return (instance, int(step.group_ids[row])) if step.group_ids[row] else None

        sampler = self.samplers[behavior]
        sampler.discard(step.lost_rows.tolist())
        sampler.add(step.rewards, step.terminated | step.truncated, step.active, group_of)
        if has_teams(self._core.specs):
            self._referees[behavior].observe(step, agents, is_overtime=sampler.is_complete)

    def _in_order_of_ids(self, behavior: str) -> tuple[Transitions, list[tuple[int, int]]]:
        """Return the last step and its agents, in an order that no spawn elsewhere changes."""
        step = self.latest[behavior]
        if behavior not in self._orders or len(self._orders[behavior][0]) != len(step.active):
            agents = self._core.agents_of(behavior)
            self._orders[behavior] = np.argsort([agent for agent, _ in agents]), sorted(agents)
        order, agents = self._orders[behavior]
        return step.take(order), agents

    def _add_stats(self) -> None:
        if stats := self._core.take_stats():
            samplers = self.samplers
            playing = [counts for sampler in samplers.values() for counts in sampler.playing()]
            endings = [
                list(map(samplers[behavior].counts, self.latest[behavior].ended_rows.tolist()))
                for behavior in in_order(samplers.keys() & self.latest.keys())
            ]
            self.stats.add(stats, playing, endings)

    def _record_observations(self) -> None:
        for behavior, recorder in self.recorders.items():
            recorder.observe(self.latest[behavior], self.samplers[behavior].counts)


def fair_scores(samples: Collection[Samples]) -> Scores:
    """Return one behavior's scores from several evaluators, which may have been stopped early."""
    episodes = fair_episodes([sample.episodes for sample in samples])
    return Scores.of(episodes, fair_episodes([sample.games for sample in samples]))


def _named(record: Path, behavior: str) -> Path:
    return record.with_name(f"{record.name.removesuffix('.demo')}-{safe_name(behavior)}")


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
