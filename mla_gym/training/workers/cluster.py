"""Worker processes on the nodes of a Ray cluster: an actor for each instance.

A task goes into the object store once, for all actors. Each path in it is replaced on the way: a
build or a model by the node's own copy, and the folder for logs by one whose growth comes back with
each reply. Ray ends the actors when the trainer ends, and each actor's player ends with it.
"""

import functools
import io
import logging
import os
import pickle
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import ray

from mla_gym.errors import LaunchError
from mla_gym.files.writing import claim_file
from mla_gym.ipc import SECONDS_BETWEEN_HEARTBEATS, Task, TaskRunner, core_count
from mla_gym.training.workers.artifacts import Artifact
from mla_gym.training.workers.backends import Backend
from mla_gym.training.workers.messages import Launch
from mla_gym.training.workers.worker import Worker
from mla_gym.version import __version__

logger = logging.getLogger(__name__)

_LOGS = "logs"  # stands for their folder in a task
_HOMES = ("HOME", "USERPROFILE")
_SECONDS_FOR_A_CORE = 30


class _PackedTask(NamedTuple):
    """A pickled task, and the artifacts that stand for its paths, by their keys in it."""

    pickled: bytes
    artifacts: Mapping[str, Artifact]


class Cluster(Backend):
    """Spreads actors over the nodes. Each holds a core if one is free, and else shares one.

    Args:
        launch: The run's. If its scene is a path, that is the program of a build.
        is_local: Whether Ray is that of `ray_session`, whose processes have a temporary home
            folder. The players then get the user's own.
    """

    def __init__(self, launch: Launch, is_local: bool) -> None:
        self.shares = [range(number, number + 1) for number in range(launch.instances)]
        self._logs = launch.options["log_folder"]
        self._builds = {}
        if isinstance(launch.scene, Path):
            self._builds[launch.scene] = Artifact.of_build(launch.scene)
        self._artifact_of_model = functools.lru_cache(32)(lambda path, _: Artifact.of_model(path))
        self._home = {name: os.environ[name] for name in _HOMES if is_local and name in os.environ}
        cores = self._free_cores = int(ray.available_resources().get("CPU", 0))
        self._has_started = False
        own_node = ray.get_runtime_context().get_node_id()
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        (own,) = (node for node in nodes if node["NodeID"] == own_node)
        own_share = own["Resources"].get("CPU", 0) / max(1, ray.cluster_resources().get("CPU", 0))
        self.busy_share = min(own_share * launch.instances / core_count(), 0.5)
        if cores < launch.instances:
            logger.info("%d instances share the cluster's %d free cores.", launch.instances, cores)

    def start(self, shares: Sequence[range]) -> dict[range, "_Actor"]:
        if self._has_started:
            return {
                instances: _Actor(self._place_replacement(instances), self._logs)
                for instances in shares
            }
        self._has_started = True
        holders = shares[: self._free_cores]
        handles = {
            instances: self._place(instances, cores=int(instances in holders))
            for instances in shares
        }
        signs = {handles[instances].answer.remote(): instances for instances in holders}
        _, missing = ray.wait(list(signs), num_returns=len(signs), timeout=_SECONDS_FOR_A_CORE)
        for instances in map(signs.__getitem__, missing):  # another job has taken their cores
            ray.kill(handles[instances])
            handles[instances] = self._place(instances, cores=0)
        return {instances: _Actor(handle, self._logs) for instances, handle in handles.items()}

    def pack(self, task: Task) -> Any:
        artifacts = {}

        def key_of(value: object) -> str | None:
            if not isinstance(value, Path):
                return None
            if value == self._logs:
                return _LOGS
            version = None if value in self._builds else value.stat().st_mtime_ns
            key = f"{value} {version}"
            artifacts[key] = self._builds.get(value) or self._artifact_of_model(value, version)
            return key

        class Pickler(pickle.Pickler):
            persistent_id = staticmethod(key_of)

        stream = io.BytesIO()
        Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(task)
        logger.debug("The workers get %d bytes.", stream.tell())
        return ray.put(_PackedTask(stream.getvalue(), artifacts))

    def _place_replacement(self, instances: range) -> Any:
        """Wait for no core. Ray may first choose a node that it does not yet know to be dead."""
        handle = self._place(instances, cores=0)
        try:
            ray.get(handle.answer.remote())
        except ray.exceptions.RayActorError:
            ray.kill(handle)
            return self._place(instances, cores=0)
        return handle

    def _place(self, instances: range, cores: int) -> Any:
        actor = ray.remote(concurrency_groups={"heartbeat": 1})(_Node)  # type: ignore[call-overload]
        placed = actor.options(num_cpus=cores, scheduling_strategy="SPREAD")
        return placed.remote(instances, __version__, self._home)


