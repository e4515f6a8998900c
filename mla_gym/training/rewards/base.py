"""What a reward signal gets and gives, and how one is registered."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from mla_gym.errors import UsageError
from mla_gym.specs import ActionSpec
from mla_gym.steps import Array
from mla_gym.training.config.signals import REWARDS, LearnedSignalSettings, SignalSettings
from mla_gym.training.data.experience import Experience
from mla_gym.training.models.encoders import Encoder, make_encoder
from mla_gym.training.models.inputs import action_vectors, to_device
from mla_gym.training.models.layers import initialize_normally
from mla_gym.training.models.normalization import make_normalizer
from mla_gym.training.models.spec import ModelSpec
from mla_gym.trajectories.pictures import dense

# A checkpoint has the signals' networks beside these parts, all under their names.
_PARTS_OF_A_STATE = (
    "actor",
    "critic",
    "target",
    "entropy",
    "probe",
    "optimizer",
    "cloning",
    "peaks",
    "returns",
)


@dataclass(frozen=True)
class StepBatch:
    """Some steps of a behavior's agents, in no order. Each array has a row for each step."""

    experience: Experience
    rows: Array
    action_spec: ActionSpec

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def observations(self) -> list[Array]:
        """A float32 array for each sensor. Images run from 0 to 1, and nothing is normalised."""
        return self._observations_at(self.rows)

    @cached_property
    def next_observations(self) -> list[Array]:
        """The observations that the steps led to, in the same form."""
        return self._observations_at((self.rows + 1) % len(self.experience))

    @property
    def continuous_actions(self) -> Array:
        """(steps, continuous actions), from -1 to 1 as the game got them."""
        size = self.action_spec.continuous_size
        actions: Array = self.experience.continuous_actions[self.rows, :size].clip(-1, 1)
        return actions

    @property
    def discrete_actions(self) -> Array:
        """(steps, branches), the choice within each branch."""
        actions: Array = self.experience.discrete_actions[self.rows]
        return actions

    @property
    def rewards(self) -> Array:
        """(steps,), the game's rewards. Under POCA, they include the teammates' own."""
        rewards: Array = self.experience.rewards[self.rows]
        return rewards

    def _observations_at(self, rows: Array) -> list[Array]:
        batches = [dense(column[rows]) for column in self.experience.sensors]
        return [batch / np.float32(255) if batch.dtype == np.uint8 else batch for batch in batches]


class Reward(nn.Module, abc.ABC):
    """A reward signal that learns from the agents' steps, as curiosity does.

    Make its layers in `build`. Its parameters and buffers are stored in each checkpoint. After each
    update, the trainer minimises its `loss` with Adam.

    Attributes:
        Settings: The class of its section in `reward_signals`. Derive from it to add keys.
        ends_with_the_episode: Whether nothing more can be earned from it after a true ending.
        settings: Its section in `reward_signals`.
        sensors: An `ObservationSpec` for each sensor.
        actions: The behavior's `ActionSpec`.
        rng: A NumPy generator that follows from the run's seed.
    """

    Settings: ClassVar[Any] = LearnedSignalSettings
    ends_with_the_episode: ClassVar[bool] = True

    def __init__(
        self,
        settings: Any,
        model_spec: ModelSpec,
        rng: np.random.Generator,
        recording: Experience | None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.sensors = model_spec.sensors
        self.actions = model_spec.behavior.action_spec
        self.rng = rng
        self.logged: dict[str, Tensor] = {}
        self._model_spec = model_spec
        self._recording = recording
        self.build()

    def build(self) -> None:
        """Make its layers, as attributes."""

    @abc.abstractmethod
    def compute_rewards(self, steps: StepBatch) -> Tensor | Array:
        """Return (steps,): what each step earns, before the signal's `strength`."""

    @abc.abstractmethod
    def loss(self, steps: StepBatch) -> Tensor:
        """Return one number to minimise."""

    def log(self, metrics: Mapping[str, Tensor]) -> None:
        """Report numbers from within `loss`, by their tags in TensorBoard."""
        self.logged |= metrics

    def tensor(self, values: Array) -> Tensor:
        """Return an array as a tensor on the device of its layers."""
        return to_device(values, self._device)

    @property
    def _device(self) -> torch.device:
        return next(self.parameters()).device


class EncodingReward(Reward):
    """A built-in signal, whose networks begin with an encoder that its own settings shape."""

    def initialize(self) -> None:
        """Draw first weights as ML-Agents does, so that `strength` means the same."""
        initialize_normally(self, 1)

    @cached_property
    def _own_model_spec(self) -> ModelSpec:
        return self._model_spec.without_memory(self.settings.network)

    @property
    def _layer_count(self) -> int:
        layers: int = max(1, self.settings.network.num_layers)
        return layers

    def _make_encoder(self, layers: int) -> Encoder:
        return make_encoder(self._own_model_spec, make_normalizer(self._own_model_spec), layers)

    def _action_vectors(self, steps: StepBatch) -> Tensor:
        vectors = action_vectors(self.actions, steps.continuous_actions, steps.discrete_actions)
        return self.tensor(vectors)


def register_reward(name: str, reward: Callable[[StepBatch], Any] | type[Reward]) -> None:
    """Let `reward_signals` name a reward of your own.

    Args:
        name: Its key in `reward_signals`, under which it has a `strength` and a `gamma`.
        reward: A function or a subclass of `Reward`. A function takes some steps, and returns one
            number for each. The steps have `observations` and `next_observations`, with one array
            for each sensor, and `continuous_actions`, `discrete_actions` and `rewards`.
    """
    is_a_class = isinstance(reward, type)
    if not (issubclass(reward, Reward) if isinstance(reward, type) else callable(reward)):
        raise UsageError(f"The reward {name!r} must be a function, or a subclass of Reward.")
    if name in _PARTS_OF_A_STATE or hasattr(nn.ModuleDict(), str(name)):
        raise UsageError(f"The trainer uses the name {name!r} itself. Give the reward another.")
    REWARDS.add(name, reward, reward.Settings if is_a_class else SignalSettings)  # type: ignore[union-attr]


register_reward("extrinsic", lambda steps: steps.rewards)
