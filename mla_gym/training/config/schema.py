"""The settings in a trainer file of `mlagents-learn`, with its names and its defaults."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import (
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.hyperparameters import hyperparameters_of
from mla_gym.training.config.parameters import as_parameter
from mla_gym.training.config.section import Section, merged


class EnvSettings(Section):
    """How to launch the game. A `seed` of -1 is a random one."""

    env_path: str | None = None
    env_args: list[str] | None = None
    base_port: int | None = Field(default=None, ge=1, le=65535)
    num_envs: PositiveInt = 1
    num_areas: PositiveInt | None = None
    timeout_wait: PositiveFloat | None = None
    seed: int = -1
    max_lifetime_restarts: int | None = Field(default=None, ge=-1)
    restarts_rate_limit_n: int | None = None
    restarts_rate_limit_period_s: int | None = None


class EngineSettings(Section):
    """Unity's engine settings while it trains."""

    width: PositiveInt = 84
    height: PositiveInt = 84
    quality_level: NonNegativeInt = 5
    time_scale: PositiveFloat = 20
    target_frame_rate: int = -1
    capture_frame_rate: int = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class CheckpointSettings(Section):
    """Where a run is stored, and what it starts from."""

    run_id: str | None = None
    results_dir: str = "results"
    initialize_from: str | None = None
    resume: bool = False
    load_model: bool = False
    force: bool = False
    train_model: bool = False
    inference: bool = False


class TorchSettings(Section):
    """Where the networks run."""

    device: str | None = None


class Config(Section):
    """A trainer file as an object. Each part may be given as a dict, with the file's own keys.

    Example:
        >>> config = Config(default_settings={"max_steps": 5e4}, behaviors={"Ball": {}})
        >>> config.behaviors["Ball"].max_steps
        50000
    """

    home = "at the top level"

    default_settings: BehaviorSettings | None = None
    behaviors: dict[str, BehaviorSettings] = {}
    environment_parameters: dict[str, Annotated[Any, PlainValidator(as_parameter)]] = {}
    env_settings: EnvSettings = EnvSettings()
    engine_settings: EngineSettings = EngineSettings()
    checkpoint_settings: CheckpointSettings = CheckpointSettings()
    torch_settings: TorchSettings = TorchSettings()
    debug: bool = False

    def check_parts(self) -> None:
        """Refuse an algorithm, a reward signal or an encoder that is not registered."""
        for settings in filter(None, [self.default_settings, *self.behaviors.values()]):
            settings.check_parts()

    @field_validator("behaviors", mode="before")
    @classmethod
    def _over_the_defaults(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, Mapping):
            return given
        defaults = info.data.get("default_settings")
        return {name: _laid_over(defaults, own or {}) for name, own in given.items()}


def _laid_over(defaults: BehaviorSettings | None, own: Any) -> Any:
    """Merge a behavior's section into `default_settings`, whose signals it adds to."""
    if isinstance(own, Section):
        own = own.model_dump(exclude_unset=True)
    if not (defaults and isinstance(own, Mapping)):
        return own
    base = defaults.model_dump(exclude_unset=True)
    if own.get("reward_signals") and defaults.reward_signals.extrinsic:
        base = merged({"reward_signals": {"extrinsic": {}}}, base)
    if "hyperparameters" in base:  # of which a behavior with another algorithm takes what it knows
        kind = hyperparameters_of(own.get("trainer_type", defaults.trainer_type))
        if kind is not type(defaults.hyperparameters):
            stated = base["hyperparameters"].items()
            base["hyperparameters"] = {
                key: value for key, value in stated if key in kind.model_fields
            }
    return merged(base, own)