class _Actor:
    """A `WorkerProcess` on some node. It adds what the player logs there to a file of the run."""

    def __init__(self, handle: Any, logs: Path) -> None:
        self._handle = handle
        self._log_named = functools.cache(lambda name: claim_file(logs / Path(name).name))
        self._closing: futures.Future[bytes] | None = None
        self._heartbeat = 0
        self._asked: futures.Future[int] | None = None  # for a newer heartbeat
        self._next_question = 0.0

    def submit(self, packed_task: Any) -> Sequence[futures.Future[bytes]]:
        return [self._await(self._handle.reply.remote(packed_task))]

    def heartbeats(self) -> list[int]:
        if self._asked and self._asked.done():
            self._heartbeat = self._heartbeat if self._asked.exception() else self._asked.result()
            self._asked = None
        elif not self._asked and time.monotonic() >= self._next_question:
            self._next_question = time.monotonic() + SECONDS_BETWEEN_HEARTBEATS
            self._asked = self._handle.heartbeat.remote().future()
        return [self._heartbeat]

    def dismiss(self) -> None:
        self._closing = self._await(self._handle.close.remote())

    def close(self, seconds: float) -> None:
        try:
            futures.wait(filter(None, [self._closing]), seconds)
        finally:
            ray.kill(self._handle)

    def _await(self, reference: Any) -> futures.Future[bytes]:
        reply = futures.Future[bytes]()

        def finish(done: futures.Future[tuple[bytes, dict[str, bytes]]]) -> None:
            try:
                pickled, logs = done.result()
                for name, lines in logs.items():
                    with self._log_named(name).open("ab") as file:
                        file.write(lines)
                reply.set_result(pickled)
            except Exception as error:
                reply.set_exception(error)

        reference.future().add_done_callback(finish)
        return reply


class _Node:
    """The actor itself, which runs one worker."""

    def __init__(self, instances: range, version: str, home: Mapping[str, str]) -> None:
        if version != __version__:
            raise LaunchError(f"A node has mla_gym {__version__}. Install {version} on all nodes.")
        os.environ.update(home)
        context = ray.get_runtime_context()
        self._folder = Path(context.get_temp_dir(), context.get_session_name(), "mla_gym")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._logs = Path(tempfile.mkdtemp(prefix="logs-", dir=self._folder))
        self._paths = {_LOGS: self._logs}
        self._sent: dict[Path, int] = {}  # how much of each log
        self._worker = Worker(instances)
        self._runner = TaskRunner()

    def answer(self) -> None:
        """Do nothing, which shows that the actor has been placed."""

    @ray.method(concurrency_group="heartbeat")
    def heartbeat(self) -> int:
        """Return the worker's, even in the middle of a round."""
        return self._worker.heartbeat

    def reply(self, task: _PackedTask) -> tuple[bytes, dict[str, bytes]]:
        """Return the pickled `Reply`, and what has been added to each log."""
        pickled = self._runner.run(self._worker, lambda: self._unpack(task))
        return pickled, dict(self._added_to(log) for log in self._logs.iterdir())

    def close(self) -> tuple[bytes, dict[str, bytes]]:
        """End the player, and return the rest of its log."""
        return self.reply(_PackedTask(pickle.dumps(Worker.close), {}))

    def _unpack(self, task: _PackedTask) -> Task:
        for key in task.artifacts.keys() - self._paths.keys():
            self._paths[key] = task.artifacts[key].unpack(self._folder)

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(self._paths.__getitem__)

        unpacked: Task = Unpickler(io.BytesIO(task.pickled)).load()
        return unpacked

    def _added_to(self, log: Path) -> tuple[str, bytes]:
        sent = self._sent.get(log, 0)
        with log.open("rb") as file:
            file.seek(sent if sent <= log.stat().st_size else 0)  # a relaunch starts it afresh
            lines = file.read()
            self._sent[log] = file.tell()
        return log.name, lines
