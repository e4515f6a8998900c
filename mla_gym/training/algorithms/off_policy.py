"""What SAC and DQN share: a replay buffer, and a gradient step each `steps_per_update` steps."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from mla_gym.errors import warn
from mla_gym.steps import Array
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.config.hyperparameters import OffPolicyHyperparameters
from mla_gym.training.data.experience import Experience
from mla_gym.training.data.replay_buffer import ReplayBuffer
from mla_gym.training.models.inputs import Inputs
from mla_gym.trajectories.pictures import dense
from mla_gym.trajectories.records import Trajectory

_MOST_REPLAY_BYTES = 2**32
_COPIES_WHILE_SAVING = 4
# A target looks one step ahead, so a cut loses no credit. It only costs one more row of the buffer.
_MIN_TRAJECTORY_LENGTH = 8


class ReplayBatch(NamedTuple):
    """Steps from the replay buffer.

    Attributes:
        inputs: What the agents observed, as the networks take it.
        continuous_actions: (batch, continuous actions).
        discrete_actions: (batch, branches).
        rewards: (batch, signals).
        discounts: (batch, signals), which are 0 where the step ended its episode.
        next_inputs: What the agents observed next.
    """

    inputs: Inputs
    continuous_actions: Tensor
    discrete_actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_inputs: Inputs


class OffPolicyAlgorithm(Algorithm):
    """Learns from random batches of all recent steps.

    Attributes:
        replay: The replay buffer, once there have been steps to put in it.
    """

    hyperparameters: OffPolicyHyperparameters
    replay: ReplayBuffer | None = None
    # The steps of the game for which gradient steps have been made, by it and by its signals.
    _steps_trained_for = 0.0
    _steps_signals_trained_for = 0.0

    @abc.abstractmethod
    def gradient_step(self, batch: ReplayBatch) -> None:
        """Learn from one batch."""

    def learn(self, experience: Experience) -> None:
        """Store the new steps, and make a gradient step for each `steps_per_update` of them."""
        self._update_normalizers(experience)
        self.store(experience)
        # Only for the metrics. A learned reward changes, so each batch gets it computed afresh.
        self.compute_rewards(experience)

        interval = self.hyperparameters.steps_per_update
        count, self._steps_trained_for = self._due(self._steps_trained_for, interval)
        for _ in self._until_cancelled(range(count)):
            self.gradient_step(self._sample())
            if self.cloning:
                self.log(self.cloning.update(self.steps_before_update))

    def store(self, experience: Experience) -> None:
        """Add experience to the replay buffer, which has no use for its log-probabilities."""
        sensors = list(map(dense, experience.sensors))
        log_probs = experience.log_probs[:, :0]
        experience = dataclasses.replace(experience, sensors=sensors, log_probs=log_probs)
        self.replay = self.replay or ReplayBuffer(experience, self._capacity_for(experience))
        self.replay.add(experience)

    @property
    def steps_between_updates(self) -> float:
        return max(self.hyperparameters.batch_size, self.hyperparameters.steps_per_update)

    @property
    def min_trajectory_length(self) -> int:
        return max(self.model_spec.sequence_length, _MIN_TRAJECTORY_LENGTH)

    @property
    def saves_replay(self) -> bool:
        """Whether its checkpoints include the replay buffer."""
        return self.hyperparameters.save_replay_buffer

    def bytes_needed(self, agents: int) -> float:
        rows = min(self.hyperparameters.buffer_size, self.last_step)
        replay = min(rows * sum(self.model_spec.bytes_of_a_step), _MOST_REPLAY_BYTES)
        copies = _COPIES_WHILE_SAVING if self.saves_replay else 1
        return copies * replay + 2 * self._bytes_of_a_batch()  # with the next observations

    def restore(self, state: Mapping[str, Array], steps: int) -> None:
        super().restore(state, steps)
        self._steps_trained_for = self._steps_signals_trained_for = steps

    def _split(self, trajectories: Sequence[Trajectory]) -> list[Sequence[Trajectory]]:
        return [trajectories] if trajectories else []

    def _due(self, trained_for: float, interval: float) -> tuple[int, float]:
        """Return how many gradient steps are due, and the steps of the game that are then done."""
        start = max(trained_for, self.hyperparameters.buffer_init_steps)
        count = max(0, int((self.steps_after_update - start) / interval))
        return count, start + count * interval

    def _sample(self) -> ReplayBatch:
        assert self.replay
        stored = self.replay.ring
        batch_size = self.hyperparameters.batch_size
        starts, lengths = self.replay.sample(batch_size, self.model_spec.sequence_length, self.rng)
        rows, inputs, continuous, discrete = stored.batch_of(starts, lengths, self.device)
        _, next_inputs = stored.sequences(starts + 1, lengths, self.device)
        rewards, discounts = map(self.tensor, self.signals.compute_rewards(stored, rows))
        return ReplayBatch(inputs, continuous, discrete, rewards, discounts, next_inputs)

    def _train_signals_and_clone(self, experience: Experience) -> None:
        """Give the signals' networks their batches. Cloning has followed each gradient step."""
        assert self.replay
        given = self.hyperparameters
        interval = given.reward_signal_steps_per_update or given.steps_per_update
        count, self._steps_signals_trained_for = self._due(
            self._steps_signals_trained_for, interval
        )
        for _ in self._until_cancelled(range(count if self.signals.learned else 0)):
            rows = self.replay.sample(given.batch_size, 1, self.rng)[0]
            self.log(self.signals.learn(self.replay.ring, rows))

    @property
    def _cloning_batches(self) -> int:
        return 1  # whole epochs after each gradient step would take nearly all the time

    def _capacity_for(self, experience: Experience) -> int:
        """Return how many rows to hold. A step takes at most two: its own, and a last row."""
        most = 2 * self.last_step + len(experience)
        wanted = max(2, int(min(self.hyperparameters.buffer_size, most)))
        row_bytes = sum(values[:1].nbytes for values in experience.columns().values())
        rows = max(2, _MOST_REPLAY_BYTES // row_bytes)
        if rows < min(wanted, self.last_step):
            warn(f"The replay buffer of {self.behavior!r} holds {rows} steps, in 4 GiB.")
        return min(rows, wanted)
