"""The `mla-gym` command."""

import io
import re
import sys
import warnings
from typing import Annotated, Any

import typer

from mla_gym.cli import inspect, run, serve, train
from mla_gym.cli.output import note
from mla_gym.errors import MLAGymError
from mla_gym.version import __version__

app = typer.Typer(
    help="Look at, train on and play Unity ML-Agents scenes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(inspect.inspect)
app.command()(train.train)
app.command()(run.run)
app.command(context_settings=serve.ENGINE_ARGUMENTS)(serve.serve)

# The library's messages name keyword arguments; here they are flags.
_FLAGS = {
    r'unaligned="pad"': "--unaligned pad",
    r'image_order="(\w+)"': r"--image-order \1",
    r"no_graphics=True": "--no-graphics",
    r"\bbehavior=(?=')": "--behavior ",
    r"\bbehavior=": "--behavior",
    r"\blog_folder=": "--log-folder",
    r"\btimeout_wait=": "--timeout-wait ",
    r"raise num_envs, .* agents_per_instance": "raise --agents-per-instance",
    r"pass scene=None": "give 'editor'",
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mla-gym {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An error of ours, or of the file system, is one message and exit code 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a legacy code page on Windows
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="mla-gym")
        except (MLAGymError, OSError) as error:
            note(f"Error: {_with_flags(error)}", "red")
            sys.exit(1)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    note(f"Warning: {_with_flags(message)}", "yellow")


def _with_flags(message: object) -> str:
    text = str(message)
    for pattern, flag in _FLAGS.items():
        text = re.sub(pattern, flag, text)
    return text
