"""The built-in scenes by name. Each is imported when it is first used."""

import importlib

from mla_gym.errors import UsageError, suggestion
from mla_gym.scenes.scene import Scene

BUILT_IN = {
    "BalanceBall": "balance_ball",
    "GridWorld": "grid_world",
    "Corridor": "corridor",
    "Arena": "arena",
    "TicTacToe": "tic_tac_toe",
}


def load_scene(name: str) -> type[Scene]:
    """Return the class of a built-in scene."""
    if name not in BUILT_IN:
        raise UsageError(
            f"There is no built-in scene {name!r}; they are {', '.join(BUILT_IN)}."
            + suggestion(name, BUILT_IN)
        )
    scene: type[Scene] = getattr(importlib.import_module(f"mla_gym.scenes.{BUILT_IN[name]}"), name)
    return scene
