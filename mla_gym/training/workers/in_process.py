"""The backend for what cannot leave the trainer's process: the Editor, and a program's objects."""

import collections
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Self

from mla_gym.training.workers.backend import Backend, Reply, Task
from mla_gym.training.workers.processes import core_count
from mla_gym.training.workers.worker import Worker


class InProcess(Backend):
    """Its own host, with one worker that steps all instances together on the trainer's thread.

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
                reply.set_result(Reply(task(self._worker), None, []))
            except BaseException as error:
                reply.set_result(Reply(None, error, []))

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
