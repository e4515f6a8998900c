"""`mla-gym train`: from a scene to its models for Unity."""

import enum
from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import output
from mla_gym.errors import UsageError

RESUME_BY_ID = "--resume-by-id"
"""What a `--resume` with no folder after it becomes, as `mlagents-learn`'s users type that."""

_HABITS = "As in mlagents-learn"


class Algorithm(enum.StrEnum):
    """The choices for `--algorithm`."""

    PPO = "ppo"
    POCA = "poca"
    SAC = "sac"
    DQN = "dqn"


def _habit(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=_HABITS, show_default=False)


@args.with_scene_flags
def train(
    scene: Annotated[
        str | None,
        typer.Argument(help=f"{args.SCENE_HELP} Or a trainer file.", show_default=False),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A trainer file. Flags win over it.")] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Decisions of each behavior, in all (100000).")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="Train for this long, or until --steps if given.")
    ] = None,
    algorithm: Annotated[
        Algorithm | None,
        typer.Option("--algorithm", "--algo", case_sensitive=False, help="ppo; poca in groups."),
    ] = None,
    behavior: Annotated[str | None, typer.Option(help="Train only this one.")] = None,
    instances: Annotated[
        int | None,
        typer.Option("--instances", "--num-envs", min=1, help="Copies of the build (1)."),
    ] = None,
    stack: Annotated[int | None, typer.Option(min=1, help="Frames to stack (1).")] = None,
    self_play: Annotated[
        bool, typer.Option("--self-play", help="Let the teams take turns against snapshots.")
    ] = False,
    opponent: Annotated[
        list[str] | None,
        typer.Option(metavar="BEHAVIOR=MODEL", help="A fixed model, or 'random'. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder (runs/SCENE); numbered if taken.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(help="Continue this run folder, or alone that of --run-id.")
    ] = None,
    checkpoint_every: Annotated[int | None, typer.Option(min=1, help="In steps (50000).")] = None,
    eval_episodes: Annotated[int | None, typer.Option(min=0, help="At the end (24).")] = None,
    max_restarts: Annotated[int | None, typer.Option(min=0, help="After crashes (5).")] = None,
    demo: Annotated[
        Path | None, typer.Option(help="Clone this recording or folder, and go on learning.")
    ] = None,
    env: Annotated[str | None, _habit("The build, after a trainer file.")] = None,
    run_id: Annotated[str | None, _habit("The run folder's name, in --results-dir.")] = None,
    results_dir: Annotated[Path | None, _habit("The folder of such runs (results).")] = None,
    initialize_from: Annotated[str | None, _habit("Start from this run's weights.")] = None,
    torch_device: Annotated[str | None, _habit("Such as cpu or cuda.")] = None,
    force: Annotated[bool, _habit("No run is overwritten, even so.", "--force")] = False,
    resume_by_id: Annotated[bool, typer.Option(RESUME_BY_ID, hidden=True)] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Train every behavior of a scene, and export the results for Unity."""
    from mla_gym.cli.training_report import run_and_report
    from mla_gym.training.request import Request

    if scene and args.is_trainer_file(scene) and not config:
        config, scene = Path(scene), None
    if scene and env:
        raise UsageError(f"Give the scene once: as '{scene}' or with --env.")
    if not (scene or env or config or resume or resume_by_id):
        raise UsageError("Give a SCENE to train on, such as BalanceBall, or --resume a run folder.")
    if force:
        output.note("--force overwrites no run. A folder that is taken gets a number.")
    flags = {
        "steps": steps,
        "minutes": minutes,
        "algorithm": algorithm and algorithm.value,
        "instances": instances,
        "stack": stack,
        "self_play": self_play or None,
        "checkpoint_every": checkpoint_every,
        "eval_episodes": eval_episodes,
        "device": torch_device,
        "demo": demo,
    }
    options["behavior"] = behavior
    options["max_restarts"] = max_restarts
    options["policies"] = dict(map(_opponent, opponent or ()))
    request = Request(
        scene or env,
        config,
        flags,
        options,
        out=out,
        resume=resume or resume_by_id,
        initialize_from=initialize_from,
        run_id=run_id,
        results_dir=results_dir,
    )
    run_and_report(request)


def _opponent(text: str) -> tuple[str, str]:
    behavior, model = args.split_policy(text)
    if behavior is None:
        raise UsageError(
            f"--opponent takes BEHAVIOR=MODEL, as in 'Arena?team=1=a.onnx'; got {text!r}."
        )
    return behavior, model
