"""Trainer files from before ML-Agents release 3.

Those have an entry for each behavior at the top level, with nearly all its keys side by side. Each
entry's keys replace those of the entry `default`.
"""

from collections.abc import Mapping
from typing import Any

from mla_gym.errors import UsageError, suggestion, warn
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.hyperparameters import (
    OffPolicyHyperparameters,
    PPOHyperparameters,
    hyperparameters_of,
)
from mla_gym.training.config.network import MemorySettings, NetworkSettings
from mla_gym.training.config.schema import Config
from mla_gym.training.config.section import Section

_TELLING_KEYS = {"trainer", "batch_size", "hidden_units", "use_recurrent", "max_steps"}
_SECTIONS_OF_TODAY = {"hyperparameters", "network_settings"}
_YES = (True, "yes", "Yes", "on", "On")  # as YAML 1.1 had it
_NEW_NAMES = {"trainer": "trainer_type", "pretraining": "behavioral_cloning"}
_OF_CURIOSITY = {"curiosity_strength": "strength", "curiosity_enc_size": "encoding_size"}
_KNOWN_KEYS = {
    *BehaviorSettings.model_fields,
    *PPOHyperparameters.model_fields,
    *OffPolicyHyperparameters.model_fields,
    *NetworkSettings.model_fields,
    *MemorySettings.model_fields,
    *_NEW_NAMES,
    *_OF_CURIOSITY,
    *("use_recurrent", "use_curiosity", "gamma", "train_interval", "num_update"),
}


def is_flat(content: Mapping[Any, Any]) -> bool:
    """Tell whether the top level of a file is of this kind."""
    keys = {key for entry in content.values() if isinstance(entry, Mapping) for key in entry}
    is_of_today = content.keys() & Config.model_fields.keys() or keys & _SECTIONS_OF_TODAY
    return bool(keys & _TELLING_KEYS) and not is_of_today


def nested(content: Mapping[Any, Any]) -> dict[str, Any]:
    """Return such a file's settings as a file of today has them."""
    entries = {name: _known_keys_of(name, entry) for name, entry in content.items()}
    default = entries.pop("default", None)
    behaviors = {name: _section((default or {}) | entry) for name, entry in entries.items()}
    if default is None:
        return {"behaviors": behaviors}
    defaults = _section(default)
    for section in behaviors.values():
        # Today's sections add to the default signals, where these took their place.
        for name in defaults["reward_signals"].keys() - section["reward_signals"].keys():
            section["reward_signals"][name] = {"strength": 0}
    return {"default_settings": defaults, "behaviors": behaviors}


def _known_keys_of(name: Any, entry: Any) -> dict[str, Any]:
    if not isinstance(entry, Mapping | None):
        raise UsageError(f"{name!r} should be a section, with its settings indented below it.")
    known: dict[Any, Any] = {}
    for key, value in (entry or {}).items():
        if key in _KNOWN_KEYS:
            known[_NEW_NAMES.get(key, key)] = value
        else:
            warn(f"{name}.{key} is ignored. It is no setting.{suggestion(str(key), _KNOWN_KEYS)}")
    return known


def _section(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Sort an entry's keys into sections. Those of another algorithm had no effect, and go."""

    def keys_of(kind: type[Section]) -> dict[str, Any]:
        return {key: value for key, value in entry.items() if key in kind.model_fields}

    hyperparameters = keys_of(hyperparameters_of(entry.get("trainer_type")))
    if entry.get("trainer_type") == "sac" and entry.keys() & {"train_interval", "num_update"}:
        hyperparameters.setdefault("steps_per_update", _steps_per_update(entry))
    network = keys_of(NetworkSettings)
    network["memory"] = keys_of(MemorySettings) if entry.get("use_recurrent") in _YES else None
    section = keys_of(BehaviorSettings)
    section["hyperparameters"] = hyperparameters
    section["network_settings"] = network
    section["reward_signals"] = _signals(entry)
    return section


def _signals(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry's signals. Before ML-Agents 0.9 they had no section of their own."""
    if isinstance(stated := entry.get("reward_signals"), Mapping) and stated:
        return dict(stated)
    discount = {"gamma": entry["gamma"]} if "gamma" in entry else {}
    signals = {"extrinsic": discount}
    if entry.get("use_curiosity") in _YES:
        own = {new: entry[old] for old, new in _OF_CURIOSITY.items() if old in entry}
        signals["curiosity"] = {"strength": 0.01} | discount | own
    return signals


def _steps_per_update(entry: Mapping[str, Any]) -> float:
    try:
        return float(entry.get("train_interval", 1)) / float(entry.get("num_update", 1))
    except (TypeError, ValueError, ZeroDivisionError):
        raise UsageError("train_interval and num_update must be numbers above 0.") from None
