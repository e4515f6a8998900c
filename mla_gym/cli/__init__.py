"""The `mla-gym` command."""

import io
import sys
from typing import Annotated

import typer

from mla_gym.cli import compare, export, inspect, run, serve, train, tune
from mla_gym.cli.help import Command, Group
from mla_gym.cli.messages import in_flags, printing_the_log
from mla_gym.cli.official_flags import reworded
from mla_gym.cli.output import note
from mla_gym.errors import MLAGymError
from mla_gym.version import __version__

app = typer.Typer(
    cls=Group,
    help="Look at, train on and play Unity ML-Agents scenes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(cls=Command)(inspect.inspect)
app.command(cls=Command, context_settings={"help_option_names": ["--help", "-h"]})(train.train)
app.command(cls=Command)(run.run)
app.command(cls=Command)(compare.compare)
app.command(cls=Command)(tune.tune)
app.command(cls=Command)(export.export)
app.command(cls=Command, context_settings=serve.ENGINE_ARGUMENTS)(serve.serve)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mla-gym {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An error of ours, or of the file system, is one message and exit code 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would write a file or a pipe in a legacy code page, which lacks most scripts.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    words = sys.argv[1:] if arguments is None else arguments
    command = words[0] if words else None
    with printing_the_log(command):
        try:
            # Given its arguments, Typer leaves wildcards alone on Windows, as in "Game[1]".
            app(reworded(words) if command == "train" else words, prog_name="mla-gym")
        except (MLAGymError, OSError) as error:
            note(f"Error: {in_flags(error, command)}", "red")
            sys.exit(1)
