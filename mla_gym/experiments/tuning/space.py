"""The settings that a study searches, and the values that each may take."""

import math
from collections.abc import Mapping
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from mla_gym.errors import Mention, UsageError
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.loading import reason_to_ignore
from mla_gym.training.config.overrides import parse_key, parse_value
from mla_gym.training.config.run_settings import ANY_BEHAVIOR, RunSettings

Space = dict[str, BaseDistribution]

_FORMS = "Write log:A,B, uniform:A,B, int:A,B or choice:A,B,..., with a point for decimals."


def default_search(settings: RunSettings) -> dict[str, str]:
    """Return what is worth searching for each behavior's algorithm, but for what is overridden."""
    behaviors = settings.named_behaviors or [ANY_BEHAVIOR]
    ranges = {name: _ranges_for(settings.for_behavior(name)) for name in behaviors}
    are_alike = all(own == ranges[behaviors[0]] for own in ranges.values())
    search = {
        ("" if are_alike else f"behaviors.{name}.") + f"hyperparameters.{key}": text
        for name, own in ranges.items()
        for key, text in own.items()
    }
    return {key: text for key, text in search.items() if not _is_overridden(key, settings)}


def space_of(search: Mapping[str, str], settings: RunSettings) -> Space:
    """Read ranges by their keys, and check that each of their ends suits the run's settings."""
    if not search:
        raise UsageError("There is nothing to search. Give ", Mention.of("search"), " a key.")
    space = {}
    for key, text in search.items():
        if _is_overridden(key, settings):
            both = Mention.of("search"), " and ", Mention.of("overrides")
            raise UsageError(f"{key!r} is in both ", *both, ". Take it out of one.")
        if reason := reason_to_ignore(f"behaviors.{key}", text):
            raise UsageError(f"{key!r} has no effect, so it cannot be searched. {reason}")
        space[key] = _distribution(key, text, settings)
    return space


def _is_overridden(text: str, settings: RunSettings) -> bool:
    key = parse_key(text)
    return any(key.overlaps(parse_key(other)) for other in settings.overrides)


def _ranges_for(behavior: BehaviorSettings) -> dict[str, str]:
    ranges = dict(behavior.hyperparameters.search_space)
    least, most = behavior.hyperparameters.batch_sizes_to_search
    memory = behavior.network_settings.memory
    least = max(least, 16, memory.sequence_length if memory else 0)
    if least < most:
        ranges.setdefault("batch_size", f"log:{least},{most}")
    return ranges


def _distribution(key: str, text: str, settings: RunSettings) -> BaseDistribution:
    kind, _, listing = map(str.strip, str(text).partition(":"))
    words = [word.strip() for word in listing.split(",")]
    wrong = f"{key!r} cannot be searched in {text!r}."
    if kind == "choice":
        values = [parse_value(key, word) for word in dict.fromkeys(words) if word]
        if len(values) < 2 or any(isinstance(value, dict | list) for value in values):
            raise UsageError(f"{wrong} A choice is between two or more plain values.")
        for value in values:
            _check(key, value, settings)
        return CategoricalDistribution(values)
    if kind not in ("log", "uniform", "int"):
        raise UsageError(f"{wrong} {_FORMS}")
    try:
        low, high = map(float, words)
    except ValueError:
        raise UsageError(f"{wrong} {_FORMS}") from None
    if not -math.inf < low < high < math.inf:
        raise UsageError(f"{wrong} That range is empty or endless. Give the lower end first.")
    if kind == "log" and low <= 0:
        raise UsageError(f"{wrong} A logarithmic range lies above 0.")
    if kind == "int" and not (low.is_integer() and high.is_integer()):
        raise UsageError(f"{wrong} The ends of int are whole numbers.")
    for end in (low, high):
        _check(key, end, settings)
    takes_fractions = _suits(key, math.nextafter(low, high), settings)  # the next float above
    if kind == "int" or not takes_fractions:
        return IntDistribution(int(low), int(high), log=kind == "log")
    return FloatDistribution(low, high, log=kind == "log")


def _check(key: str, value: Any, settings: RunSettings) -> None:
    settings.with_overrides({key: value}).check_overrides()


def _suits(key: str, value: Any, settings: RunSettings) -> bool:
    try:
        _check(key, value, settings)
    except UsageError:
        return False
    return True
