"""Each algorithm's `hyperparameters`, with their defaults and the ranges that `tune` searches."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mla_gym.training.config.registry import Registry
from mla_gym.training.config.section import Fraction, Section

Schedule = Literal["linear", "constant"]

_MOST_N_STEPS = 1000


class Case(NamedTuple):
    """What the hyperparameters of a run without a trainer file depend on.

    Attributes:
        has_images: Whether the behavior observes a camera or a grid.
        is_discrete: Whether it has no continuous action.
        has_an_end: Whether the run has a step limit.
    """

    has_images: bool
    is_discrete: bool
    has_an_end: bool


class Hyperparameters(Section):
    """The hyperparameters that every algorithm has. A subclass adds its own as pydantic fields.

    Attributes:
        policy_lag: The default of the behavior's setting of that name.
        search_space: The range that `tune` searches for each key, unless the user gives others.
        fixed_keys: The keys that a resumed run cannot change, since its networks depend on them.
        cloning: The `behavioral_cloning` that a recording gets if it is given by a flag.
        takes_more_signals: Whether the algorithm can learn from more than the game's reward.
        cost_of_a_row: The arithmetic for one step of a batch, as a multiple of PPO's.
    """

    policy_lag: ClassVar[float] = 0.5
    search_space: ClassVar[Mapping[str, str]] = {"learning_rate": "log:5e-5,5e-3"}
    fixed_keys: ClassVar[tuple[str, ...]] = ()
    cloning: ClassVar[Mapping[str, Any]] = {
        "strength": 2,
        "steps": 50_000,
        "batch_size": 64,
        "num_epoch": 10,
        "samples_per_update": 2048,
    }
    takes_more_signals: ClassVar[bool] = True
    cost_of_a_row: ClassVar[int] = 1

    batch_size: PositiveInt = 256
    buffer_size: PositiveInt = 2048
    learning_rate: NonNegativeFloat = 3e-4
    learning_rate_schedule: Schedule = "constant"

    @classmethod
    def without_a_file(cls, case: Case) -> dict[str, Any]:
        """Return the values that replace the fields' defaults in a run without a trainer file."""
        return {}

    @property
    def batch_sizes_to_search(self) -> tuple[int, int]:
        """The least and the most `batch_size` that `tune` tries."""
        return self.buffer_size // 32, self.buffer_size // 4

    @classmethod
    def _unless_redefined(cls, values: Mapping[str, Any], owner: type[Section]) -> dict[str, Any]:
        """Leave out the keys to which a plugin's subclass of `owner` has given other defaults."""
        return {
            key: value
            for key, value in values.items()
            if cls.model_fields[key].default == owner.model_fields[key].default
        }


class PPOHyperparameters(Hyperparameters):
    """The hyperparameters of PPO and POCA. `RunSettings` fills in the schedules left out."""

    home = "in the hyperparameters of ppo or poca"
    search_space = {
        "learning_rate": "log:5e-5,5e-3",
        "beta": "log:1e-4,3e-2",
        "lambd": "uniform:0.85,0.99",
        "num_epoch": "int:3,10",
    }
    fixed_keys = ("shared_critic",)

    batch_size: int = Field(default=1024, ge=2)
    buffer_size: int = Field(default=10240, ge=2)
    learning_rate_schedule: Schedule = "linear"
    beta: NonNegativeFloat = 5e-3
    beta_schedule: Schedule | None = None
    epsilon: PositiveFloat = 0.2
    epsilon_schedule: Schedule | None = None
    lambd: Fraction = 0.95
    num_epoch: PositiveInt = 3
    shared_critic: bool = False
    advantage_floor: Fraction = 0

    @classmethod
    def without_a_file(cls, case: Case) -> dict[str, Any]:
        for_vectors = {
            "batch_size": 256,
            "buffer_size": 2048,
            "num_epoch": 10,
            "learning_rate": 5e-4,
            "learning_rate_schedule": "constant",
        }
        # A CNN costs more for each pass, and has more to learn from each step.
        for_images = {
            "batch_size": 256,
            "buffer_size": 1024,
            "num_epoch": 4,
            "learning_rate": 2e-3,
            "lambd": 0.6,
            "beta": 0.02,
            "advantage_floor": 1,
        }
        # The learning rate for images has to fall, which it cannot without an end.
        values = for_images if case.has_images and case.has_an_end else for_vectors
        return cls._unless_redefined(values, PPOHyperparameters)


