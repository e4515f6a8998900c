"""`mla-gym export`: models for Unity from a run's checkpoints."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import output


def export(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    step: Annotated[
        str | None, typer.Option(metavar="N|best", help="This checkpoint, and not the newest.")
    ] = None,
    package: Annotated[
        str | None, typer.Option(help="The game's ML-Agents package, if it is not the trained one.")
    ] = None,
    behavior: Annotated[str | None, typer.Option(help="Export only this one.")] = None,
    stochastic: Annotated[
        bool | None,
        typer.Option(
            "--stochastic/--deterministic",
            help="Whether a model samples, unless Unity forbids it. By default, as in training.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the models, in place of the run's own.")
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
