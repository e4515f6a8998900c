"""A behavior's settings are resolved once, when it is first met, and are then stored.

A resumed run changes only the settings that its user has named. So neither a later change of our
defaults nor a trainer file that is silent on a setting alters the run.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from mla_gym.errors import UsageError
from mla_gym.files.validation import problems_of
from mla_gym.training.config.behavior import BehaviorSettings
from mla_gym.training.config.run_settings import RunSettings, Traits
from mla_gym.training.config.section import merged

_SCHEDULES = ("beta_schedule", "epsilon_schedule")  # which follow the learning rate's
_RATES = ("learning_rate", "learning_rate_schedule", *_SCHEDULES)


def revised(
    stored: BehaviorSettings,
    stated_before: Mapping[str, Any],
    run: RunSettings,
    behavior: str,
    traits: Traits,
) -> BehaviorSettings:
    """Return stored settings with the changes that a run's present file and flags ask for.

    A setting that was stated before and is no longer, such as a signal that has been taken out of
    the file, goes back to its default. Only those that keep files stay as they were.
    """
    named = merged(_without_those_that_keep_files(stated_before), run.stated_for(behavior, traits))
    if "trainer_type" not in named:
        traits = traits._replace(
            inherited={**traits.inherited, "trainer_type": stored.trainer_type}
        )
    fresh = run.for_behavior(behavior, traits)
    if fresh.trainer_type != stored.trainer_type:
        return fresh  # the two have different hyperparameters, and the caller refuses the change
    if "learning_rate_schedule" in (named.get("hyperparameters") or {}):
        named = merged(named, {"hyperparameters": dict.fromkeys(_SCHEDULES)})
    if run.is_endless and stored.hyperparameters.learning_rate_schedule == "linear":
        # With no end to fall towards, the rate would stay at 0.
        named = merged(named, {"hyperparameters": dict.fromkeys(_RATES)})
    before, after = (settings.model_dump(exclude_none=True) for settings in (stored, fresh))
    changed = _with_changes(before, after, named)
    if "precision" not in named:
        changed["precision"] = stored.precision  # which has no default, but was chosen once
    try:
        return BehaviorSettings.model_validate(changed)
    except ValidationError as error:
        raise UsageError(f"The settings do not suit {behavior!r}:{problems_of(error)}") from None


def _without_those_that_keep_files(stated: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the settings whose defaults would have files deleted."""
    return {
        key: _without_those_that_keep_files(value) if isinstance(value, Mapping) else value
        for key, value in stated.items()
        if key not in ("keep_checkpoints", "save_replay_buffer")
    }


def _with_changes(stored: Any, fresh: Any, named: Any) -> Any:
    """Return a stored section with the fresh values of the keys that are named, at any depth."""
    if not all(isinstance(section, Mapping) for section in (stored, fresh, named)):
        return fresh
    # An optional part, such as a signal, is there only if the present file or flags have it.
    return {
        key: _with_changes(stored.get(key), value, named[key])
        if key in named
        else stored.get(key, value)
        for key, value in fresh.items()
    }
