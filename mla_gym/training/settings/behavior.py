"""How one behavior learns: its section of a trainer file."""

from typing import Annotated, Any, Literal, Self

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

from mla_gym.training.settings.section import Section

Fraction = Annotated[float, Field(ge=0, le=1)]
Schedule = Literal["linear", "constant"]
TrainerType = Literal["ppo", "poca", "sac", "dqn"]

_MOST_UNITS = 8192
_MOST_LAYERS = 1000
_MOST_HIDDEN_WEIGHTS = 2**28  # 1 GiB, and four times that with gradients and the optimizer


class OnPolicySettings(Section):
    """The `hyperparameters` of ppo and poca. `RunSettings` fills in the schedules left out."""

    home = "in the hyperparameters of ppo or poca"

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

    batch_size: PositiveInt = 128
    buffer_size: PositiveInt = 50000
    learning_rate: NonNegativeFloat = 3e-4
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: NonNegativeInt = 0
    steps_per_update: PositiveFloat = 1
    tau: Fraction = 0.005
    init_entcoef: PositiveFloat = 1.0
    save_replay_buffer: bool = False
    reward_signal_steps_per_update: float | None = None


class MemorySettings(Section):
    """An LSTM. Half of `memory_size` is its hidden state, and half its cell state."""

    home = "in network_settings.memory"

    sequence_length: PositiveInt = 64
    memory_size: int = Field(default=128, gt=0, le=_MOST_UNITS, multiple_of=2)


class NetworkSettings(Section):
    """The shape of a behavior's network."""

    home = "in network_settings"

    normalize: bool = False
    hidden_units: int = Field(default=128, gt=0, le=_MOST_UNITS)
    num_layers: int = Field(default=2, ge=0, le=_MOST_LAYERS)
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = (
        "simple"
    )
    memory: MemorySettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    conditioning_type: str | None = None

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        weights = self.num_layers * self.hidden_units**2
        if weights > _MOST_HIDDEN_WEIGHTS:
            raise ValueError(
                f"These layers have {weights:,} weights, and the limit is "
                f"{_MOST_HIDDEN_WEIGHTS:,}. Lower hidden_units or num_layers."
            )
        return self


class ExtrinsicReward(Section):
    """How the game's own reward counts."""

    home = "in reward_signals.extrinsic"

    gamma: Fraction = 0.99
    strength: float = 1.0
    network_settings: NetworkSettings = NetworkSettings()


class RewardSignals(Section):
    """The sources of reward. Only `extrinsic` is supported, so the others are not looked into."""

    home = "in reward_signals"

    extrinsic: ExtrinsicReward = ExtrinsicReward()
    curiosity: dict[str, Any] | None = None
    rnd: dict[str, Any] | None = None
    gail: dict[str, Any] | None = None

    @property
    def in_use(self) -> dict[str, ExtrinsicReward]:
        """The signals that a behavior learns from, by their names."""
        return {"extrinsic": self.extrinsic}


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
    summary_freq: PositiveInt = 50_000
    checkpoint_interval: PositiveInt = 500_000
    keep_checkpoints: int = 5
    even_checkpoints: bool = False
    init_path: str | None = None
    self_play: SelfPlaySettings | None = None
    behavioral_cloning: dict[str, Any] | None = None
    threaded: bool = False
    framework: str | None = None

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _of_the_trainer_type(cls, given: Any, info: ValidationInfo) -> Any:
        is_off_policy = info.data.get("trainer_type") in ("sac", "dqn")
        return (OffPolicySettings if is_off_policy else OnPolicySettings).model_validate(given)

    @model_validator(mode="after")
    def _check_sequences(self) -> Self:
        memory = self.network_settings.memory
        if memory and memory.sequence_length > self.hyperparameters.batch_size:
            raise ValueError("The memory's sequence_length must not be above batch_size.")
        return self
