"""`mla-gym export`: models for Unity from a run's checkpoints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mla_gym.cli import arguments as args
from mla_gym.cli import figures, output
from mla_gym.errors import UsageError

if TYPE_CHECKING:
    from mla_gym.training import Level


def export(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    step: Annotated[
        str | None,
        typer.Option(
            metavar="N|best", help="Export this checkpoint. By default, the newest is exported."
        ),
    ] = None,
    levels: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Export this many checkpoints, from the weakest to the best, as for easy, medium "
            "and hard opponents.",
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
    from mla_gym.training import export_levels, export_run

    args.load_plugins(plugins)
    how: dict[str, Any] = {
        "behavior": behavior,
        "package": package,
        "samples": stochastic,
        "out": out,
    }
    if levels and step:
        raise UsageError("--levels chooses the checkpoints, and so does --step. Give only one.")
    if levels:
        _show_levels(export_levels(run, levels, **how))
        return
    wanted: Any = int(step) if step and step.isdecimal() else step
    for path in export_run(run, step=wanted, **how):
        output.say(f"Model for Unity: {path}")


def _show_levels(levels: "list[Level]") -> None:
    rows = [
        {
            "Behavior": level.behavior,
            "Level": level.number,
            "Checkpoint": level.steps,
            "Lesson": "" if level.lesson is None else level.lesson,
            "Return in training": figures.as_number(level.mean_return),
            "Elo": figures.as_number(level.elo, decimals=0),
        }
        for level in levels
    ]
    output.say_rows(rows)
    for level in levels:
        output.say(f"Model for Unity: {level.model}")
