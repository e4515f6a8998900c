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
    "env": Flag("--env", str, "The build, after a trainer file."),
    "env_args": Flag(_ENV_ARGS, str, "All that follows goes to the build."),
    "num_envs": Flag("--num-envs", int, "As --instances."),
    "run_id": Flag("--run-id", str, "The run folder's name, in --results-dir."),
    "results_dir": Flag("--results-dir", str, "The folder of such runs (results)."),
    "force": Flag("--force", bool, "Move a run of that name aside."),
    "resume_by_id": Flag(RESUME_BY_ID, bool),
    "initialize_from": Flag("--initialize-from", str, "Start from this run's weights."),
    "inference": Flag("--inference", bool, "Play the run's models, and learn nothing."),
    "deterministic": Flag("--deterministic", bool, "Never sample an action.", "--stochastic"),
    "max_lifetime_restarts": Flag("--max-lifetime-restarts", int, "As --max-restarts; -1 is any."),
    "torch_device": Flag("--torch-device", str, "Such as cpu or cuda."),
    "width": Flag("--width", int, "That of the window (84)."),
    "height": Flag("--height", int, "That of the window (84)."),
    "quality_level": Flag("--quality-level", int, "Unity's quality level (5)."),
    "target_frame_rate": Flag("--target-frame-rate", int, "The most frames a second (-1)."),
    "capture_frame_rate": Flag("--capture-frame-rate", int, "Frames a second of game time (60)."),
    "no_graphics_monitor": Flag(
        "--no-graphics-monitor",
        bool,
        "Only the first instance gets a window.",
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
