"""From a caller's arguments to a checked request: the scene, the settings and the run folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mla_gym.errors import Mention, OptionError, UsageError
from mla_gym.files.paths import safe_name, user_path
from mla_gym.files.validation import problems_of
from mla_gym.options import FLAGS, SceneLike, parse_option
from mla_gym.policies.references import is_random
from mla_gym.scenes.references import EDITOR, portable, scene_from
from mla_gym.specs import bare_name
from mla_gym.training.settings.run_settings import RunSettings
from mla_gym.training.settings.schema import Config
from mla_gym.training.settings.trainer_file import as_config, load_config, with_recordings_found
from mla_gym.training.storage.run_file import BehaviorRecord
from mla_gym.training.storage.run_folder import RunFolder

PathLike = str | os.PathLike[str]

_STORED_OPTIONS = {*FLAGS, "sensors", "group_reward", "image_dtype", "max_cycles"}
# A saved network depends on these.
_FIXED_FLAGS = ("behavior", "stack", "self_play")
_FIXED_OPTIONS = {"sensors": None, "image_dtype": "uint8"}  # with their defaults


class Request:
    """All that a run is asked for, checked before anything is launched or written.

    Args:
        scene: As `train` takes it.
        config: Likewise.
        flags: Values for the fields of `RunSettings`. None stands for one that was not given.
        options: The scene's options.
        out: The folder for a new run.
        resume: A run folder to continue, or True for the one that the config's `run_id` names.
        initialize_from: A run whose weights a new one starts from.
        run_id: With `results_dir`, the name of the run folder as `mlagents-learn` takes it.
        results_dir: The folder of the runs that have ids.

    Attributes:
        scene: A value for `scene=`.
        settings: The flags, laid over the trainer file and over those of a resumed run.
        unstored_options: The options that `run.json` cannot hold, such as side channels.
    """

    def __init__(
        self,
        scene: SceneLike,
        config: PathLike | Config | Mapping[str, Any] | None,
        flags: Mapping[str, Any],
        options: Mapping[str, Any],
        *,
        out: PathLike | None = None,
        resume: PathLike | bool = False,
        initialize_from: PathLike | None = None,
        run_id: str | None = None,
        results_dir: PathLike | None = None,
    ) -> None:
        if isinstance(config, str | os.PathLike):
            config = load_config(config)
        config = None if config is None else as_config(config, "The config")
        stated = (config or Config()).checkpoint_settings
        self._results = user_path(results_dir or stated.results_dir)
        run_id = run_id or stated.run_id
        self._out = Path(out) if out else self._results / run_id if run_id else None
        resume = resume or ((stated.resume or stated.load_model) and not initialize_from)
        self._resumed = self._open(resume, out) if resume else None
        if resume and initialize_from:
            raise UsageError(
                "A resumed run has its weights, so leave out ", Mention.of("initialize_from"), "."
            )

        scene = scene or (config.env_settings.env_path if config else None)
        given = {name: value for name, value in flags.items() if value is not None}
        if isinstance(scene, str | os.PathLike):
            given["scene"] = portable(os.fspath(scene))
        elif not (scene or resume):
            given["scene"] = EDITOR
        if not resume and (source := initialize_from or stated.initialize_from):
            path = user_path(source)
            given["initialize_from"] = str(path if path.exists() else self._results / source)
        if "demo" in given:
            given["demo"] = str(user_path(given["demo"]))
        if config:
            config = with_recordings_found(config, Path.cwd())
            given["config"] = config.model_dump(mode="json", exclude_unset=True)
        settings = self._settings(given, self._sort_options(options, given))
        if not (settings.scene or callable(scene)):
            raise UsageError("A program gave this run its scene, so pass that again.")
        self.scene = scene if callable(scene) else scene_from(settings.scene or EDITOR)
        self.settings = settings
        settings.warn_of_ignored()

    def open_folder(self) -> RunFolder:
        """Return the folder to continue, or else make one."""
        if self._resumed:
            folder = RunFolder.open(self._resumed.path)  # a trainer may just have left it
            folder.run.settings = self.settings
            return folder
        name = getattr(self.scene, "__name__", None) or Path(self.settings.scene or "scene").stem
        return RunFolder.create(self._out or Path("runs", safe_name(name)), self.settings)

    def _open(self, resume: PathLike | bool, out: PathLike | None) -> RunFolder:
        if not isinstance(resume, bool) and out:
            clash = " continues in its own folder, so it does not go with "
            raise UsageError(Mention.of("resume"), clash, Mention.of("out"), ".")
        path = self._out if isinstance(resume, bool) else Path(resume)
        if path is None:
            raise UsageError("Give ", Mention.of("resume"), " the run folder to continue.")
        return RunFolder.open(path)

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
        self.unstored_options = rest | {"policies": objects}
        return stored

    def _settings(self, given: dict[str, Any], options: dict[str, Any]) -> RunSettings:
        stored = self._resumed.run.settings if self._resumed else RunSettings()
        parameters = stored.options.get("parameters", {}) | dict(options.get("parameters", {}))
        options = stored.options | options | {"parameters": parameters}
        fields = stored.model_dump() | given | {"options": options}
        if "minutes" in given and "steps" not in given and self._has_done(stored.steps):
            fields["steps"] = None  # a finished run can go on only for a time
        try:
            settings = RunSettings.model_validate(fields)
        except ValidationError as error:
            raise OptionError(f"Wrong arguments:{problems_of(error)}") from None
        if self._resumed:
            _check_unchanged(stored, settings, self._resumed.run.behaviors)
        return settings

    def _has_done(self, steps: int | None) -> bool:
        """Tell whether each behavior of a resumed run has a checkpoint at so many steps or more."""
        if not (self._resumed and steps and self._resumed.run.settings.config is None):
            return False
        return all(newest >= steps for newest in self._resumed.newest_steps())


def _check_unchanged(
    before: RunSettings, after: RunSettings, records: Mapping[str, BehaviorRecord]
) -> None:
    differing = [name for name in _FIXED_FLAGS if getattr(before, name) != getattr(after, name)]
    for name, default in _FIXED_OPTIONS.items():
        if before.options.get(name, default) != after.options.get(name, default):
            differing.append(name)
    for behavior in records or [bare_name(before.behavior or "")]:
        traits = records[behavior].traits if records else None
        old, new = (settings.for_behavior(behavior, traits) for settings in (before, after))
        if old.trainer_type != new.trainer_type:
            differing.append("algorithm")
        if old.network_settings != new.network_settings:
            differing.append("network_settings")
        if len({getattr(each.hyperparameters, "shared_critic", False) for each in (old, new)}) > 1:
            differing.append("shared_critic")
    if differing:
        names = " and ".join(dict.fromkeys(differing))
        raise UsageError(f"A resumed run keeps its {names}. Start a new run.")
