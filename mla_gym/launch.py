"""From a `scene` argument to a running `Session`."""

import os
from pathlib import Path
from typing import Any

from mla_gym.errors import BuildNotFoundError, OptionError, suggestion, warn
from mla_gym.options import Options
from mla_gym.scenes.catalog import BUILT_IN, load_scene
from mla_gym.session import Player, Session
from mla_gym.unity.executable import find_executable, is_build


def connect(scene: Any = None, **options: Any) -> Session:
    """Start a scene, or wait for the Editor if `scene` is None, and return the low-level session.

    Example:
        >>> with connect("BalanceBall", seed=0) as session:
        ...     decisions, terminals = session.reset()["BalanceBall?team=0"]
        >>> len(decisions), len(terminals)
        (12, 0)

    A session shows every agent, so it refuses `policies` and `fallback`, and the options that
    shape an env's view have no bearing on it.
    """
    parsed = Options.parse(scene, options)
    if parsed.policies or parsed.fallback:
        raise OptionError("A session leaves every agent to you. For `policies=`, use an env.")
    session = start_session(parsed)
    try:
        session.wait_connected()
    except BaseException:
        session.close()
        raise
    return session


def start_session(options: Options, index: int = 0, selector: Any = None) -> Session:
    """Launch instance number `index` of a scene, without waiting for it to connect."""
    return Session(_make_player(options, index, selector), options, index)


def _make_player(options: Options, index: int, selector: Any) -> Player:
    # Imported here, so that protobuf loads only for Unity and the scenes only when one is used.
    scene = options.scene
    if isinstance(scene, str) and scene in BUILT_IN:
        if is_build(scene):
            warn(f"Running the built-in scene {scene!r}. For your build, write './{scene}'.")
        scene = load_scene(scene)
    if callable(scene):
        from mla_gym.scenes.local import LocalPlayer

        return LocalPlayer(scene, options)
    executable = None if scene is None else _find(scene)
    from mla_gym.unity.listener import SharedSelector
    from mla_gym.unity.player import UnityPlayer

    return UnityPlayer(executable, options, index, selector or SharedSelector())


def _find(scene: str | os.PathLike[str]) -> Path:
    try:
        return find_executable(scene)
    except BuildNotFoundError as error:
        if not os.fspath(scene).isidentifier():
            raise
        hint = f"Nor is it a built-in scene: {', '.join(BUILT_IN)}.{suggestion(scene, BUILT_IN)}"
        raise BuildNotFoundError(f"{error} {hint}") from None
