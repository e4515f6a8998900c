"""`mla-gym export`: models for Unity from a run's checkpoints."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import output


def export(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    step: Annotated[
        str | None,
        typer.Option(
            metavar="N|best", help="Export this checkpoint. By default, the newest is exported."
        ),
    ] = None,
    package: Annotated[
        str | None,
        typer.Option(
            help="The version of the game's ML-Agents package. By default, the version that the "
            "run was trained on."
        ),
    ] = None,
    behavior: Annotated[str | None, typer.Option(help="Export only this behavior.")] = None,
    stochastic: Annotated[
        bool | None,
        typer.Option(
            "--stochastic/--deterministic",
            help="Whether the model can sample its actions. By default it can, if it did in "
            "training.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write the models into this folder, and not into the run folder."),
    ] = None,
    plugins: args.Plugins = None,
) -> None:
    """Export the models of a run again. It needs no scene."""
    from mla_gym.training import export_run

    args.load_plugins(plugins)
    wanted: Any = int(step) if step and step.isdecimal() else step
    models = export_run(
        run, step=wanted, behavior=behavior, package=package, samples=stochastic, out=out
    )
    for path in models:
        output.say(f"Model for Unity: {path}")
