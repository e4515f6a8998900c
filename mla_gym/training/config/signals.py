"""The `reward_signals` of a behavior."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, NonNegativeFloat, model_validator

from mla_gym.training.config.network import MOST_UNITS, NetworkSettings
from mla_gym.training.config.section import Fraction, Section


class SignalSettings(Section):
    """How much a source of reward counts. These are all the settings of `extrinsic`."""

    home = "in a signal, such as reward_signals.extrinsic"

    gamma: Fraction = 0.99
    strength: float = 1.0
    network_settings: NetworkSettings = NetworkSettings()


class LearnedSignalSettings(SignalSettings):
    """Those of a signal that has networks of its own, and all those of `curiosity`."""

    learning_rate: NonNegativeFloat = 3e-4
    encoding_size: int | None = Field(default=None, gt=0, le=MOST_UNITS)

    @property
    def network(self) -> NetworkSettings:
        """The shape of its networks. `encoding_size` is an old name for their `hidden_units`."""
        if self.encoding_size and "network_settings" not in self.model_fields_set:
            return NetworkSettings(hidden_units=self.encoding_size)
        return self.network_settings


class RndSettings(LearnedSignalSettings):
    """Those of random network distillation."""

    learning_rate: NonNegativeFloat = 1e-4


class GailSettings(LearnedSignalSettings):
    """Those of generative adversarial imitation learning."""

    demo_path: str
    use_actions: bool = False
    use_vail: bool = False


class RewardSignals(Section):
    """The sources of reward. If none is named, there is the game's own."""

    home = "in reward_signals"

    extrinsic: SignalSettings | None = None
    curiosity: LearnedSignalSettings | None = None
    rnd: RndSettings | None = None
    gail: GailSettings | None = None

    @property
    def in_use(self) -> dict[str, SignalSettings]:
        """The signals that a behavior learns from, by their names."""
        return {name: settings for name, settings in self if settings}

    @model_validator(mode="before")
    @classmethod
    def _fill_in_what_is_empty(cls, given: Any) -> Any:
        """Give a signal that is only named its defaults."""
        if not isinstance(given, Mapping):
            return given
        named: dict[str, Any] = {name: {} if each is None else each for name, each in given.items()}
        return named or {"extrinsic": {}}
