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
    "self_play": Flag(
        "--self-play",
        bool,
        "Let the teams take turns at learning, against earlier snapshots.",
        "--no-self-play",
    ),
    "demo": Flag(
        "--demo", str, "Clone this recording while learning from the game's reward.", "--no-demo"
    ),
}


@args.with_scene_flags
@args.with_flags("official", OFFICIAL_FLAGS, "As in mlagents-learn")
@args.with_flags("revocable", _REVOCABLE_FLAGS, "Options")
def train(
    scene: Annotated[
        str | None,
        typer.Argument(
            help=f"{args.SCENE_HELP} You can also give a trainer file here, and the build with "
            "--env. With no scene, the run waits for the Editor.",
            show_default=False,
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A trainer file. A flag wins over the file.")
    ] = None,
    settings: args.Settings = None,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Train each behavior until it has made this many steps in all. By default "
            "100000, or the trainer file's max_steps.",
        ),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(min=0, help="End the run after this many minutes, with its final scoring."),
    ] = None,
    until_return: Annotated[
        float | None,
        typer.Option(
            help="End the run early once the recent episodes of each behavior average this "
            "return. With a curriculum, only the last lesson counts."
        ),
    ] = None,
    algorithm: args.AlgorithmFlag = None,
    plugins: args.Plugins = None,
    behavior: Annotated[str | None, typer.Option(help="Train only this behavior.")] = None,
    instances: Annotated[
        int | None, typer.Option(min=1, help="Launch this many copies of the build. By default 1.")
    ] = None,
    ray: args.RayAddress = None,
    stack: Annotated[
        int | None,
        typer.Option(
            min=1, help="Let the network see this many of the last observations. By default 1."
        ),
    ] = None,
    opponent: args.Opponents = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The run folder. By default runs/SCENE. If that name is taken, the folder gets "
            "a number."
        ),
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(help="Continue a run. Give its folder, or use --run-id.")
    ] = None,
    go_on: Annotated[
        bool,
        typer.Option("--continue", help="Resume the run if its folder exists. Otherwise start it."),
    ] = False,
    checkpoint_every: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The steps between two checkpoints. By default 50000, or the trainer file's "
            "checkpoint_interval.",
        ),
    ] = None,
    eval_episodes: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Score each model on this many episodes at the end. By default up to 24. With "
            "0, nothing is scored.",
        ),
    ] = None,
    max_restarts: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Give up if the build crashes more than this many times in a row. By default 5.",
        ),
    ] = None,
    *,
    revocable: dict[str, Any],
    official: dict[str, Any],
    options: dict[str, Any],
) -> None:
    """Train every behavior of a scene, and export a model for Unity for each."""
    from mla_gym import training
    from mla_gym.cli.training_report import TrainingReport

    scene, config = args.scene_and_file(scene, official.get("env"), config)
    if go_on and "force" in official:
        raise UsageError("--continue goes on with a run, and --force replaces it. Give only one.")
    options["behavior"] = behavior
    options["max_restarts"] = max_restarts
    options["policies"] = args.opponents_from(opponent)
    add_to_options(official, options)
    unstored = {"--until-return": until_return, "--ray": ray}
    with TrainingReport(unstored, args.load_plugins(plugins)) as report:
        run = training.train(
            scene,
            config,
            overrides=args.overrides_from(settings),
            steps=steps,
            minutes=minutes,
            until_return=until_return,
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
