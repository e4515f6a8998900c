"""From the core's transitions to each agent's trajectories.

An agent's steps gather until its episode ends, or until it has `horizon` of them. Nothing is
padded: a step is a real decision, with all the reward that followed it until the next. A step whose
outcome never comes, as at a crash or a reset, is dropped.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mla_gym.envs.core.env_core import EnvCore
from mla_gym.envs.core.transitions import Transitions
from mla_gym.protocol.stacking import pushed, stacked_shape
from mla_gym.steps import Actions, Array
from mla_gym.trajectories.episode import OpenEpisode, Tracking
from mla_gym.trajectories.groups import Groups
from mla_gym.trajectories.records import Choices, EpisodeResult, Observation, Trajectory


class Asking(NamedTuple):
    """The agents of a behavior that ask for a decision, with their rows in its transitions."""

    rows: Array
    episodes: list[OpenEpisode]
    sensors: Sequence[Array]
    masks: Array
    memories: Array


class Collector:
    """Follows the agents of some behaviors, through a core with autoreset.

    Attributes:
        asking: The agents that asked in the last step, by behavior.
        time: Counts the steps of the scene. It may be set forward.
    """

    def __init__(self, core: EnvCore) -> None:
        self.asking: dict[str, Asking] = {}
        self.time = 0
        self._core = core
        self._trackings: dict[str, Tracking] = {}
        self._latest: Mapping[str, Transitions] = {}
        self._agents: dict[str, list[tuple[int, int]]] = {}
        self._episodes: dict[int, OpenEpisode] = {}  # by agent id
        self._groups = Groups()
        self._trajectories: list[Trajectory] = []
        self._results: list[EpisodeResult] = []
        self._step_counts: dict[str, int] = defaultdict(int)

    @property
    def followed(self) -> Collection[str]:
        """The behaviors that it follows."""
        return self._trackings.keys()

    def follow(self, trackings: Mapping[str, Tracking]) -> None:
        """Follow just these behaviors, from the decisions that they now ask for."""
        for episode in list(self._episodes.values()):
            if episode.behavior not in trackings:
                self._cut_off(episode)
        new = [name for name in trackings if name not in self._trackings and name in self._latest]
        self._trackings = dict(trackings)
        self.asking = {name: asking for name, asking in self.asking.items() if name in trackings}
        for name in new:
            self._take_decisions(name)
        self._finish_observing([name for name in new if name in self.asking])

    def observe(self, steps: Mapping[str, Transitions]) -> None:
        """Take in the result of a step or a reset of the core."""
        self._latest = steps
        self.time += 1
        self.asking = {}
        for name in steps:
            if name in self._trackings:
                ended = self._take_endings(name) if steps[name].ended_rows.size else {}
                self._take_decisions(name)
                if self._trackings[name].teammates:
                    self._note_outcomes(name, ended)
                for episode, truncated in ended.items():
                    last = episode.flush(terminated=not truncated, truncated=truncated)
                    self._trajectories.append(last)
                    self._results.append(episode.result(last))
        self._finish_observing(self.asking)

    def answer(self, behavior: str, choices: Choices, memories: Array) -> Actions:
        """Note the answers for a behavior's `asking` agents, and return them as the core's rows."""
        asking = self.asking[behavior]
        rows = zip(*choices, strict=True)
        for episode, row, memory in zip(asking.episodes, rows, memories, strict=True):
            episode.choices.append(row)
            episode.memory = memory
        if self._trackings[behavior].teammates:
            self._groups.note_actions(asking.episodes)
        actions = Actions(choices.continuous, choices.discrete)
        row_count = len(self._latest[behavior].active)
        if len(asking.rows) == row_count:
            return actions
        padded = Actions(
            *(np.zeros((row_count, values.shape[1]), values.dtype) for values in actions)
        )
        padded.put(asking.rows, actions)
        return padded

    def flush(self, behaviors: Collection[str], min_length: int = 1) -> None:
        """End some behaviors' open trajectories that have so many steps. Their episodes go on."""
        for episode in self._episodes.values():
            if episode.behavior in behaviors and episode.whole_steps >= min_length:
                self._trajectories.append(episode.flush())

    def count_flushable(self, behaviors: Collection[str], min_length: int) -> int:
        """Return how many steps `flush` would give."""
        lengths = (len(e.rewards) for e in self._episodes.values() if e.behavior in behaviors)
        return sum(length for length in lengths if length >= min_length)

    def open_starts(self, behavior: str) -> list[int]:
        """Return the `time` at which each of a behavior's open episodes began."""
        return [
            episode.start for episode in self._episodes.values() if episode.behavior == behavior
        ]

    def cut_off(self) -> None:
        """Truncate every open trajectory, ahead of a reset."""
        for episode in list(self._episodes.values()):
            self._cut_off(episode)
        self._latest = {}
        self.asking = {}

    def take_trajectories(self) -> list[Trajectory]:
        """Return the trajectories that have ended since the last call."""
        trajectories, self._trajectories = self._trajectories, []
        return trajectories

    def take_results(self) -> list[EpisodeResult]:
        """Return the episodes that the game has ended since the last call."""
        results, self._results = self._results, []
        return results

    def take_step_counts(self) -> dict[str, int]:
        """Return how many steps of each behavior have had their outcome since the last call."""
        counts, self._step_counts = self._step_counts, defaultdict(int)
        return counts

    def _take_endings(self, behavior: str) -> dict[OpenEpisode, bool]:
        """Return the episodes that have ended, in order, and whether each was truncated."""
        step = self._latest[behavior]
        agents = self._agents_of(behavior)
        lost = step.lost_rows.tolist()
        endings = {}
        for place, row in enumerate(step.ended_rows.tolist()):
            episode = self._episodes.get(agents[row][0])
            if episode and row in lost:
                self._cut_off(episode)
            elif episode:
                del self._episodes[episode.agent_id]
                own = float(step.own_rewards[row])
                episode.rewards.append((own, float(step.rewards[row]) - own))
                self._step_counts[behavior] += 1
                final = [values[place : place + 1] for values in step.final_observations]
                sensors = [values[0] for values in _stacked(final, [episode])]
                all_allowed = np.ones_like(episode.observations[-1].mask)
                observation = Observation(sensors, all_allowed, episode.memory, self.time)
                episode.observations.append(observation)
                endings[episode] = bool(step.truncated[row])
        return endings

    def _take_decisions(self, behavior: str) -> None:
        step = self._latest[behavior]
        rows = step.active.nonzero()[0]
        if not rows.size:
            return
        episodes = self._reward_or_begin(behavior, rows)
        sensors, masks = step.observations, step.masks
        if len(rows) < len(step.active):  # copies, since a view would keep all rows alive
            sensors, masks = [values[rows] for values in sensors], masks[rows]
        sensors = _stacked(sensors, episodes)
        by_agent = zip(*sensors, strict=True) if sensors else [()] * len(rows)
        for episode, own_sensors, mask in zip(episodes, by_agent, masks, strict=True):
            episode.observations.append(Observation(own_sensors, mask, episode.memory, self.time))
        memories = np.array([episode.memory for episode in episodes])
        self.asking[behavior] = Asking(rows, episodes, sensors, masks, memories)

    def _reward_or_begin(self, behavior: str, rows: Array) -> list[OpenEpisode]:
        """Return the episodes of the asking agents, each with its last action's reward or new."""
        step = self._latest[behavior]
        agents = self._agents_of(behavior)
        own_rewards = step.own_rewards.tolist()
        rewards = step.rewards.tolist()  # which lack the group's part with `group_reward=False`
        episodes = []
        outcomes = 0
        for row in rows.tolist():
            agent_id = agents[row][0]
            if episode := self._episodes.get(agent_id):
                episode.rewards.append((own_rewards[row], rewards[row] - own_rewards[row]))
                outcomes += 1
            else:
                spec = self._core.shown_specs[behavior]
                episode = OpenEpisode(
                    behavior, agent_id, spec, self._trackings[behavior], self.time
                )
                self._episodes[agent_id] = episode
            episodes.append(episode)
        self._step_counts[behavior] += outcomes
        return episodes

    def _note_outcomes(self, behavior: str, ended: Mapping[OpenEpisode, bool]) -> None:
        """Note what teammates have earned, and who outlives those that have ended."""
        asking = self.asking[behavior].episodes if behavior in self.asking else []
        self._groups.note_rewards(list(ended), [episode for episode in asking if episode.rewards])
        dead = {episode for episode, truncated in ended.items() if not truncated}
        self._groups.note_observations(ended, dead)
        for episode in ended:
            self._groups.leave(episode)

    def _finish_observing(self, behaviors: Iterable[str]) -> None:
        """Bring the groups of the asking agents up to date, and flush their full trajectories."""
        for name in behaviors:
            episodes = self.asking[name].episodes
            tracking = self._trackings[name]
            self._join_groups(name)
            if tracking.teammates:
                self._groups.note_observations(episodes)
            for episode in episodes:
                if len(episode.rewards) >= tracking.horizon:
                    self._trajectories.append(episode.flush())

    def _join_groups(self, behavior: str) -> None:
        asking = self.asking[behavior]
        group_ids = self._latest[behavior].group_ids.tolist()
        if not any(group_ids):
            return
        for episode, row in zip(asking.episodes, asking.rows.tolist(), strict=True):
            if group_ids[row] and not episode.in_group:
                episode.in_group = True
                if episode.tracking.teammates:
                    _, instance = self._agents[behavior][row]
                    self._groups.join(episode, (behavior, instance, group_ids[row]))

    def _cut_off(self, episode: OpenEpisode) -> None:
        del self._episodes[episode.agent_id]
        self._groups.leave(episode)
        if episode.rewards:
            self._trajectories.append(episode.flush(truncated=True))

    def _agents_of(self, behavior: str) -> list[tuple[int, int]]:
        if len(self._agents.get(behavior, ())) != len(self._latest[behavior].active):
            self._agents[behavior] = self._core.agents_of(behavior)  # a spawn moves later rows
        return self._agents[behavior]


def _stacked(sensors: Sequence[Array], episodes: list[OpenEpisode]) -> Sequence[Array]:
    """Return the newest frames of some agents, pushed onto their stacks if they have any."""
    stacks = list(sensors)
    for position, size in enumerate(episodes[0].tracking.stack_sizes):
        if size > 1:
            newest = sensors[position]
            empty = np.zeros(stacked_shape(newest.shape[1:], size), newest.dtype)
            before = [
                episode.observations[-1].sensors[position] if episode.observations else empty
                for episode in episodes
            ]
            stacks[position] = pushed(np.array(before), newest)
    return stacks
