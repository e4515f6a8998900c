"""A run folder's `run.json`: what the run was asked for, and which behaviors it has trained.

Format 1 has only the settings, and always one behavior. Format 2 adds the trainer file, a record of
each behavior, and the lessons reached. Format 3 differs in its checkpoints. Format 4 adds each
behavior's resolved settings. This module reads all four, and writes the last.
"""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_serializer,
    field_validator,
)

from mla_gym.envs.core.sensors import positions_of
from mla_gym.files.run_index import FORMAT, ModelEntry, read_run_as
from mla_gym.files.writing import store
from mla_gym.specs import ActionSpec, BehaviorSpec, ObservationSpec
from mla_gym.steps import Array
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.resolving import revised
from mla_gym.training.config.run_settings import RunSettings, Traits
from mla_gym.training.models.spec import Blueprint

_EPISODES_OF_FORMAT_3 = 24  # which it stored as `eval_episodes` if none were given


class BehaviorRecord(ModelEntry):
    """All that is needed to rebuild a behavior's networks without its scene.

    Attributes:
        package: The ML-Agents package that the scene reported.
        sensors: The option of that name.
        stack: How many frames Python stacks.
        plays_as_a_team: Whether it began in a group, and learns with `poca` for that reason.
        follows_demo: Whether the recording that a flag names is for it.
        inherited: The settings that came with a checkpoint of `mlagents-learn`.
        is_of_format_1: Whether the run began in that format, whose networks it keeps.
        resolved: All its settings, once it has had a learner.
        stated: What the trainer file and the flags had said of those.
    """

    observation_specs: list[ObservationSpec]
    action_spec: ActionSpec
    package: str | None = None
    sensors: list[str] | None = None
    stack: PositiveInt = 1
    plays_as_a_team: bool = Field(
        default=False, validation_alias=AliasChoices("plays_as_a_team", "critic_sees_group")
    )
    follows_demo: bool = False
    inherited: dict[str, Any] = {}
    is_of_format_1: bool = False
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
    def has_images(self) -> bool:
        """Whether the networks observe a camera or a grid."""
        shown = positions_of(self.spec, self.sensors)
        return any(len(self.observation_specs[position].shape) == 3 for position in shown)

    @property
    def traits(self) -> Traits:
        """What its settings depend on. Format 1 had the same defaults for every behavior."""
        return Traits(
            has_images=self.has_images and not self.is_of_format_1,
            plays_as_a_team=self.plays_as_a_team and not self.is_of_format_1,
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

    def blueprint(self, settings: BehaviorSettings, state: Mapping[str, Array]) -> Blueprint:
        """Return the plan of its networks, to fit a learner's stored `state` if there is one."""
        return Blueprint(
            spec=self.spec,
            shown=positions_of(self.spec, self.sensors),
            algorithm=settings.trainer_type,
            network=settings.network_settings,
            stack=self.stack,
            match3_stride=int(state.get("match3_stride", 1)),
            has_ppos_layers=bool(state.get("has_ppos_layers")),
            is_of_format_1=self.is_of_format_1,
        )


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

    @field_validator("settings", mode="before")
    @classmethod
    def _upgrade_settings(cls, stored: Any) -> Any:
        """Drop what formats 1 and 2 may hold, and what has no bearing on training now."""
        if not isinstance(stored, dict):
            return stored
        settings = {name: value for name, value in stored.items() if name != "unaligned"}
        if settings.get("algorithm") == "maskable-ppo":
            settings["algorithm"] = "ppo"
        if settings.pop("skip_unsupported", False) and settings.get("config"):
            settings["config"] = _without_skipped(settings["config"])
        return settings


def _without_skipped(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the parts of a trainer file that a run of format 2 was told to train without."""
    config = copy.deepcopy(config)
    config.get("checkpoint_settings", {}).pop("inference", None)
    for section in (config.get("default_settings", {}), *config.get("behaviors", {}).values()):
        section.pop("behavioral_cloning", None)
        for signal in ("curiosity", "rnd", "gail"):
            section.get("reward_signals", {}).pop(signal, None)
    return config


def read_run(folder: Path) -> RunFile:
    """Read the file in a run folder."""
    run = read_run_as(RunFile, folder)
    if run.format < 4 and run.settings.eval_episodes == _EPISODES_OF_FORMAT_3:
        run.settings = run.settings.model_copy(update={"eval_episodes": None})
    for name, record in run.behaviors.items():
        if record.resolved is None:
            record.resolve(run.settings, name)
    return run


def write_run(folder: Path, run: RunFile) -> None:
    """Store the file in a run folder. One of an earlier format is kept beside it."""
    file = folder / "run.json"
    if run.format != FORMAT:
        store(folder / f"run.format-{run.format}.json", file.read_bytes())
        run.format = FORMAT
    store(file, json.dumps(run.model_dump(mode="json"), indent=2).encode())
