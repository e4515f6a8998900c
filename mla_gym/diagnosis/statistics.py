"""Running statistics of one behavior's play. `inspect` and `train` feed them alike."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from mla_gym.protocol.sensor_names import frame_width
from mla_gym.specs import BehaviorSpec, ObservationSpec
from mla_gym.steps import Array
from mla_gym.trajectories.pictures import dense
from mla_gym.trajectories.records import EpisodeResult, Trajectory

LARGE = 100
"""An observed value of a greater size is large."""

_ENOUGH_OBSERVATIONS = 20_000
_ENDED_FOR_EACH_OPEN = 20  # episodes. The open ones are then too few to matter


class Spread:
    """The lowest, the highest and the mean of some numbers."""

    def __init__(self) -> None:
        self.count = 0
        self.lowest = math.inf
        self.highest = -math.inf
        self._total = 0.0

    @property
    def mean(self) -> float:
        """The mean, or 0 if there are no numbers."""
        return self._total / max(1, self.count)

    def add(self, values: Array) -> None:
        """Take in more numbers."""
        if values.size:
            self.count += values.size
            self.lowest = min(self.lowest, float(values.min()))
            self.highest = max(self.highest, float(values.max()))
            self._total += float(values.sum())


class SensorStatistics:
    """The range of each value of one sensor. Of a stack, only the newest frame counts.

    Attributes:
        count: How many observations it has taken in.
        lowest: The least of each value, in the shape of a frame.
        highest: The greatest of each value.
        large_counts: How often each value was over `LARGE` in size. A picture's never is.
    """

    def __init__(self, spec: ObservationSpec) -> None:
        self.spec = spec
        self.count = 0
        shape = (*spec.shape[:-1], frame_width(spec))
        self.lowest = np.full(shape, np.inf, np.float32)
        self.highest = np.full(shape, -np.inf, np.float32)
        self.large_counts = np.zeros(shape, int)

    @property
    def range(self) -> tuple[float, float] | None:
        """The least and the greatest of all values, if there have been any."""
        if not (self.count and self.lowest.size):
            return None
        return float(self.lowest.min()), float(self.highest.max())

    @property
    def has_changed(self) -> bool:
        """Whether any value has differed between two observations."""
        return bool((self.lowest < self.highest).any())

    def add(self, observations: Array) -> None:
        """Take in a batch."""
        frames = observations[..., observations.shape[-1] - self.lowest.shape[-1] :]
        self.count += len(frames)
        lowest, highest = frames.min(0), frames.max(0)
        np.minimum(self.lowest, lowest, out=self.lowest)
        np.maximum(self.highest, highest, out=self.highest)
        if self.spec.dtype != "uint8" and ((lowest < -LARGE) | (highest > LARGE)).any():
            self.large_counts += (np.abs(frames) > LARGE).sum(0)


class PlayStatistics:
    """What one behavior's agents have observed and earned, and how their episodes have ended.

    Args:
        spec: The behavior, with the sensors that its trajectories have.

    Attributes:
        sensors: The statistics of each sensor, by its key.
        rewards: Those of all steps.
        rewards_on_the_way: Those of the steps that ended no episode.
        episodes: Those that have ended.
    """

    def __init__(self, spec: BehaviorSpec) -> None:
        statistics = map(SensorStatistics, spec.observation_specs)
        self.sensors = dict(zip(spec.observation_keys, statistics, strict=True))
        self.rewards = Spread()
        self.rewards_on_the_way = Spread()
        self.episodes: list[EpisodeResult] = []
        self._open_starts: Collection[int] = ()
        self._steps_of_agents = Counter[int]()

    @property
    def steps(self) -> int:
        """How many steps it has taken in."""
        return self.rewards.count

    @property
    def steps_without_an_ending(self) -> int:
        """The most steps that one agent has made, or 0 once any episode has ended."""
        return 0 if self.episodes else max(self._steps_of_agents.values(), default=0)

    @property
    def oldest_open(self) -> float:
        """When the oldest episode began that has not ended."""
        return min(self._open_starts, default=math.inf)

    @property
    def fair_count(self) -> int:
        """How many of the episodes speak for all. The first to end are only the short ones."""
        if len(self.episodes) >= _ENDED_FOR_EACH_OPEN * len(self._open_starts):
            return len(self.episodes)
        oldest_open = self.oldest_open
        return sum(episode.start < oldest_open for episode in self.episodes)

    def add(
        self,
        trajectories: Sequence[Trajectory],
        ended: Iterable[EpisodeResult],
        open_starts: Collection[int],
    ) -> None:
        """Take in trajectories, the episodes that they have ended, and the starts of the rest."""
        self.episodes += ended
        self._open_starts = open_starts
        if not trajectories:
            return
        for place, sensor in enumerate(self.sensors.values()):
            if self.steps < _ENOUGH_OBSERVATIONS or not sensor.has_changed:
                columns = [trajectory.sensors[place] for trajectory in trajectories]
                # Pictures are too large to be worth joining, and vectors too small not to be.
                for column in columns if len(sensor.spec.shape) == 3 else [np.concatenate(columns)]:
                    sensor.add(dense(column))

        rewards = np.concatenate([trajectory.rewards for trajectory in trajectories])
        last_steps = np.cumsum([len(trajectory) for trajectory in trajectories]) - 1
        is_ending = [trajectory.terminated or trajectory.truncated for trajectory in trajectories]
        self.rewards.add(rewards)
        self.rewards_on_the_way.add(np.delete(rewards, last_steps[is_ending]))
        if not self.episodes:
            for trajectory in trajectories:
                self._steps_of_agents[trajectory.agent_id] += len(trajectory)
