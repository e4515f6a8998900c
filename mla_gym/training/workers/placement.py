"""Where a run's workers play. That follows from its arguments alone, and never from the clock."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

from mla_gym.scenes.catalog import BUILT_IN
from mla_gym.training.workers.crew import Crew, LocalCrew
from mla_gym.training.workers.orders import Launch
from mla_gym.training.workers.processes import Processes
from mla_gym.training.workers.remote_crew import RemoteCrew


@contextlib.contextmanager
def working_crew(launch: Launch, scene_text: str | None) -> Iterator[Crew]:
    """Yield the crew that suits a run, and close it afterwards.

    Args:
        launch: How to start the game.
        scene_text: Its scene as a command takes it, unless only the program has that.
    """
    is_python = callable(launch.scene) or launch.scene in BUILT_IN
    can_leave = launch.scene is not None and scene_text and not _holds_objects(launch.options)
    portable = dataclasses.replace(launch, scene=scene_text)
    with contextlib.ExitStack() as stack:
        crew: Crew
        if can_leave and (launch.instances > 1 or not is_python):
            crew = RemoteCrew(portable, Processes(launch.instances))
        else:
            crew = LocalCrew(launch, is_unity=not is_python)
        stack.callback(crew.close)
        yield crew


def _holds_objects(options: Mapping[str, Any]) -> bool:
    """Tell whether options hold any of the user's objects, of which a copy would not do."""
    policies = [*options["policies"].values(), options["fallback"] or "random"]
    homes = {type(each).__module__ for each in policies if not isinstance(each, str | os.PathLike)}
    are_ours = all(home.startswith("mla_gym.") for home in homes)
    return bool(options["side_channels"]) or not are_ours
