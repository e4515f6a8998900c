"""The flags that `mla-gym train` has because `mlagents-learn` has them."""

import itertools
import json
import sys
from typing import Any

from mla_gym.cli.arguments import is_trainer_file
from mla_gym.errors import warn
from mla_gym.options import EngineSettings, Flag

RESUME_BY_ID = "--load"
"""The old name of a `--resume` that has no folder after it."""

_ENV_ARGS = "--env-args"
_WITHOUT_EFFECT = {
    "train": Flag("--train", bool),
    "debug": Flag("--debug", bool),
    "torch": Flag("--torch", bool),
    "tensorflow": Flag("--tensorflow", bool),
    "restarts_rate_limit_n": Flag("--restarts-rate-limit-n", int),
    "restarts_rate_limit_period_s": Flag("--restarts-rate-limit-period-s", int),
}
OFFICIAL_FLAGS = {
    "env": Flag("--env", str, "The build, if the first argument is a trainer file."),
    "env_args": Flag(_ENV_ARGS, str, "Pass all the remaining arguments to the build."),
    "num_envs": Flag("--num-envs", int, "The same as --instances."),
    "run_id": Flag("--run-id", str, "The name of the run folder within --results-dir."),
    "results_dir": Flag(
        "--results-dir", str, "The folder that holds the runs with an id. By default results."
    ),
    "force": Flag("--force", bool, "If the run folder is taken, move the old run aside."),
    "resume_by_id": Flag(RESUME_BY_ID, bool),
    "initialize_from": Flag(
        "--initialize-from",
        str,
        "Start a new run from this run's weights, even if the game has changed.",
    ),
    "inference": Flag(
        "--inference", bool, "Only play the run's models. Nothing is learned or written."
    ),
    "deterministic": Flag(
        "--deterministic", bool, "Take the most likely action, even in training.", "--stochastic"
    ),
    "max_lifetime_restarts": Flag(
        "--max-lifetime-restarts", int, "The same as --max-restarts. -1 sets no limit."
    ),
    "torch_device": Flag("--torch-device", str, "Where the networks learn, such as cpu or cuda."),
    "width": Flag("--width", int, "The width of the build's window. By default 84."),
    "height": Flag("--height", int, "The height of the build's window. By default 84."),
    "quality_level": Flag("--quality-level", int, "Unity's quality level. By default 5."),
    "target_frame_rate": Flag(
        "--target-frame-rate", int, "The most frames a second. By default -1, which sets no limit."
    ),
    "capture_frame_rate": Flag(
        "--capture-frame-rate", int, "The frames in a second of game time. By default 60."
    ),
    "no_graphics_monitor": Flag(
        "--no-graphics-monitor",
        bool,
        "Give only the first instance a window.",
        "--graphics-for-all",
    ),
    **_WITHOUT_EFFECT,
}


def reworded(words: list[str]) -> list[str]:
    """Rewrite the two flags that Typer cannot parse: one takes no value, and one all the rest."""
    own = list(itertools.takewhile(lambda word: word.partition("=")[0] != _ENV_ARGS, words))
    renamed = [
        RESUME_BY_ID if word == "--resume" and not _names_a_run(following) else word
        for word, following in itertools.pairwise([*own, "--"])
    ]
    if len(own) == len(words):
        return renamed
    flag, *for_the_build = words[len(own) :]
    attached = flag.split("=", 1)[1:]
    return [*renamed, f"{_ENV_ARGS}={json.dumps(attached + for_the_build)}"]


def add_to_options(official: dict[str, Any], options: dict[str, Any]) -> None:
    """Put the given flags that stand for options of the scene among those. Warn of any idle one."""
    if engine := {
        name: official[name] for name in EngineSettings.__annotations__ if name in official
    }:
        options["engine"] = engine | options.get("engine", {})
    if "env_args" in official:
        arguments = json.loads(official["env_args"])
        options["additional_args"] = [*options.get("additional_args", ()), *arguments]
    if (restarts := official.get("max_lifetime_restarts")) is not None:
        options["max_restarts"] = sys.maxsize if restarts == -1 else restarts
    options["no_graphics_monitor"] = official.get("no_graphics_monitor")
    for name, flag in _WITHOUT_EFFECT.items():
        if name in official:
            warn(f"{flag.name} has no effect here.")


def _names_a_run(word: str) -> bool:
    return not (word.startswith("--") or is_trainer_file(word))
