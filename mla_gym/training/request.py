"""From a caller's arguments to a checked request: the scene, the settings and the run folder."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mla_gym.errors import Mention, OptionError, UsageError, warn
from mla_gym.files.paths import PathLike, user_path
from mla_gym.files.validation import problems_of
from mla_gym.options import FLAGS, SceneLike, parse_option
from mla_gym.policies.references import is_random, load_policy
from mla_gym.protocol.parameters import Parameter
from mla_gym.scenes.references import EDITOR, portable, scene_from
from mla_gym.specs import bare_name
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.hyperparameters import ALGORITHMS
from mla_gym.training.config.loading import (
    as_config,
    load_config,
    reason_to_ignore,
    usage_of,
    with_recordings_found,
)
from mla_gym.training.config.overrides import with_absolute_paths, without_covered
from mla_gym.training.config.run_file import BehaviorRecord
from mla_gym.training.config.run_settings import RunSettings
from mla_gym.training.config.scene_options import scene_options
from mla_gym.training.config.schema import Config
from mla_gym.training.folders import FolderArguments, Folders
from mla_gym.training.trust import Command

# The arguments of `train` that are fields of `RunSettings`. The rest are for folders or the scene.
_FLAGS = {
    "overrides",
    "steps",
    "minutes",
    "until_return",
    "algorithm",
    "instances",
    "stack",
    "self_play",
    "deterministic",
    "checkpoint_every",
    "eval_episodes",
    "device",
    "ray",
    "demo",
    "is_a_trial",
}
_FOLDER_ARGUMENTS = {field.name for field in dataclasses.fields(FolderArguments)}
_STORED_OPTIONS = {
    *FLAGS,
    "sensors",
    "group_reward",
    "image_dtype",
    "max_cycles",
    "no_graphics_monitor",
}
# Given to a resumed run, each of these flags takes the place of an override that it has stored.
_KEYS_OF_FLAGS = {
    "steps": "max_steps",
    "checkpoint_every": "checkpoint_interval",
    "deterministic": "network_settings.deterministic",
}
# A saved network depends on these.
_FIXED_FLAGS = ("behavior", "stack")
_FIXED_OPTIONS = {"sensors": None, "image_dtype": "uint8"}  # with their defaults


class Request:
    """All that a run is asked for, checked before anything is launched or written.

    Args:
        scene: The scene, as `train` takes it.
        config: The trainer file, as `train` takes it.
        arguments: The other arguments of `train`, by name. None stands for one that was not given.

    Attributes:
        scene: A value for `scene=`.
        scene_text: That as a command takes it, unless only the program has it.
        scene_name: Its name, for a folder.
        folders: The folders that those arguments mean.
        settings: The flags, laid over the trainer file and over those of a resumed run.
        brings_a_demo: Whether it names a recording to clone that the run has not had before.
    """

    def __init__(
        self,
        scene: SceneLike,
        config: PathLike | Config | Mapping[str, Any] | None,
        arguments: Mapping[str, Any],
    ) -> None:
        options = dict(arguments)
        flags = {name: options.pop(name) for name in options.keys() & _FLAGS}
        of_folders = {name: options.pop(name) for name in options.keys() & _FOLDER_ARGUMENTS}
        folders = FolderArguments(**of_folders)
        if isinstance(config, str | os.PathLike):
            config = load_config(config)
        config = None if config is None else as_config(config, "The config")
        if config:
            config.check_parts()
            config = with_recordings_found(config, Path.cwd())
            for path, reason in usage_of(config).ignored.items():
                warn(f"{path} is ignored. {reason}")
            scene = scene or config.env_settings.env_path
        self.scene_name = _name_of(scene)
        self.folders = Folders(folders, (config or Config()).checkpoint_settings, self.scene_name)
        self._resumed = self.folders.resumed
        given = self._given_by(flags, scene, config)
        stored_options = self._sort_options(options, given)
        self._stored = self._stored_settings(takes_its_file=not config)
        self.settings = self._settings(given, stored_options)
        self._check_the_command(given, stored_options)
        if self.settings.ray and self.folders.is_inference:
            raise UsageError("Inference plays on this machine. Leave out ", Mention.of("ray"), ".")
        if self.settings.until_return is not None and self.folders.is_inference:
            raise UsageError(
                "Inference learns nothing. Leave out ", Mention.of("until_return"), "."
            )
        earlier_demo = self._resumed.run.settings.demo if self._resumed else None
        self.brings_a_demo = self.settings.demo not in (None, earlier_demo)
        if not (self.settings.scene or callable(scene)):
            raise UsageError("A program gave this run its scene, so pass that again.")
        self.scene_text = None if callable(scene) else self.settings.scene
        self.scene = scene if callable(scene) else scene_from(self.settings.scene or EDITOR)

    def scene_options(self, lessons: Mapping[str, Parameter], seed: int | None) -> dict[str, Any]:
        """Return all options for the scene, with the parameters of some lessons and a seed."""
        settings = self.settings
        options = scene_options(settings, is_editor=self.scene is None) | self._unstored_options
        options["parameters"] |= dict(lessons)
        options["seed"] = seed
        opponents = settings.opponents.items()
        loaded = {name: load_policy(model, name, seed) for name, model in opponents}
        options["policies"] = loaded | options["policies"]
        return options

    def settings_of(self, behavior: str) -> BehaviorSettings:
        """Return the settings of a behavior, which a resumed run may have stored."""
        if self._resumed and (record := self._resumed.run.behaviors.get(behavior)):
            return record.settings_under(self.settings, behavior)
        return self.settings.for_behavior(behavior)

    def _given_by(
        self, flags: Mapping[str, Any], scene: SceneLike, config: Config | None
    ) -> dict[str, Any]:
        """Return the fields of `RunSettings` that this request sets, with absolute paths."""
        given = {name: value for name, value in flags.items() if value is not None}
        if isinstance(scene, str | os.PathLike):
            given["scene"] = portable(os.fspath(scene))
        elif scene:
            given["scene"] = None  # which only a program can give again
        elif not (self._resumed or self.folders.taken_over):
            given["scene"] = EDITOR
        if config:
            given["config"] = config.model_dump(mode="json", exclude_unset=True)
        given["demands_the_device"] = "device" in given or bool(
            config and config.torch_settings.device
        )
        if "overrides" in given:
            given["overrides"] = with_absolute_paths(given["overrides"])
            for key, value in given["overrides"].items():
                if reason := reason_to_ignore(f"behaviors.{key}", value):
                    warn(f"{key} is ignored. {reason}")
        if "demo" in given:
            given["demo"] = str(user_path(given["demo"])) if given["demo"] else None
        if self.folders.source:
            given["initialize_from"] = str(self.folders.source)
            given["takes_over"] = self.folders.taken_over is not None
        return given

    def _sort_options(self, options: Mapping[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """Move options to the flags that they are, set others apart, and return the rest."""
        parsed = {name: parse_option(name, value) for name, value in options.items()}
        rest = {name: value for name, value in parsed.items() if value is not None}
        for name in rest.keys() & {"behavior", "max_restarts"}:
            given[name] = rest.pop(name)
        objects = {}
        for name, policy in rest.pop("policies", {}).items():
            if isinstance(policy, str | os.PathLike):
                model = policy if is_random(policy) else str(user_path(policy))
                given.setdefault("opponents", {})[name] = model
            else:
                objects[name] = policy
        stored = {name: rest.pop(name) for name in rest.keys() & _STORED_OPTIONS}
        self._unstored_options = rest | {"policies": objects}  # such as side channels
        return stored

    def _stored_settings(self, takes_its_file: bool) -> RunSettings:
        """Return those of the run that goes on. For one of `mlagents-learn`, that is its file."""
        if self._resumed:
            stored = self._resumed.run.settings
            # Any other option, such as `host`, can only have been put there by hand.
            options = {
                name: stored.options[name] for name in stored.options.keys() & _STORED_OPTIONS
            }
            return stored.model_copy(update={"options": options})
        if not self.folders.taken_over:
            return RunSettings()
        file = self.folders.taken_over.config() if takes_its_file else None
        if not file:
            return RunSettings(scene=EDITOR)
        config = file.model_dump(mode="json", exclude_unset=True)
        return RunSettings(scene=portable(file.env_settings.env_path or EDITOR), config=config)

    def _check_the_command(self, given: dict[str, Any], options: dict[str, Any]) -> None:
        """Refuse a program or arguments that come from a folder, unless the user has given them."""
        own = RunSettings(scene=given.get("scene"), config=given.get("config"), options=options)
        command = Command.of(self.settings)
        if command == Command.of(own) or command.is_trusted or Command.of(self._stored).is_trusted:
            return
        folder = self._resumed.path if self._resumed else self.folders.source
        assert folder
        raise command.refusal(folder)

    def _settings(self, given: dict[str, Any], options: dict[str, Any]) -> RunSettings:
        stored = self._stored
        by_name = {
            name: stored.options.get(name, {}) | dict(options.get(name, {}))
            for name in ("parameters", "engine")
        }
        options = stored.options | options | by_name
        by_flags = [key for flag, key in _KEYS_OF_FLAGS.items() if flag in given]
        kept = without_covered(stored.overrides, [*by_flags, *given.get("overrides", {})])
        overrides = kept | given.get("overrides", {})
        fields = stored.model_dump() | given | {"options": options, "overrides": overrides}
        if "minutes" in given and "steps" not in given and self._has_done(stored.steps):
            fields["steps"] = None  # a finished run can go on only for a time
        try:
            settings = RunSettings.model_validate(fields)
        except ValidationError as error:
            raise OptionError(f"Wrong arguments:{problems_of(error)}") from None
        if settings.algorithm:
            ALGORITHMS.check(settings.algorithm)
        if settings.overrides:
            settings.check_overrides()
        if self._resumed:
            _check_unchanged(stored, settings, self._resumed.run.behaviors)
        return settings

    def _has_done(self, steps: int | None) -> bool:
        """Tell whether each behavior of a resumed run has a checkpoint at so many steps or more."""
        if not (self._resumed and steps and self._resumed.run.settings.config is None):
            return False
        return all(newest >= steps for newest in self._resumed.newest_steps())


def _name_of(scene: SceneLike) -> str:
    """Return the name of a build, a built-in scene or a class."""
    if not isinstance(scene, str | os.PathLike):
        return getattr(scene, "__name__", "scene") if scene else EDITOR
    _, names_a_class, name = os.fspath(scene).rpartition(".py:")
    return name if names_a_class else user_path(scene).stem


def _check_unchanged(
    before: RunSettings, after: RunSettings, records: Mapping[str, BehaviorRecord]
) -> None:
    differing = [name for name in _FIXED_FLAGS if getattr(before, name) != getattr(after, name)]
    for name, default in _FIXED_OPTIONS.items():
        if before.options.get(name, default) != after.options.get(name, default):
            differing.append(name)
    for behavior in records or [bare_name(before.behavior or "")]:
        if records:
            old = records[behavior].settings
            new = records[behavior].settings_under(after, behavior)
        else:
            old, new = (settings.for_behavior(behavior) for settings in (before, after))
        asks_for_another = after.algorithm not in (None, before.algorithm, new.trainer_type)
        if old.trainer_type != new.trainer_type or asks_for_another:
            differing.append("algorithm")
        shapes = [
            settings.network_settings.model_dump(exclude={"deterministic"})
            for settings in (old, new)
        ]
        if shapes[0] != shapes[1]:
            differing.append("network_settings")
        for key in old.hyperparameters.fixed_keys if old.trainer_type == new.trainer_type else ():
            if getattr(old.hyperparameters, key) != getattr(new.hyperparameters, key):
                differing.append(key)
    if differing:
        names = " and ".join(dict.fromkeys(differing))
        raise UsageError(f"A resumed run keeps its {names}. Start a new run.")
