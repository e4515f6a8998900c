"""Where a run's workers play. That follows from its arguments alone, and never from the clock."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

from mla_gym.errors import Mention, UsageError
from mla_gym.files.paths import user_path
from mla_gym.policies.references import load_policy
from mla_gym.scenes.catalog import BUILT_IN
from mla_gym.training.workers.backends import Backend, InProcess, Subprocesses
from mla_gym.training.workers.messages import Launch
from mla_gym.training.workers.pool import WorkerPool
from mla_gym.training.workers.ray_session import ray_session
from mla_gym.unity.executable import find_executable


@contextlib.contextmanager
def worker_pool(launch: Launch, scene_text: str | None, ray: str | None) -> Iterator[WorkerPool]:
    """Yield a pool on the backend that suits a run, and close it afterwards.

    Args:
        launch: How to start the game.
        scene_text: Its scene as a command takes it, unless only the program has that.
        ray: The address of a cluster, or "local".
    """
    is_python = callable(launch.scene) or launch.scene in BUILT_IN
    can_leave = launch.scene is not None and scene_text and not _holds_objects(launch.options)
    if ray and not can_leave:
        raise UsageError(
            Mention.of("ray"),
            " needs a build, or a scene that is given by its name. The Editor, and a program's own "
            "classes, side channels and policies, cannot leave this process.",
        )
    portable = dataclasses.replace(launch, scene=scene_text)
    with contextlib.ExitStack() as stack:
        backend: Backend
        if ray:
            launch = _with_files_found(portable, is_build=not is_python)
            stack.enter_context(ray_session(ray))
            from mla_gym.training.workers.cluster import Cluster  # only now, since it loads Ray

            backend = Cluster(launch, is_local=ray == "local")
        elif can_leave and (launch.instances > 1 or not is_python):
            launch = portable
            backend = Subprocesses(launch.instances)
        else:
            backend = InProcess(launch.instances, is_unity=not is_python)
        yield stack.enter_context(contextlib.closing(WorkerPool(launch, backend)))


def _with_files_found(launch: Launch, is_build: bool) -> Launch:
    """Return a launch that names its files by `Path`, as a cluster needs them to be."""
    options = dict(launch.options)
    options["log_folder"] = user_path(options["log_folder"])
    options["additional_args"] = list(map(os.fspath, options["additional_args"]))
    if isinstance(options["fallback"], str | os.PathLike):
        options["fallback"] = load_policy(options["fallback"], None, options["seed"])
    scene = find_executable(str(launch.scene)) if is_build else launch.scene
    return dataclasses.replace(launch, scene=scene, options=options)


def _holds_objects(options: Mapping[str, Any]) -> bool:
    """Tell whether options hold any of the user's objects, of which a copy would not do."""
    policies = [*options["policies"].values(), options["fallback"] or "random"]
    homes = {
        type(policy).__module__ for policy in policies if not isinstance(policy, str | os.PathLike)
    }
    are_ours = all(home.startswith("mla_gym.") for home in homes)
    return bool(options["side_channels"]) or not are_ours
