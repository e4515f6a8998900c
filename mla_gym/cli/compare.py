"""`mla-gym compare`: runs side by side, or models on a scene."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import output
from mla_gym.errors import UsageError
from mla_gym.scenes.references import scene_from


@args.with_scene_flags
def compare(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Run folders, or folders that hold runs. With --scene, you can also give .onnx "
            "files, 'random', and checkpoints such as RUN@best, RUN@all or RUN@50000.",
        ),
    ],
    plot: Annotated[
        Path | None, typer.Option(help="Save the learning curves as this .png, .svg or .pdf file.")
    ] = None,
    scene: Annotated[
        str | None, typer.Option("--scene", "--env", help="Play the models on this scene.")
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1, help="Play this many episodes with each model, or in each match. By default 100."
        ),
    ] = None,
    max_steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Stop each model or match after this many steps of the scene. By default 20000.",
        ),
    ] = None,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Take the most likely actions.")
    ] = False,
    opponent: args.Opponents = None,
    json: args.Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Compare runs by their settings and scores, or models by playing them.

    Runs that differ only in their seed share a row. In a game of teams, models play each other.
    """
    from mla_gym import training
    from mla_gym.cli import comparison_report as report

    how = {
        "episodes": episodes,
        "max_steps": max_steps,
        "deterministic": deterministic,
        "policies": args.opponents_from(opponent),
    }
    options |= {name: value for name, value in how.items() if value}
    if options and not scene:
        raise UsageError("Those flags are for playing the models, so give --scene too.")
    comparison = training.compare(targets, plot=plot) if plot or not scene else None
    standings = None
    if scene:
        with output.progress_bar() as bar:
            task = bar.add_task("Playing", total=None, detail="launches")
            standings = training.compare_models(
                scene_from(scene),
                targets,
                progress=lambda made, wanted: bar.update(task, completed=made, total=wanted),
                **options,
            )
    if json:
        output.say_json(report.as_json(comparison, standings))
        return
    if comparison:
        report.show_runs(comparison)
    if standings:
        report.show_standings(standings)
