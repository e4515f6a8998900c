"""What SAC and DQN share: a replay buffer, and a gradient step each `steps_per_update` steps."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from mla_gym.errors import warn
from mla_gym.steps import Array
from mla_gym.training.algorithms.base import Learner
from mla_gym.training.config.behavior import OffPolicySettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.data.replay_buffer import ReplayBuffer
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.rewards.base import Figures, Metrics, detached, mean_metrics
from mla_gym.trajectories.pictures import dense
from mla_gym.trajectories.records import Trajectory

_MOST_REPLAY_BYTES = 2**32
_COPIES_WHILE_SAVING = 4
# A target looks one step ahead, so a cut loses no credit. It only costs one more row of the buffer.
_MIN_TRAJECTORY_LENGTH = 8


class ReplayBatch(NamedTuple):
    """Steps from the replay buffer. `draws` and `picks` are as in `Experience`.

    `rewards` and `discounts` have a column for each signal.
    """

    inputs: Inputs
    draws: Tensor
    picks: Tensor
    rewards: Tensor
    discounts: Tensor
    next_inputs: Inputs


class OffPolicyLearner(Learner):
    """Learns from random batches of all recent steps.

    Attributes:
        replay: The replay buffer, once there have been steps to put in it.
    """

    replay: ReplayBuffer | None = None
    _steps_trained_for = 0.0
    _steps_signals_trained_for = 0.0

    @property
    def steps_between_updates(self) -> float:
        return max(self._given.batch_size, self._given.steps_per_update)

    @property
    def min_trajectory_length(self) -> int:
        return max(self.blueprint.sequence_length, _MIN_TRAJECTORY_LENGTH)

    @property
    def saves_replay(self) -> bool:
        """Whether its checkpoints include the replay buffer."""
        return self._given.save_replay_buffer

    def bytes_needed(self, agents: int) -> float:
        rows = min(self._given.buffer_size, self.last_step)
        replay = min(rows * sum(self.blueprint.bytes_of_a_step), _MOST_REPLAY_BYTES)
        copies = _COPIES_WHILE_SAVING if self.saves_replay else 1
        return copies * replay + 2 * self._bytes_of_a_batch()  # with the next observations

    def restore(self, state: Mapping[str, Array], steps: int) -> None:
        super().restore(state, steps)
        self._steps_trained_for = self._steps_signals_trained_for = steps

    def store(self, experience: Experience) -> None:
        """Add experience to the replay buffer, which has no use for its log-probabilities."""
        sensors = list(map(dense, experience.sensors))
        log_probs = experience.log_probs[:, :0]
        experience = dataclasses.replace(experience, sensors=sensors, log_probs=log_probs)
        self.replay = self.replay or ReplayBuffer(experience, self._capacity_for(experience))
        self.replay.add(experience)

    @property
    def _given(self) -> OffPolicySettings:
        assert isinstance(self.settings.hyperparameters, OffPolicySettings)
        return self.settings.hyperparameters

    @abc.abstractmethod
    def gradient_step(self, batch: ReplayBatch) -> Figures:
        """Learn from one batch."""

    def _learn(self, trajectories: Sequence[Trajectory], steps: int, is_last: bool) -> Metrics:
        given = self._given
        metrics = self._store_new_steps(trajectories) if trajectories else {}
        self._steps_trained_for = max(self._steps_trained_for, given.buffer_init_steps)
        count = int((steps - self._steps_trained_for) / given.steps_per_update)
        if count < 1 or not self.replay:
            return metrics
        rate = self._set_learning_rate()
        history = [
            self._learn_from_a_batch(self.replay) for _ in self._until_cancelled(range(count))
        ]
        self._steps_trained_for += count * given.steps_per_update
        self._steps_at_update = steps
        self.version += 1
        metrics |= mean_metrics(history) | self._train_signals(self.replay)
        return metrics | {"Policy/Learning Rate": rate}

    def _store_new_steps(self, trajectories: Sequence[Trajectory]) -> Metrics:
        experience = self._take_experience(trajectories)
        self._update_normalizers(experience)
        self.store(experience)
        signals = self._signals
        return signals.sum_up(trajectories, signals.pay_all(experience)) if signals.learned else {}

    def _learn_from_a_batch(self, replay: ReplayBuffer) -> Figures:
        figures = detached(self.gradient_step(self._draw(replay)))
        return figures | self._cloning.update(self._steps_at_update) if self._cloning else figures

    def _train_signals(self, replay: ReplayBuffer) -> Metrics:
        """Give the signals' networks a batch for each `reward_signal_steps_per_update` steps."""
        given = self._given
        interval = given.reward_signal_steps_per_update or given.steps_per_update
        trained_for = max(self._steps_signals_trained_for, given.buffer_init_steps)
        count = (
            int((self._steps_at_update - trained_for) / interval) if self._signals.learned else 0
        )
        self._steps_signals_trained_for = trained_for + count * interval
        batches = (replay.draw(given.batch_size, 1, self._rng) for _ in range(count))
        return mean_metrics([self._signals.learn(replay.ring, rows) for rows, _ in batches])

    def _draw(self, replay: ReplayBuffer) -> ReplayBatch:
        ring = replay.ring
        starts, lengths = replay.draw(
            self._given.batch_size, self.blueprint.sequence_length, self._rng
        )
        rows, inputs = ring.sequences(starts, lengths, self.device)
        _, next_inputs = ring.sequences(starts + 1, lengths, self.device)
        columns = ring.draws[rows], ring.picks[rows], *self._signals.pay(ring, rows)
        draws, picks, rewards, discounts = map(self._tensor, columns)
        return ReplayBatch(inputs, draws, picks, rewards, discounts, next_inputs)

    def _capacity_for(self, experience: Experience) -> int:
        """Return how many rows to hold. A step takes at most two: its own, and a last row."""
        wanted = max(2, int(min(self._given.buffer_size, 2 * self.last_step + len(experience))))
        row_bytes = sum(values[:1].nbytes for values in experience.columns().values())
        rows = max(2, _MOST_REPLAY_BYTES // row_bytes)
        if rows < min(wanted, self.last_step):
            warn(f"The replay buffer of {self.behavior!r} holds {rows} steps, in 4 GiB.")
        return min(rows, wanted)
