"""`mla-gym train`: from a scene to a model for Unity."""

import dataclasses
import enum
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli.run_folder import RunFolder, Settings
from mla_gym.errors import UsageError
from mla_gym.files import user_path


class Algorithm(enum.StrEnum):
    """The choices for `--algorithm`."""

    PPO = "ppo"
    MASKABLE_PPO = "maskable-ppo"
    SAC = "sac"
    DQN = "dqn"


def train(
    scene: Annotated[str | None, typer.Argument(help=args.SCENE_HELP, show_default=False)] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Agent decisions to train for in all (100000).")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="Train for this long, or until --steps if given.")
    ] = None,
    algorithm: Annotated[
        Algorithm | None,
        typer.Option(
            "--algorithm", "--algo", case_sensitive=False, help="ppo; masked if masks appear."
        ),
    ] = None,
    behavior: Annotated[
        str | None, typer.Option(help="Which to train, if there are several.")
    ] = None,
    instances: Annotated[int | None, typer.Option(min=1, help="Copies of the build (1).")] = None,
    stack: Annotated[int | None, typer.Option(min=1, help="Frames to stack (1).")] = None,
    unaligned: Annotated[
        str | None, typer.Option(metavar="raise|pad", help="For agents that decide out of step.")
    ] = None,
    self_play: Annotated[
        bool, typer.Option("--self-play", help="Play the other teams with earlier snapshots.")
    ] = False,
    opponent: Annotated[
        list[str] | None,
        typer.Option(metavar="BEHAVIOR=MODEL", help="A fixed model, or 'random'. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder (runs/SCENE); numbered if taken.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(help="Continue this run folder, with its settings.")
    ] = None,
    checkpoint_every: Annotated[int | None, typer.Option(min=1, help="In steps (50000).")] = None,
    eval_episodes: Annotated[int | None, typer.Option(min=0, help="At the end (24).")] = None,
    max_restarts: Annotated[int | None, typer.Option(min=0, help="After crashes (5).")] = None,
    seed: args.Seed = None,
    no_graphics: args.NoGraphics = False,
    num_areas: args.NumAreas = None,
    agents_per_instance: args.AgentsPerInstance = None,
    time_scale: args.TimeScale = None,
    timeout_wait: args.TimeoutWait = None,
    base_port: args.BasePort = None,
    image_order: args.ImageOrder = None,
    parameters: args.Parameters = None,
    additional_args: args.BuildArguments = None,
) -> None:
    """Train a behavior with Stable-Baselines3, and export the result for Unity."""
    given = dict(locals(), scene=scene and args.portable(scene), self_play=self_play or None)
    given["opponents"] = dict(map(_opponent, opponent)) if opponent else None
    names = [field.name for field in dataclasses.fields(Settings)]
    changes: dict[str, Any] = {name: given[name] for name in names if given.get(name) is not None}
    if resume:
        if out:
            raise UsageError("--resume continues in its own folder, so it does not go with --out.")
        folder = RunFolder.open(resume)
        settings = folder.read_settings().changed(changes, args.scene_options(given))
    elif scene:
        settings = Settings(**changes, options=args.scene_options(given))
        folder = None
    else:
        raise UsageError("Give a SCENE to train on, such as BalanceBall, or --resume a run folder.")
    from mla_gym.cli.training import Training  # loads torch

    # A scheduler's request to stop saves a checkpoint, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        Training(settings, folder, out).run(steps, minutes)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _opponent(text: str) -> tuple[str, str]:
    behavior, model = args.split_policy(text)
    if behavior is None:
        raise UsageError(
            f"--opponent takes BEHAVIOR=MODEL, as in 'Arena?team=1=a.onnx'; got {text!r}."
        )
    return behavior, model if model == "random" else str(user_path(model))
