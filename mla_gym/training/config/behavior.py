"""How one behavior learns: its section of a trainer file."""

from typing import Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mla_gym.training.config.network import NetworkSettings
from mla_gym.training.config.section import Fraction, Section
from mla_gym.training.config.signals import RewardSignals

Schedule = Literal["linear", "constant"]
TrainerType = Literal["ppo", "poca", "sac", "dqn"]


class OnPolicySettings(Section):
    """The `hyperparameters` of ppo and poca. `RunSettings` fills in the schedules left out."""

    home = "in the hyperparameters of ppo or poca"
    policy_lag: ClassVar[float] = 0.25

    batch_size: int = Field(default=1024, ge=2)
    buffer_size: int = Field(default=10240, ge=2)
    learning_rate: NonNegativeFloat = 3e-4
    learning_rate_schedule: Schedule = "linear"
    beta: NonNegativeFloat = 5e-3
    beta_schedule: Schedule | None = None
    epsilon: PositiveFloat = 0.2
    epsilon_schedule: Schedule | None = None
    lambd: Fraction = 0.95
    num_epoch: PositiveInt = 3
    shared_critic: bool = False


class OffPolicySettings(Section):
    """The `hyperparameters` of sac and dqn."""

    home = "in the hyperparameters of sac"
    policy_lag: ClassVar[float] = 1

    batch_size: PositiveInt = 128
    buffer_size: PositiveInt = 50000
    learning_rate: NonNegativeFloat = 3e-4
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: NonNegativeInt = 0
    steps_per_update: PositiveFloat = 1
    tau: Fraction = 0.005
    init_entcoef: PositiveFloat = 1.0
    save_replay_buffer: bool = False
    reward_signal_steps_per_update: PositiveFloat | None = None


def hyperparameters_of(trainer_type: object) -> type[OnPolicySettings | OffPolicySettings]:
    """Return the kind of `hyperparameters` that an algorithm takes."""
    return OffPolicySettings if trainer_type in ("sac", "dqn") else OnPolicySettings


class CloningSettings(Section):
    """How the actor learns from recordings. `batch_size` is the trainer's by default."""

    home = "in behavioral_cloning"

    demo_path: str
    strength: NonNegativeFloat = 1.0
    steps: NonNegativeInt = 0
    batch_size: PositiveInt | None = None
    num_epoch: PositiveInt | None = None
    samples_per_update: NonNegativeInt = 0

    def is_over_at(self, steps: int) -> bool:
        """Tell whether cloning has ended once the behavior has made so many steps."""
        return 0 < self.steps <= steps


class SelfPlaySettings(Section):
    """How a behavior plays against its earlier selves. `team_change` is five saves by default."""

    home = "in self_play"

    save_steps: PositiveInt = 20000
    team_change: PositiveInt | None = None
    swap_steps: PositiveInt = 2000
    window: PositiveInt = 10
    play_against_latest_model_ratio: Fraction = 0.5
    initial_elo: float = 1200.0


class BehaviorSettings(Section):
    """How one behavior learns. `docs/config.md` describes each setting."""

    home = "directly under a behavior's name"

    trainer_type: TrainerType = "ppo"
    hyperparameters: SerializeAsAny[OnPolicySettings | OffPolicySettings] = Field(
        default_factory=dict, validate_default=True
    )
    network_settings: NetworkSettings = NetworkSettings()
    reward_signals: RewardSignals = RewardSignals()
    max_steps: NonNegativeInt = 500_000
    time_horizon: PositiveInt = 64
    policy_lag: Fraction = Field(default=None, validate_default=True)
    summary_freq: PositiveInt = 50_000
    checkpoint_interval: PositiveInt = 500_000
    keep_checkpoints: int = 5
    even_checkpoints: bool = False
    init_path: str | None = None
    self_play: SelfPlaySettings | None = None
    behavioral_cloning: CloningSettings | None = None
    threaded: bool = False
    framework: str | None = None

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _of_the_trainer_type(cls, given: Any, info: ValidationInfo) -> Any:
        return hyperparameters_of(info.data.get("trainer_type")).model_validate(given)

    @field_validator("policy_lag", mode="before")
    @classmethod
    def _by_default_that_of_the_algorithm(cls, given: Any, info: ValidationInfo) -> Any:
        return (
            hyperparameters_of(info.data.get("trainer_type")).policy_lag if given is None else given
        )

    @model_validator(mode="after")
    def _check_sequences(self) -> Self:
        memory = self.network_settings.memory
        if memory and memory.sequence_length > self.hyperparameters.batch_size:
            raise ValueError("The memory's sequence_length must not be above batch_size.")
        return self

    @model_validator(mode="after")
    def _check_what_dqn_lacks(self) -> Self:
        asks_for_more = self.behavioral_cloning or self.reward_signals.in_use.keys() - {"extrinsic"}
        if self.trainer_type == "dqn" and asks_for_more:
            raise ValueError(
                "dqn learns from the game's reward alone. Use ppo or sac for other reward signals, "
                "and for cloning."
            )
        return self
