"""From a run's settings to the options that launch its scene."""

import hashlib
import json
import sys
from typing import Any

from mla_gym.specs import bare_name
from mla_gym.training.config.parameters import Lessons
from mla_gym.training.config.run_settings import RunSettings

_MAX_RESTARTS = 5


def scene_options(settings: RunSettings, is_editor: bool) -> dict[str, Any]:
    """Return the options that the trainer file and the flags ask for. The flags win."""
    file = settings.trainer_file
    behavior = settings.behavior
    stated = file.environment_parameters.items()
    constants = {name: value for name, value in stated if not isinstance(value, Lessons)}
    options: dict[str, Any] = {
        "num_areas": file.env_settings.num_areas,
        "timeout_wait": file.env_settings.timeout_wait,
        # Self-play changes sides, so it needs all teams of a behavior even if one was named.
        "behavior": bare_name(behavior) if behavior and settings.self_play else behavior,
        # Stopping Play ends a run, and only the user could start the Editor again.
        "max_restarts": 0 if is_editor else _max_restarts(settings),
    }
    if not is_editor:
        options["base_port"] = file.env_settings.base_port
        options["additional_args"] = file.env_settings.env_args
        options["no_graphics"] = file.engine_settings.no_graphics
        options["no_graphics_monitor"] = file.engine_settings.no_graphics_monitor
    options |= settings.options
    options["seed"] = settings.seed
    options["parameters"] = constants | settings.options.get("parameters", {})
    options["engine"] = _engine(settings)
    options["time_scale"] = None  # which is among those
    return options


def digest_of_conditions(settings: RunSettings, game: str | None) -> str:
    """Return a text that a resumption leaves equal only if the returns stay comparable.

    Args:
        settings: The run's, as they are now.
        game: The fingerprint of its build.
    """
    options = scene_options(settings, is_editor=False)
    shaping = [
        options.get(name) or None for name in ("parameters", "additional_args", "max_cycles")
    ]
    conditions = [game, shaping, options.get("group_reward", True), settings.opponents]
    return hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:12]


def _max_restarts(settings: RunSettings) -> int:
    stated = settings.trainer_file.env_settings.max_lifetime_restarts
    choices = (settings.max_restarts, sys.maxsize if stated == -1 else stated, _MAX_RESTARTS)
    return next(count for count in choices if count is not None)


def _engine(settings: RunSettings) -> dict[str, Any]:
    """Return Unity's engine settings. A time scale of 1 keeps the project's frame rates."""
    stated = settings.trainer_file.engine_settings
    given = dict(settings.options.get("engine", {}))
    if scale := settings.options.get("time_scale"):
        given["time_scale"] = scale
    engine = stated.model_dump(exclude={"no_graphics", "no_graphics_monitor"})
    unwanted = set()
    if given.get("time_scale", stated.time_scale) == 1:
        unwanted |= {"capture_frame_rate", "target_frame_rate"}
    unwanted -= stated.model_fields_set
    return {name: value for name, value in engine.items() if name not in unwanted} | given
