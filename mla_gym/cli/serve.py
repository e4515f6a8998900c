"""`mla-gym serve`: a Python scene as a gRPC player."""

import contextlib
from typing import Annotated

import typer

from mla_gym.cli import arguments
from mla_gym.errors import UsageError
from mla_gym.files import user_path
from mla_gym.scenes.catalog import load_scene

ENGINE_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True}


def serve(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A built-in scene, or FILE.py:CLASS.")],
    mlagents_port: Annotated[
        int, typer.Option(min=1, max=65535, help="The trainer's port.")
    ] = 5004,
    num_areas: Annotated[int | None, typer.Option(min=1, help="Copies of the area.")] = None,
    wait: Annotated[float, typer.Option(help="Seconds to wait for a trainer.")] = 60,
) -> None:
    """Play a Python scene for any ML-Agents trainer, as a Unity build would.

    It takes a build's arguments: -logFile PATH is obeyed, and the other engine flags are ignored.
    """
    from mla_gym.scenes import serve as server

    scene = arguments.scene_from(name)
    factory = scene if callable(scene) else load_scene(name)
    if any(argument.startswith("--mlagents") for argument in context.args):
        raise UsageError(f"The port is given as --mlagents-port N; got {context.args}.")
    flags = [argument.lower() for argument in context.args]
    target = context.args[flags.index("-logfile") + 1] if "-logfile" in flags[:-1] else "-"
    with contextlib.ExitStack() as stack:
        log = None  # which to `print` means stdout
        if target != "-":
            user_path(target).parent.mkdir(parents=True, exist_ok=True)
            log = stack.enter_context(user_path(target).open("w", encoding="utf-8"))
        print(f"Serving {name} with the arguments {context.args}.", file=log, flush=True)
        server.serve(
            factory,
            mlagents_port,
            num_areas=num_areas,
            wait=wait,
            log=lambda line: print(line, file=log, flush=True),
        )
