"""Reading a trainer file, and saying what becomes of each of its settings."""

import fnmatch
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from mla_gym.errors import UsageError, warn
from mla_gym.files.paths import impostor, user_path
from mla_gym.files.validation import problems_of
from mla_gym.training.settings.parameters import Lessons
from mla_gym.training.settings.schema import Config

MAX_CONFIG_BYTES = 2**18
MAX_CONFIG_VALUES = 2**18

_IGNORED = {
    "*.threaded": "The game waits while the network learns.",
    "*.conditioning_type": "mlagents-learn ignores it too. Write goal_conditioning_type.",
    "*.framework": "There is only PyTorch.",
    "*.extrinsic.network_settings": "The game's own reward needs no network.",
    "*.reward_signals.*.memory": "A signal sees one step at a time.",
    "env_settings.restarts_rate_limit_*": "Only restarts in a row are counted.",
    "engine_settings.no_graphics_monitor": "All instances have graphics, or none has.",
    "checkpoint_settings.force": "No run is overwritten. A folder that is taken gets a number.",
    "checkpoint_settings.train_model": "A run always trains.",
    "debug": "There is no debug log.",
}


class Usage(NamedTuple):
    """The settings of a file by their paths: the values of those used, and reasons for the rest."""

    used: dict[str, Any]
    ignored: dict[str, str]


class _Constructor(SafeConstructor):
    """Builds the values of a trainer file from its YAML nodes."""

    def construct_document(self, node: Node) -> Any:
        """Refuse a file whose aliases multiply it, before anything walks through them."""
        if _count_values(node, {}) > MAX_CONFIG_VALUES:
            raise UsageError(
                f"With its aliases written out, the trainer file has over {MAX_CONFIG_VALUES} "
                "values, which is the limit. Nest fewer aliases."
            )
        return super().construct_document(node)

    def check_mapping_key(
        self, node: Any, key_node: Any, mapping: Any, key: Any, value: Any
    ) -> bool:
        """Take the last value of a key that is given twice, as `mlagents-learn` does."""
        if key in mapping:
            line = key_node.start_mark.line + 1
            warn(f"{key!r} is set again on line {line}, so its earlier value is ignored.")
        return True


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a YAML file that was written for `mlagents-learn`, from its release 3 on.

    Raises:
        UsageError: If the file is no such thing, with the path of each wrong setting.
    """
    file = user_path(path)
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the trainer file '{file}': {error.strerror}.") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise UsageError(f"'{file}' is past the limit of 256 KiB for a trainer file.")
    if problem := impostor(data):
        raise UsageError(f"'{file}' {problem}")
    try:
        reader = YAML(typ="safe", pure=True)
        reader.Constructor = _Constructor
        content = reader.load(data)
    except UsageError:
        raise
    except (YAMLError, ValueError, RecursionError) as error:
        advice = "Save it as UTF-8, indented with spaces."
        raise UsageError(f"'{file}' is not valid YAML. {advice}\n{error}") from None
    if not isinstance(content, Mapping):
        raise UsageError(f"'{file}' holds no settings. A trainer file begins with 'behaviors:'.")
    if _is_from_before_release_3(content):
        raise UsageError(
            f"'{file}' has the format from before ML-Agents release 3, with behaviors at the top "
            "level. Convert it with `python -m mlagents.trainers.upgrade_config`."
        )
    return with_recordings_found(as_config(content, f"'{file}'"), Path.cwd(), file.parent)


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
        return Config.model_validate(content)
    except ValidationError as error:
        raise UsageError(f"{source} has wrong settings:{problems_of(error)}") from None


def usage_of(config: Config) -> Usage:
    """Sort the settings that a file states by what the trainer does with them."""
    usage = Usage({}, {})
    for path, value in _settings(config.model_dump(exclude_unset=True), ""):
        if value is not False and value is not None and (reason := _reason(path)):
            usage.ignored[path] = reason
        else:
            usage.used[path] = value
    for name, value in config.environment_parameters.items():
        if isinstance(value, Lessons) and value.curriculum[-1].completion_criteria:
            path = f"environment_parameters.{name}.curriculum.{len(value.curriculum) - 1}"
            usage.ignored[f"{path}.completion_criteria"] = "The last lesson never ends."
    return usage


def _count_values(node: Node, counts: dict[int, int]) -> int:
    """Count the values under a node. `counts` remembers each node, so an alias costs no time."""
    if id(node) not in counts:
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [child for pair in node.value for child in pair]
        counts[id(node)] = 1 + sum(_count_values(child, counts) for child in children)
    return counts[id(node)]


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


def _is_from_before_release_3(content: Mapping[Any, Any]) -> bool:
    strangers = [value for key, value in content.items() if key not in Config.model_fields]
    old_keys = {"trainer", "batch_size", "hidden_units", "use_recurrent"}
    return any(isinstance(value, Mapping) and old_keys & value.keys() for value in strangers)
