"""Whether a model or a recording fits the behaviors of a scene."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from mla_gym.specs import BehaviorSpec, bare_name


def verdicts(by_behavior: Mapping[str, list[str]]) -> dict[str, Any]:
    """Turn the differences from each behavior into the report's entry "fit"."""
    return {name: {"fits": not found, "differences": found} for name, found in by_behavior.items()}


def differences(before: BehaviorSpec, found: BehaviorSpec, verb: str) -> list[str]:
    """List every way in which a behavior departs from what was recorded or trained on.

    Sensors are matched by position, as the trainer does. So two that have only changed places are a
    difference, and one that has only been renamed is none.

    Args:
        before: The behavior as it was.
        found: The behavior as it is.
        verb: What was done with it then, such as "recorded".
    """
    old = before.observation_specs
    new = found.observation_specs
    problems = []
    for position in range(max(len(old), len(new))):
        if position >= len(new):
            key = before.observation_keys[position]
            problems.append(f"sensor {key!r}: {verb} {old[position].shape}, found none")
            continue
        key = found.observation_keys[position]
        if position >= len(old):
            problems.append(f"sensor {key!r}: {verb} none, found {new[position].shape}")
        elif old[position].shape != new[position].shape:
            shapes = f"{verb} {old[position].shape}, found {new[position].shape}"
            problems.append(f"sensor {key!r}: {shapes}")
        elif (name := new[position].name) != old[position].name and name in [s.name for s in old]:
            problems.append(f"sensor {key!r}: {verb} {old[position].name!r} in its place")
    if before.action_spec != found.action_spec:
        problems.append(f"actions: {verb} {before.action_spec}; found {found.action_spec}")
    return problems


def as_list(problems: Iterable[str]) -> str:
    """Return differences as the lines that end a message."""
    return "".join(f"\n  - {problem}" for problem in problems)


def passes(fit: Mapping[str, Any], own_behaviors: Collection[str]) -> bool:
    """Tell whether something fits all of its own behaviors, or any other if the scene has none.

    Args:
        fit: What `verdicts` has given.
        own_behaviors: Those that it was made for, without their teams.
    """
    own = [verdict["fits"] for name, verdict in fit.items() if bare_name(name) in own_behaviors]
    return all(own) if own else any(verdict["fits"] for verdict in fit.values())
