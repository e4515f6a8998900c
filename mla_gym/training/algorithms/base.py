"""What all learners share: taking in trajectories, schedules, and their state as arrays."""

import abc
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from mla_gym.errors import TrainingError, warn
from mla_gym.steps import Array, all_finite
from mla_gym.training.algorithms.cloning import Cloning
from mla_gym.training.algorithms.optimizers import Adam, named_moments, restore_moments
from mla_gym.training.config.behavior import BehaviorSettings, Schedule
from mla_gym.training.data.experience import Experience
from mla_gym.training.data.outliers import Outliers
from mla_gym.training.models.actor import Actor
from mla_gym.training.models.dense import use_bfloat16_where_it_pays
from mla_gym.training.models.inputs import to_device
from mla_gym.training.models.normalization import Normalizer
from mla_gym.training.models.spec import Blueprint
from mla_gym.training.models.weights import (
    as_part,
    load_if_it_fits,
    load_weights,
    part_of,
    weights_of,
)
from mla_gym.training.rewards.base import Metrics
from mla_gym.training.rewards.signals import Signals
from mla_gym.trajectories.records import Trajectory

_Batch = TypeVar("_Batch")
_BYTES_A_VALUE_IN_A_BATCH = 8


class Learner(abc.ABC):
    """Learns one behavior, for all its teams. It never sees the game.

    Args:
        behavior: The behavior, without a team.
        blueprint: Its networks.
        settings: How it learns.
        last_step: Where it stops learning, or infinity.
        device: Where its networks are.
        rng: The source of all its chance, the first weights included.
        recordings: The steps in each recording that the settings name, by its path.

    Attributes:
        steps: How many steps it has had. Whoever collects them counts them.
        version: How many times the actor has changed.
        has_diverged: Whether its weights are past use.
        is_cancelled: Set by another thread, it ends an update ahead of its next gradient step.
        actor: The network that chooses.
        networks: The actor and all others.
    """

    def __init__(
        self,
        behavior: str,
        blueprint: Blueprint,
        settings: BehaviorSettings,
        last_step: float,
        device: torch.device,
        rng: np.random.Generator,
        recordings: Mapping[str, Experience],
    ) -> None:
        self.behavior = behavior
        self.blueprint = blueprint
        self.settings = settings
        self.last_step = last_step
        self.device = device
        self.steps = 0
        self.version = 0
        self.has_diverged = False
        self.is_cancelled = False
        self._rng = rng
        self._outliers = Outliers(behavior, blueprint)
        self._steps_at_update = 0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            self.actor = Actor(blueprint)
            self._signals = Signals(settings.reward_signals, blueprint, recordings, rng)
            others = self._build_networks() | self._signals.learned
            self.networks = nn.ModuleDict({"actor": self.actor, **others})
        self.networks.to(device)
        for name in self.networks.keys() - self._signals.learned.keys():
            use_bfloat16_where_it_pays(self.networks[name], settings.hyperparameters.batch_size)
        self._optimizers = self._build_optimizers()
        self._cloning = None
        if given := settings.behavioral_cloning:
            self._cloning = Cloning(given, settings, self.actor, recordings[given.demo_path], rng)
        modules = self.networks.modules()
        self._normalizers = [each for each in modules if isinstance(each, Normalizer)]

    @property
    def is_finished(self) -> bool:
        """Whether it has had all its steps."""
        return self.steps >= self.last_step

    @property
    def has_learned(self) -> bool:
        """Whether it has ever made a gradient step."""
        return any(optimizer.moments for optimizer in self._optimizers)

    @property
    def exploration_rate(self) -> float:
        """The share of decisions that a worker is to make at random."""
        return 0

    @property
    @abc.abstractmethod
    def steps_between_updates(self) -> float:
        """How many new steps it wants for an update."""

    @property
    @abc.abstractmethod
    def min_trajectory_length(self) -> int:
        """The fewest steps at which a trajectory may be cut, so that an update gets them sooner."""

    @functools.cached_property
    def weight_count(self) -> int:
        """How many weights all of its networks have."""
        return sum(each.numel() for each in self.networks.parameters())

    @abc.abstractmethod
    def bytes_needed(self, agents: int) -> float:
        """Estimate the main memory that its steps will take, with so many agents in all."""

    def update(
        self, trajectories: Sequence[Trajectory], steps: int, is_last: bool = False
    ) -> Metrics:
        """Learn from new trajectories. This may run on a thread, while `self.steps` grows.

        Args:
            trajectories: Those since the last update.
            steps: How many it had in all when they were complete.
            is_last: Whether no more will come, however few these are.

        Raises:
            TrainingError: If a loss is not finite.
        """
        metrics = self._learn(trajectories, steps, is_last)
        for tag, value in metrics.items():
            if not math.isfinite(value):
                raise self._diverged(tag.rpartition("/")[2].lower())
        return metrics

    def weights(self) -> dict[str, Array]:
        """Return the actor's present weights, for a worker."""
        return self._checked(weights_of(self.actor))

    def state(self) -> dict[str, Array]:
        """Return all that it has learned: weights, the optimizers' moments and statistics."""
        state = self._checked(weights_of(self.networks))
        for part, optimizers in self._optimizers_by_part().items():
            state |= as_part(part, named_moments(optimizers, self.networks))
        state |= {f"peaks.{name}": values.copy() for name, values in self._outliers.peaks.items()}
        state["match3_stride"] = np.array(self.blueprint.match3_stride)
        state["has_ppos_layers"] = np.array(self.blueprint.has_ppos_layers)
        return state

    def restore(self, state: Mapping[str, Array], steps: int) -> None:
        """Go on from a `state`, which it had after so many steps."""
        misfits = self._load_networks(state)
        if "critic" in misfits:
            warn(
                f"{self.behavior!r} keeps its actor, and resumes with a new critic, since the "
                "stored one is of another kind."
            )
        for part, optimizers in self._optimizers_by_part().items():
            moments = part_of(state, part).items()
            kept = {name: each for name, each in moments if name.partition(".")[0] not in misfits}
            restore_moments(optimizers, self.networks, kept)
        for name, peaks in part_of(state, "peaks").items():
            self._outliers.peaks[name][:] = peaks
        self.steps = self._steps_at_update = steps

    def start_from(self, state: Mapping[str, Array]) -> None:
        """Take the actor from another run's `state`, and each other network that fits."""
        self._load_networks(state)

    @abc.abstractmethod
    def _build_networks(self) -> dict[str, nn.Module]:
        """Make the networks besides the actor, and give all their first weights."""

    @abc.abstractmethod
    def _build_optimizers(self) -> list[Adam]:
        """Make the optimizers, once the networks are on their device."""

    @abc.abstractmethod
    def _learn(self, trajectories: Sequence[Trajectory], steps: int, is_last: bool) -> Metrics:
        """Do as `update`."""

    def _bytes_of_a_batch(self) -> float:
        """Estimate what a gradient step takes: its observations as floats, and their features."""
        size = min(self.settings.hyperparameters.batch_size, self.last_step)
        values = sum(math.prod(sensor.shape) for sensor in self.blueprint.sensors)
        return size * values * _BYTES_A_VALUE_IN_A_BATCH if self.device.type == "cpu" else 0

    def _optimizers_by_part(self) -> dict[str, list[Adam]]:
        """Return the optimizers by their part of the state. Two of them may train the actor."""
        return {
            "optimizer": [*self._optimizers, *self._signals.optimizers],
            "cloning": [self._cloning.optimizer] if self._cloning else [],
        }

    def _load_networks(self, state: Mapping[str, Array]) -> list[str]:
        """Load the actor and each other network that fits, and return the names of the rest."""
        misfits = []
        for name, network in self.networks.items():
            if network is not self.actor and not load_if_it_fits(network, part_of(state, name)):
                misfits.append(name)
        load_weights(self.actor, part_of(state, "actor"))  # last: a critic may share its encoder
        return misfits

    def _take_experience(self, trajectories: Sequence[Trajectory]) -> Experience:
        """Lay trajectories out as experience, with their outliers cut down."""
        experience = Experience.of(trajectories, self.blueprint.spec.action_spec)
        self._outliers.cut_down(experience)
        return experience

    def _update_normalizers(self, experience: Experience) -> None:
        """Take new observations into the normalisers, which changes what the actor does."""
        if self._normalizers:
            sensors = [experience.sensors[at] for at in self.blueprint.vectors]
            vectors = self._tensor(np.hstack(sensors))
            for normalizer in self._normalizers:
                normalizer.update(vectors)
            self.version += 1

    def _until_cancelled(self, batches: Iterable[_Batch]) -> Iterator[_Batch]:
        for batch in batches:
            if self.is_cancelled:
                raise CancelledError
            yield batch

    def _set_learning_rate(self) -> float:
        """Give the optimizers the rate that is due, and return it."""
        given = self.settings.hyperparameters
        rate = self._scheduled(given.learning_rate, 1e-10, given.learning_rate_schedule)
        for optimizer in self._optimizers:
            optimizer.rate = rate
        return rate

    def _scheduled(self, first: float, last: float, schedule: Schedule | None) -> float:
        """Return a setting as it stood when the steps of this update began."""
        progress = min(1, self._steps_at_update / max(1, self.settings.max_steps))
        return first + (last - first) * progress if schedule == "linear" else first

    def _tensor(self, values: Array) -> torch.Tensor:
        return to_device(values, self.device)

    def _checked(self, weights: dict[str, Array]) -> dict[str, Array]:
        if not all(map(all_finite, weights.values())):
            raise self._diverged("weights")
        return weights

    def _diverged(self, what: str) -> TrainingError:
        self.has_diverged = True
        return TrainingError(
            f"Training of {self.behavior!r} stopped at step {self.steps}, with NaN or infinity in "
            f"its {what}. Lower learning_rate, or keep the game's rewards and observations small. "
            "Its earlier checkpoints are unchanged."
        )
