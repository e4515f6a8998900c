"""`mla-gym serve`: a Python scene as a gRPC player."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from mla_gym.errors import UsageError
from mla_gym.files.paths import user_path
from mla_gym.scenes.catalog import load_scene
from mla_gym.scenes.references import scene_from
from mla_gym.unity.logs import log_file_argument

ENGINE_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True}


def serve(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A built-in scene, or FILE.py:CLASS.")],
    mlagents_port: Annotated[
        int, typer.Option(min=1, max=65535, help="Connect to the trainer on this port.")
    ] = 5004,
    num_areas: Annotated[
        int | None, typer.Option(min=1, help="Play this many training areas.")
    ] = None,
    wait: Annotated[float, typer.Option(help="Wait this many seconds for a trainer.")] = 60,
) -> None:
    """Play a Python scene for any ML-Agents trainer, as a Unity build would.

    It takes a build's arguments: -logFile PATH is obeyed, and the other engine flags are ignored.
    """
    from mla_gym.scenes import serve as server

    scene = scene_from(name)
    factory = scene if callable(scene) else load_scene(name)
    if any(argument.startswith("--mlagents") for argument in context.args):
        raise UsageError(f"The port is given as --mlagents-port N; got {context.args}.")
    with _logging_to(log_file_argument(context.args), server.logger):
        server.logger.info("Serving %s with the arguments %s.", name, context.args)
        server.serve(factory, mlagents_port, num_areas=num_areas, wait=wait)


@contextlib.contextmanager
def _logging_to(target: str | None, logger: logging.Logger) -> Iterator[None]:
    """Send a logger's lines to where a build's would go: a file, or stdout for none or "-"."""
    handler: logging.Handler = logging.StreamHandler(sys.stdout)
    if target not in (None, "-"):
        path = user_path(str(target))
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(path, "w", encoding="utf-8")
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.propagate = True
        logger.removeHandler(handler)
        handler.close()
