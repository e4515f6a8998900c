"""Whether a model or a recording fits the behaviors of a scene."""

from collections.abc import Mapping
from typing import Any

from mla_gym.specs import BehaviorSpec


def verdicts(differences: Mapping[str, list[str]]) -> dict[str, Any]:
    """Turn the differences from each behavior into the report's entry "fit"."""
    return {name: {"fits": not found, "differences": found} for name, found in differences.items()}


def recording_differences(recorded: BehaviorSpec, found: BehaviorSpec) -> list[str]:
    """List every way in which a behavior departs from a recording of it.

    Sensors are matched by position, as the trainer does. So two that have only changed places are a
    difference, and one that has only been renamed is none.
    """
    old = recorded.observation_specs
    new = found.observation_specs
    problems = []
    for position in range(max(len(old), len(new))):
        if position >= len(new):
            key = recorded.observation_keys[position]
            problems.append(f"sensor {key!r}: recorded {old[position].shape}, found none")
            continue
        key = found.observation_keys[position]
        if position >= len(old):
            problems.append(f"sensor {key!r}: recorded none, found {new[position].shape}")
        elif old[position].shape != new[position].shape:
            shapes = f"recorded {old[position].shape}, found {new[position].shape}"
            problems.append(f"sensor {key!r}: {shapes}")
        elif (name := new[position].name) != old[position].name and name in [s.name for s in old]:
            problems.append(f"sensor {key!r}: recorded {old[position].name!r} in its place")
    if recorded.action_spec != found.action_spec:
        problems.append(f"actions: recorded {recorded.action_spec}; found {found.action_spec}")
    return problems
