"""Single settings by their dotted keys, as `--set` gives them.

`hyperparameters.beta` is for all behaviors, and `behaviors.NAME.hyperparameters.beta` for one.
"""

import functools
import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from mla_gym.errors import UsageError
from mla_gym.files.paths import user_path
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.schema import Config
from mla_gym.training.config.section import merged
from mla_gym.training.config.signals import REWARDS
from mla_gym.training.config.yaml_file import parse_yaml

Overrides = Mapping[str, Any]


class Key(NamedTuple):
    """The behavior that a key is for, or None for all, and the path within its section."""

    behavior: str | None
    path: tuple[str, ...]

    def overlaps(self, other: "Key") -> bool:
        """Tell whether some setting of some behavior falls under both keys."""
        share_a_behavior = len({self.behavior, other.behavior} - {None}) < 2
        depth = min(len(self.path), len(other.path))
        return share_a_behavior and self.path[:depth] == other.path[:depth]


def parse_key(key: str) -> Key:
    """Split a key. A behavior's name may hold dots, so it ends where a setting begins."""
    first, *rest = parts = key.split(".")
    if first == "behaviors" and len(rest) > 1:
        starts = (at for at in range(1, len(rest)) if rest[at] in BehaviorSettings.model_fields)
        start = next(starts, 1)
        return Key(".".join(rest[:start]), tuple(rest[start:]))
    if first in Config.model_fields or not all(parts):
        raise UsageError(
            f"{key!r} is no key of a behavior. Write one such as hyperparameters.beta for all "
            "behaviors, or behaviors.NAME.hyperparameters.beta for one."
        )
    return Key(None, tuple(parts))


def parse_value(key: str, text: str) -> Any:
    """Read a value as a trainer file has it. A path stays text, whatever signs it holds."""
    if key.endswith("_path") and text != "null":
        return text
    if not text.strip():
        raise UsageError(f"{key!r} has no value. To turn a section off, write null.")
    return parse_yaml(text, f"The value of {key!r}", "Write it as in a trainer file.")


def with_absolute_paths(overrides: Overrides) -> dict[str, Any]:
    """Make each `demo_path` absolute, so that a run can be resumed from any folder."""

    def absolute(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: absolute(str(name), item) for name, item in value.items()}
        is_recording = key.endswith("demo_path") and isinstance(value, str)
        return str(user_path(value)) if is_recording else value

    return {key: absolute(key, value) for key, value in overrides.items()}


def without_covered(overrides: Overrides, keys: Collection[str]) -> dict[str, Any]:
    """Return the overrides whose settings none of some newer keys covers."""

    def is_covered(old: Key) -> bool:
        return any(
            new.behavior in (None, old.behavior) and old.path[: len(new.path)] == new.path
            for new in map(parse_key, keys)
        )

    return {key: value for key, value in overrides.items() if not is_covered(parse_key(key))}


def changes_for(behavior: str, overrides: Overrides) -> dict[str, Any]:
    """Return a behavior's overrides as a section. Its own win over those for all."""
    changes: dict[str, Any] = {}
    for wanted in (None, behavior):
        for text, value in overrides.items():
            if (key := parse_key(text)).behavior == wanted:
                nested = functools.reduce(lambda inner, name: {name: inner}, key.path[::-1], value)
                changes = merged(changes, nested)
    return changes


def laid_over(section: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return a behavior's section with changes. A signal joins the others, and null removes it."""
    signals = changes.get("reward_signals")
    if not isinstance(signals, Mapping):
        return dict(merged(section, changes))
    stated = section.get("reward_signals") or {"extrinsic": {}}
    changed: dict[str, Any] = merged(section | {"reward_signals": stated}, changes)
    for name in signals.keys() & REWARDS.settings.keys():
        if signals[name] is None:
            del changed["reward_signals"][name]
    return changed


def short_key(key: str) -> str:
    """Return a key for a table or a chart, without a section that tells the reader nothing."""
    return re.sub(r"\b(hyperparameters|network_settings|reward_signals)\.", "", key, count=1)


def as_text(key: str, value: object) -> str:
    """Return a setting as KEY=VALUE, for a table or the log."""
    shown = f"{value:g}" if isinstance(value, float) else value
    return f"{short_key(key)}={json.dumps(value) if isinstance(value, bool | None) else shown}"
