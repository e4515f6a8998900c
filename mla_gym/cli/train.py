"""`mla-gym train`: from a scene to a model for Unity."""

import enum
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import output
from mla_gym.errors import UsageError
from mla_gym.files import user_path
from mla_gym.references import portable
from mla_gym.training.run_folder import RunFolder, Settings

if TYPE_CHECKING:
    from mla_gym.training.run import Outcome, Training


class Algorithm(enum.StrEnum):
    """The choices for `--algorithm`."""

    PPO = "ppo"
    MASKABLE_PPO = "maskable-ppo"
    SAC = "sac"
    DQN = "dqn"


@args.with_scene_flags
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
    *,
    options: dict[str, Any],
) -> None:
    """Train a behavior with Stable-Baselines3, and export the result for Unity."""
    given = {
        "scene": scene and portable(scene),
        "steps": steps,
        "algorithm": algorithm,
        "behavior": behavior,
        "instances": instances,
        "stack": stack,
        "unaligned": unaligned,
        "self_play": self_play or None,
        "opponents": dict(map(_opponent, opponent)) if opponent else None,
        "checkpoint_every": checkpoint_every,
        "eval_episodes": eval_episodes,
        "max_restarts": max_restarts,
    }
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if resume:
        if out:
            raise UsageError("--resume continues in its own folder, so it does not go with --out.")
        folder = RunFolder.open(resume)
        settings = folder.read_settings().changed(changes, options)
    elif scene:
        settings = Settings(**changes, options=options)
        folder = None
    else:
        raise UsageError("Give a SCENE to train on, such as BalanceBall, or --resume a run folder.")
    from mla_gym.training.run import Training  # loads torch

    _show(settings, _run(Training(settings, folder, out), steps, minutes))


def _run(training: "Training", steps: int | None, minutes: float | None) -> "Outcome":
    def show_progress(done: int, target: int | None, mean_return: float | None) -> None:
        detail = "steps" if mean_return is None else f"steps, mean return {mean_return:.2f}"
        bar.update(task, completed=done, total=target, detail=detail)

    # A scheduler's request to stop saves a checkpoint, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with output.progress_bar() as bar:
            task = bar.add_task("Training", total=None, detail="")
            return training.run(steps, minutes, show_progress)
    except BaseException:
        if training.was_cut_short:
            words = ["train", "--resume", training.folder.path]
            if training.minutes_left is not None:
                words += ["--minutes", f"{training.minutes_left:.3g}"]
            output.note(f"Saved a checkpoint. To continue: {output.command_line(*words)}")
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


def _show(settings: Settings, outcome: "Outcome") -> None:
    if outcome.elo is not None:
        output.say(f"Elo rating: {outcome.elo:.0f}")
    if outcome.model:
        headless = ["--no-graphics"] if settings.options.get("no_graphics") else []
        command = output.command_line("run", settings.scene, *headless, "--policy", outcome.model)
        output.say(f"Model for Unity: {outcome.model}\nTo play it: {command}")
    scores = outcome.scores
    if scores.returns:
        mean = f"{scores.mean_return:.2f} ± {scores.std_return:.2f}"
        output.say(f"Mean return: {mean} over {len(scores.returns)} episodes", "bold")


def _opponent(text: str) -> tuple[str, str]:
    behavior, model = args.split_policy(text)
    if behavior is None:
        raise UsageError(
            f"--opponent takes BEHAVIOR=MODEL, as in 'Arena?team=1=a.onnx'; got {text!r}."
        )
    return behavior, model if model == "random" else str(user_path(model))
