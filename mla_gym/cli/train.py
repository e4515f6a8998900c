"""`mla-gym train`: from a scene to its models for Unity."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli.official_flags import OFFICIAL_FLAGS, add_to_options
from mla_gym.errors import UsageError
from mla_gym.options import Flag

# A resumed run keeps these until their opposites are given.
_REVOCABLE_FLAGS = {
    "self_play": Flag("--self-play", bool, "Teams take turns against snapshots.", "--no-self-play"),
    "demo": Flag("--demo", str, "Clone this recording, and go on learning.", "--no-demo"),
}


@args.with_scene_flags
@args.with_flags("official", OFFICIAL_FLAGS, "As in mlagents-learn")
@args.with_flags("revocable", _REVOCABLE_FLAGS, "Options")
def train(
    scene: Annotated[
        str | None,
        typer.Argument(
            help=f"{args.SCENE_HELP} Or a trainer file. Left out, it is the Editor.",
            show_default=False,
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A trainer file. Flags win over it.")] = None,
    settings: args.Settings = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Decisions of each behavior, in all (100000).")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="A time limit, which includes the scoring.")
    ] = None,
    algorithm: args.AlgorithmFlag = None,
    plugins: args.Plugins = None,
    behavior: Annotated[str | None, typer.Option(help="Train only this one.")] = None,
    instances: Annotated[int | None, typer.Option(min=1, help="Copies of the build (1).")] = None,
    ray: args.RayAddress = None,
    stack: Annotated[int | None, typer.Option(min=1, help="Frames to stack (1).")] = None,
    opponent: args.Opponents = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder (runs/SCENE); numbered if taken.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(help="Continue this run folder, or alone that of --run-id.")
    ] = None,
    go_on: Annotated[
        bool, typer.Option("--continue", help="Start the run, or go on with it if it is there.")
    ] = False,
    checkpoint_every: Annotated[int | None, typer.Option(min=1, help="In steps (50000).")] = None,
    eval_episodes: Annotated[int | None, typer.Option(min=0, help="At the end (24).")] = None,
    max_restarts: Annotated[int | None, typer.Option(min=0, help="After crashes (5).")] = None,
    *,
    revocable: dict[str, Any],
    official: dict[str, Any],
    options: dict[str, Any],
) -> None:
    """Train every behavior of a scene, and export the results for Unity."""
    from mla_gym import training
    from mla_gym.cli.training_report import TrainingReport

    scene, config = args.scene_and_file(scene, official.get("env"), config)
    if go_on and "force" in official:
        raise UsageError("--continue goes on with a run, and --force replaces it. Give only one.")
    options["behavior"] = behavior
    options["max_restarts"] = max_restarts
    options["policies"] = args.opponents_from(opponent)
    add_to_options(official, options)
    with TrainingReport(ray, args.load_plugins(plugins)) as report:
        run = training.train(
            scene,
            config,
            overrides=args.overrides_from(settings),
            steps=steps,
            minutes=minutes,
            algorithm=args.algorithm_from(algorithm),
            instances=official.get("num_envs", instances),
            stack=stack,
            deterministic=official.get("deterministic"),
            out=out,
            run_id=official.get("run_id"),
            results_dir=official.get("results_dir"),
            if_taken="continue" if go_on else "force" if "force" in official else None,
            resume=resume or "resume_by_id" in official,
            initialize_from=official.get("initialize_from"),
            inference="inference" in official,
            checkpoint_every=checkpoint_every,
            eval_episodes=eval_episodes,
            device=official.get("torch_device"),
            ray=ray,
            progress=report.show_progress,
            **revocable,
            **options,
        )
    report.show_result(run)
