"""Where workers run: in this process, or in child processes. `cluster.py` adds Ray.

A *backend* starts worker processes, each of which runs some workers. The pool sends them tasks by
the protocol of `ipc`. Pickles go only between a trainer and the processes that it has started.
"""

import abc
import collections
import contextlib
import functools
import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, Self

from mla_gym.ipc import ChildProcess, Reply, Task, core_count
from mla_gym.training.workers.worker import Worker

logger = logging.getLogger(__name__)


class WorkerProcess(Protocol):
    """The trainer's end of the line to a process."""

    def submit(self, packed_task: Any) -> Sequence[Future[Any]]:
        """Return the packed `Reply` of each worker. A future fails only if the process is lost."""

    def heartbeats(self) -> Sequence[int]:
        """Return the last known `heartbeat` of each worker, without waiting for a newer one."""

    def dismiss(self) -> None:
        """Tell it to end its instances, without waiting."""

    def close(self, seconds: float) -> None:
        """Give it so long to leave, and then end it and its players."""


class Backend(abc.ABC):
    """Starts processes, and carries tasks and replies.

    Attributes:
        shares: The numbers of the instances of each process.
        busy_share: The share of this machine's cores that its workers and their players keep busy.
        is_remote: Whether its workers play without the trainer's thread.
        overlaps: Whether they can play while the learners update.
    """

    shares: list[range]
    busy_share: float
    is_remote = True
    overlaps = True

    @abc.abstractmethod
    def start(self, shares: Sequence[range]) -> Mapping[range, WorkerProcess]:
        """Start a process for each share of the instances."""

    @abc.abstractmethod
    def pack(self, task: Task) -> Any:
        """Prepare a task once, for all processes."""

    def unpack(self, packed_replies: Sequence[Any]) -> list[Reply]:
        """Return the replies to one task."""
        logger.debug("The workers have sent %d bytes.", sum(map(len, packed_replies)))
        return list(map(pickle.loads, packed_replies))

    def work(self, should_stop: Callable[[], bool]) -> None:  # noqa: B027 (most need nothing)
        """Lend the trainer's thread to workers that have none of their own."""


class InProcess(Backend):
    """One worker, which steps all instances together on the trainer's thread.

    This is for what cannot leave the trainer's process: the Editor, and a program's objects. It
    is its own `WorkerProcess`.

    Args:
        instances: How many copies of the scene there are.
        is_unity: Whether that is a build or the Editor. Any other needs the interpreter to play.
    """

    is_remote = False

    def __init__(self, instances: int, is_unity: bool) -> None:
        self.shares = [range(instances)]
        self.overlaps = is_unity
        self.busy_share = 1 / core_count() if is_unity else 0
        self._worker = Worker(range(instances))
        self._tasks = collections.deque[tuple[Task, Future[Reply]]]()

    def start(self, shares: Sequence[range]) -> dict[range, Self]:
        return dict.fromkeys(shares, self)

    def pack(self, task: Task) -> Task:
        return task

    def unpack(self, packed_replies: Sequence[Reply]) -> list[Reply]:
        return list(packed_replies)

    def work(self, should_stop: Callable[[], bool]) -> None:
        self._worker.should_stop = should_stop
        while self._tasks:
            task, reply = self._tasks.popleft()
            try:
                reply.set_result(Reply(task(self._worker)))
            except BaseException as error:
                reply.set_result(Reply(None, error))

    def submit(self, packed_task: Task) -> list[Future[Reply]]:
        reply = Future[Reply]()
        self._tasks.append((packed_task, reply))
        return [reply]

    def heartbeats(self) -> list[int]:
        return [self._worker.heartbeat]

    def dismiss(self) -> None:
        self._worker.close()

    def close(self, seconds: float) -> None:
        self._worker.close()


class Subprocesses(Backend):
    """Deals instances out to child processes, with a thread for each worker.

    There is a process for every second core, which leaves at least half of them to the learners.
    """

    def __init__(self, instances: int) -> None:
        count = min(instances, max(1, core_count() // 2))
        self.busy_share = count / core_count()
        self.shares = [range(first, instances, count) for first in range(count)]

    def start(self, shares: Sequence[range]) -> dict[range, ChildProcess]:
        processes = {}
        with contextlib.ExitStack() as if_broken_off:
            for instances in shares:
                workers = [functools.partial(Worker, range(at, at + 1)) for at in instances]
                processes[instances] = ChildProcess(workers)
                if_broken_off.callback(processes[instances].close, 0)
            if_broken_off.pop_all()
        return processes

    def pack(self, task: Task) -> bytes:
        return pickle.dumps(task, pickle.HIGHEST_PROTOCOL)
