"""Reading a trainer file, and saying what becomes of each of its settings."""

import fnmatch
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from mla_gym.errors import UsageError, warn
from mla_gym.files.paths import user_path
from mla_gym.files.validation import problems_of
from mla_gym.training.config.behavior import CloningSettings, SelfPlaySettings
from mla_gym.training.config.network import MemorySettings, NetworkSettings
from mla_gym.training.config.parameters import CompletionCriteria, Lessons, Sampler
from mla_gym.training.config.schema import Config, TorchSettings
from mla_gym.training.config.section import Section
from mla_gym.training.config.yaml_file import read_yaml
from mla_gym.training.legacy.flat_file import is_flat, nested

_IGNORED = {
    "*.threaded": "policy_lag says how long the game plays on during an update.",
    "*.conditioning_type": "mlagents-learn ignores it too. Write goal_conditioning_type.",
    "*.framework": "There is only PyTorch.",
    "*.extrinsic.network_settings*": "The game's own reward needs no network.",
    "*.reward_signals.*.memory": "A signal sees one step at a time.",
    "env_settings.restarts_rate_limit_*": "Only restarts in a row are counted.",
    "checkpoint_settings.train_model": "A run always trains.",
    "debug": "There is no debug log.",
}
# The sections in which mlagents-learn passes over a key that it does not know.
_LENIENT: dict[str, type[Section]] = {
    "network_settings": NetworkSettings,
    "memory": MemorySettings,
    "self_play": SelfPlaySettings,
    "behavioral_cloning": CloningSettings,
    "completion_criteria": CompletionCriteria,
    "torch_settings": TorchSettings,
}


class Usage(NamedTuple):
    """The settings of a file by their paths: the values of those used, and reasons for the rest."""

    used: dict[str, Any]
    ignored: dict[str, str]


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a YAML file that was written for `mlagents-learn`, of any release.

    Raises:
        UsageError: If the file is no such thing, with the path of each wrong setting.
    """
    file = user_path(path)
    content = read_yaml(file)
    if is_flat(content):
        content = nested(content)
    config = as_config(content, f"'{file}'")
    config.check_parts()
    return with_recordings_found(config, Path.cwd(), file.parent)


def with_recordings_found(config: Config, *folders: Path) -> Config:
    """Make each `demo_path` absolute, by the first of some folders from which it exists."""

    def found(section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        section = {key: found(value) for key, value in section.items()}
        if isinstance(given := section.get("demo_path"), str):
            # A file that was written on Windows may be used on a server.
            paths = [user_path(given.replace("\\", "/"), folder) for folder in folders]
            section["demo_path"] = str(next(filter(os.path.exists, paths), given))
        return section

    return Config.model_validate(found(config.model_dump(exclude_unset=True)))


def as_config(content: Any, source: str) -> Config:
    """Check settings, and name their `source` if any is wrong."""
    try:
        return Config.model_validate(_without_stray_keys(content, ()))
    except ValidationError as error:
        raise UsageError(f"{source} has wrong settings:{problems_of(error)}") from None


def usage_of(config: Config) -> Usage:
    """Sort the settings that a file states by what the trainer does with them."""
    usage = Usage({}, {})
    for path, value in _settings(config.model_dump(exclude_unset=True), ""):
        if reason := reason_to_ignore(path, value):
            usage.ignored[path] = reason
        else:
            usage.used[path] = value
    for name, value in config.environment_parameters.items():
        if isinstance(value, Lessons) and value.curriculum[-1].completion_criteria:
            path = f"environment_parameters.{name}.curriculum.{len(value.curriculum) - 1}"
            usage.ignored[f"{path}.completion_criteria"] = "The last lesson never ends."
    return usage


def reason_to_ignore(path: str, value: Any) -> str | None:
    """Say why a setting has no effect here, unless it has one or is turned off."""
    return None if value is False or value is None else _reason(path)


def _without_stray_keys(content: Any, path: tuple[Any, ...]) -> Any:
    """Drop each unknown key that mlagents-learn would pass over, with a warning."""
    if isinstance(content, list):
        return [_without_stray_keys(item, (*path, place)) for place, item in enumerate(content)]
    if not isinstance(content, Mapping):
        return content
    section = _lenient_section(content, path)
    kept = {}
    for key, value in content.items():
        if section and key not in section.model_fields:
            warn(f"{'.'.join(map(str, (*path, key)))} is ignored. {section.objection_to(str(key))}")
        else:
            kept[key] = _without_stray_keys(value, (*path, key))
    return kept


def _lenient_section(content: Mapping[Any, Any], path: tuple[Any, ...]) -> type[Section] | None:
    """Return the section at a path, if it is one in which mlagents-learn takes any key."""
    if Sampler.model_fields.keys() <= content.keys() and "curriculum" not in content:
        return Sampler
    is_users_name = path[:-1] in (("behaviors",), ("environment_parameters",))
    return _LENIENT.get(path[-1]) if path and not is_users_name else None


def _settings(section: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        path = f"{prefix}{key}"
        is_whole = _reason(path)
        if key == "curriculum" and isinstance(value, list):
            yield from _settings(dict(enumerate(value)), f"{path}.")
        elif isinstance(value, Mapping) and value and not is_whole:
            yield from _settings(value, f"{path}.")
        else:
            yield path, value


def _reason(path: str) -> str | None:
    if path.startswith("environment_parameters."):  # whose names are the user's own
        return None
    return next(
        (why for pattern, why in _IGNORED.items() if fnmatch.fnmatchcase(path, pattern)), None
    )
