"""`mla-gym tune`: search for good settings."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import output
from mla_gym.options import FLAGS

# A study refuses a fixed port, and says why. Without a line of help, the flag is not offered.
_SCENE_FLAGS = FLAGS | {"base_port": dataclasses.replace(FLAGS["base_port"], help="")}


@args.with_flags("options", _SCENE_FLAGS, "Scene")
def tune(
    scene: Annotated[
        str, typer.Argument(help="A trainer file, a build, a built-in scene or FILE.py:CLASS.")
    ],
    env: Annotated[
        str | None, typer.Option(help="The build, if the first argument is a trainer file.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="The trainer file, if the first argument is a build.")
    ] = None,
    trials: Annotated[int, typer.Option(min=1, help="How many settings to try in all.")] = 20,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=RANGE",
            help="Search a setting. The range is log:A,B, uniform:A,B, int:A,B or choice:A,B,... "
            "Repeatable. By default, the algorithm's main hyperparameters are searched.",
        ),
    ] = None,
    settings: args.Settings = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The study's folder. By default studies/SCENE. A study in that folder is "
            "continued."
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, help="Run this many trials at a time. By default, each instance gets two cores."
        ),
    ] = None,
    leaders: Annotated[
        int,
        typer.Option(min=1, help="Train this many of the best trials again, to choose the winner."),
    ] = 3,
    fresh_seeds: Annotated[
        int, typer.Option(min=1, help="Train each of the best trials again on this many seeds.")
    ] = 2,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Train each trial for this many steps.")
    ] = None,
    algorithm: args.AlgorithmFlag = None,
    plugins: args.Plugins = None,
    behavior: Annotated[str | None, typer.Option(help="Train only this behavior.")] = None,
    opponent: args.Opponents = None,
    self_play: Annotated[
        bool, typer.Option("--self-play", help="Let the teams take turns at learning.")
    ] = False,
    stack: Annotated[
        int | None,
        typer.Option(
            min=1, help="Let the network see this many of the last observations. By default 1."
        ),
    ] = None,
    instances: Annotated[
        int | None,
        typer.Option(
            "--instances",
            "--num-envs",
            min=1,
            help="Launch this many copies of the build for each trial. By default 1.",
        ),
    ] = None,
    ray: args.RayAddress = None,
    initialize_from: Annotated[
        str | None, typer.Option(help="Start each trial from this run's weights.")
    ] = None,
    torch_device: Annotated[
        str | None, typer.Option(help="Where the networks learn, such as cpu or cuda.")
    ] = None,
    eval_episodes: Annotated[
        int | None,
        typer.Option(min=1, help="Score each trial on this many episodes. By default 100."),
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Search for good settings, and write a trainer file with the best.

    The same command continues a study that was stopped or killed.
    """
    from mla_gym import training
    from mla_gym.cli.study_report import show_study
    from mla_gym.training.interrupts import Terminated

    plugin_flags = args.load_plugins(plugins)
    build, file = args.scene_and_file(scene, env, config)
    arguments = {
        "behavior": behavior,
        "policies": args.opponents_from(opponent),
        "stack": stack,
        "instances": instances,
        "initialize_from": initialize_from,
        **options,
    }
    example = "hyperparameters.learning_rate=log:1e-5,1e-2"
    try:
        with output.progress_bar() as bar:
            task = bar.add_task("Tuning", total=None, detail="runs")
            study = training.tune(
                build,
                file,
                trials=trials,
                search=args.texts_by_key("--search", search, example) or None,
                out=out,
                jobs=jobs,
                leaders=leaders,
                fresh_seeds=fresh_seeds,
                progress=lambda done, wanted: bar.update(task, completed=done, total=wanted),
                overrides=args.overrides_from(settings),
                steps=steps,
                algorithm=args.algorithm_from(algorithm),
                self_play=self_play,
                ray=ray,
                device=torch_device,
                eval_episodes=eval_episodes,
                **arguments,
            )
    except KeyboardInterrupt as interrupt:
        output.note("The same command continues this study.")
        if isinstance(interrupt, Terminated):
            raise typer.Exit(interrupt.exit_code) from None
        raise
    show_study(study, arguments, steps, plugin_flags)