class OffPolicyHyperparameters(Hyperparameters):
    """The hyperparameters of SAC and DQN. DQN passes over SAC's own, so one file suits both."""

    home = "in the hyperparameters of sac"
    policy_lag = 1
    fixed_keys = ("networks",)

    batch_size: PositiveInt = 128
    buffer_size: PositiveInt = 50000
    buffer_init_steps: NonNegativeInt = 0
    steps_per_update: PositiveFloat = 1
    tau: Fraction = 0.005
    init_entcoef: PositiveFloat | Literal["auto"] = 1.0
    save_replay_buffer: bool = True
    reward_signal_steps_per_update: PositiveFloat | None = None
    n_steps: int = Field(default=3, gt=0, le=_MOST_N_STEPS)
    max_noise_correlation: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.01
    networks: Literal["normalized", "plain"] = "normalized"

    @classmethod
    def without_a_file(cls, case: Case) -> dict[str, Any]:
        values = {
            "batch_size": 128,
            "buffer_size": 200_000,
            "learning_rate": 1.5e-3,
            "learning_rate_schedule": "linear" if case.has_an_end else "constant",
            "buffer_init_steps": 1000,
            "steps_per_update": 2,
            "tau": 0.05,
            "init_entcoef": "auto",
        }
        if case.has_images:  # a gradient step through three CNNs takes many times as long
            values |= {"batch_size": 64, "steps_per_update": 8, "learning_rate": 1e-3}
        elif case.is_discrete:
            # This keeps the networks from learning steps by heart. A choice needs only the right
            # order of a few values, while continuous actions would lose their precision.
            values["weight_decay"] = 0.3
        return cls._unless_redefined(values, OffPolicyHyperparameters)

    @property
    def batch_sizes_to_search(self) -> tuple[int, int]:
        return 64, 512


class SACHyperparameters(OffPolicyHyperparameters):
    """The hyperparameters of SAC."""

    search_space = {
        "learning_rate": "log:5e-5,3e-3",
        "steps_per_update": "log:2,16",
        "tau": "log:5e-3,1e-1",
        "n_steps": "int:1,8",
    }
    cloning = {"strength": 2, "steps": 50_000, "num_epoch": 1}  # it follows every gradient step
    cost_of_a_row = 3


class DQNHyperparameters(OffPolicyHyperparameters):
    """The hyperparameters of DQN."""

    search_space = {"learning_rate": "log:5e-5,3e-3", "steps_per_update": "log:2,16"}
    takes_more_signals = False


class _UnknownHyperparameters(Hyperparameters):
    """The hyperparameters of a plugin that is not loaded. Its stored runs can still be read."""

    model_config = ConfigDict(extra="allow")


DEFAULT_ALGORITHM = "ppo"
ALGORITHM_FOR_GROUPS = "poca"
ALGORITHM_FOR_FEW_STEPS = "sac"
ALGORITHMS = Registry(
    "algorithm",
    {
        "ppo": PPOHyperparameters,
        "poca": PPOHyperparameters,
        "sac": SACHyperparameters,
        "dqn": DQNHyperparameters,
    },
)


def hyperparameters_of(trainer_type: object) -> type[Hyperparameters]:
    """Return the class of an algorithm's hyperparameters. None stands for the default algorithm."""
    name = str(trainer_type or DEFAULT_ALGORITHM)
    known: type[Hyperparameters] = ALGORITHMS.settings.get(name, _UnknownHyperparameters)
    return known
