"""The content of `run.json`: what a run was asked for, and which behaviors it has trained."""

from typing import Any

from pydantic import (
    BaseModel,
    NonNegativeInt,
    PositiveInt,
    field_serializer,
)

from mla_gym.envs.core.sensors import positions_of
from mla_gym.files.run_index import FORMAT, ModelEntry
from mla_gym.specs import ActionSpec, BehaviorSpec, ObservationSpec
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.resolving import revised
from mla_gym.training.config.run_settings import RunSettings, Traits


class BehaviorRecord(ModelEntry):
    """All that is needed to rebuild a behavior's networks without its scene.

    Attributes:
        package: The ML-Agents package that the scene reported.
        sensors: The option of that name.
        stack: How many frames Python stacks.
        plays_as_a_team: Whether it began in a group, and learns with `poca` for that reason.
        follows_demo: Whether the recording that a flag names is for it.
        inherited: The settings that its first weights demand, which win over all others.
        resolved: All its settings, once it has had a learner.
        stated: What the trainer file and the flags had said of those.
    """

    observation_specs: list[ObservationSpec]
    action_spec: ActionSpec
    package: str | None = None
    sensors: list[str] | None = None
    stack: PositiveInt = 1
    plays_as_a_team: bool = False
    follows_demo: bool = False
    inherited: dict[str, Any] = {}
    resolved: BehaviorSettings | None = None
    stated: dict[str, Any] = {}

    @field_serializer("resolved")
    def _without_what_is_off(self, resolved: BehaviorSettings | None) -> Any:
        """Leave out each None, since a signal that is only named is read as turned on."""
        return resolved and resolved.model_dump(mode="json", exclude_none=True)

    @property
    def settings(self) -> BehaviorSettings:
        """How it learns."""
        assert self.resolved, "a record is resolved when it is read, or when it gets a learner"
        return self.resolved

    @property
    def spec(self) -> BehaviorSpec:
        """The behavior with all its sensors."""
        return BehaviorSpec(self.observation_specs, self.action_spec)

    @property
    def shown(self) -> tuple[int, ...]:
        """The positions of the sensors that its networks observe."""
        return positions_of(self.spec, self.sensors)

    @property
    def traits(self) -> Traits:
        """What its settings depend on, besides the trainer file and the flags."""
        shapes = [self.observation_specs[position].shape for position in self.shown]
        return Traits(
            has_images=any(len(shape) == 3 for shape in shapes),
            plays_as_a_team=self.plays_as_a_team,
            follows_demo=self.follows_demo,
            inherited=self.inherited,
        )

    def settings_under(self, run: RunSettings, name: str) -> BehaviorSettings:
        """Return how it would learn with some file and flags, which change only what they name."""
        if self.resolved is None:
            return run.for_behavior(name, self.traits)
        return revised(self.resolved, self.stated, run, name, self.traits)

    def resolve(self, run: RunSettings, name: str) -> None:
        """Store `settings_under` as its settings."""
        self.resolved = self.settings_under(run, name)
        self.stated = run.stated_for(name, self.traits)


class RunFile(BaseModel):
    """The whole file.

    Attributes:
        lessons: The position of each curriculum at the newest checkpoint.
        game: The fingerprint of the build or the scene's file that was last trained on, if known.
    """

    format: int = FORMAT
    settings: RunSettings
    behaviors: dict[str, BehaviorRecord] = {}
    lessons: dict[str, NonNegativeInt] = {}
    game: str | None = None
