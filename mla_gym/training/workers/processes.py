"""Hosts on this machine: a process for every second core, with a thread for each worker."""

import collections
import contextlib
import os
import pickle
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from mla_gym.training.workers.backend import SECONDS_BETWEEN_HEARTBEATS, Backend, Replies, Task
from mla_gym.training.workers.pipes import send, start_child, take_standard_streams
from mla_gym.training.workers.worker import Worker
from mla_gym.unity.containment import Container
from mla_gym.unity.process import describe_exit
from mla_gym.unity.selector import SharedSelector


def core_count() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):  # which knows what a scheduler has granted
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Processes(Backend):
    """Deals instances out to processes, and leaves at least half of the cores to the learners."""

    def __init__(self, instances: int) -> None:
        count = min(instances, max(1, core_count() // 2))
        self.busy_share = count / core_count()
        self.shares = [range(first, instances, count) for first in range(count)]

    def start(self, shares: Sequence[range]) -> dict[range, "_Process"]:
        return {instances: _Process(instances) for instances in shares}

    def pack(self, task: Task) -> bytes:
        return pickle.dumps(task, pickle.HIGHEST_PROTOCOL)


class _Process:
    """A `Host` that reads tasks from its stdin, and writes replies to its stdout."""

    def __init__(self, instances: range) -> None:
        self._container = Container()
        self._process = start_child(self._container, serve)
        assert self._process.stdin and self._process.stdout
        self._tasks = self._process.stdin
        self._awaited = [collections.deque[Future[bytes]]() for _ in instances]
        self._heartbeats = [0] * len(instances)
        self._loss: Exception | None = None
        self._lock = threading.Lock()
        self._writer = ThreadPoolExecutor(1)  # since a write to a frozen process may never end
        self._reader = threading.Thread(target=self._read, args=[self._process.stdout], daemon=True)
        self._reader.start()
        self._writer.submit(send, self._tasks, instances)

    def submit(self, packed_task: bytes) -> Sequence[Future[bytes]]:
        futures = [Future[bytes]() for _ in self._awaited]
        with self._lock:
            for awaited, future in zip(self._awaited, futures, strict=True):
                awaited.append(future)
        self._writer.submit(send, self._tasks, packed_task)  # if it fails, the reader notices
        self._fail_if_lost()
        return futures

    def heartbeats(self) -> list[int]:
        return self._heartbeats

    def dismiss(self) -> None:
        with contextlib.suppress(RuntimeError):  # it has been closed already
            self._writer.submit(self._tasks.close)

    def close(self, seconds: float) -> None:
        try:
            self.dismiss()
            self._reader.join(seconds)
        finally:
            self._container.kill()
        self._reader.join()
        self._writer.shutdown()

    def _read(self, replies: IO[bytes]) -> None:
        with replies, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                match pickle.load(replies):
                    case (int(place), bytes(reply)):
                        self._awaited[place].popleft().set_result(reply)
                    case heartbeats:
                        self._heartbeats = heartbeats
        self._loss = ChildProcessError(f"Its process {describe_exit(self._process.wait())}.")
        self._fail_if_lost()

    def _fail_if_lost(self) -> None:
        with self._lock:
            for awaited in self._awaited:
                while self._loss and awaited:
                    awaited.popleft().set_exception(self._loss)


def serve() -> None:
    """Be a host, until the trainer closes stdin or dies."""
    tasks, pipe = take_standard_streams()
    workers = [Worker(range(number, number + 1)) for number in pickle.load(tasks)]
    threads = [ThreadPoolExecutor(1) for _ in workers]
    SharedSelector.may_poll = len(workers) == 1
    replies = Replies()
    writing = threading.Lock()

    def reply_to(packed_task: bytes, place: int) -> None:
        reply = replies.reply(workers[place], lambda: pickle.loads(packed_task))
        with writing:
            send(pipe, (place, reply))

    def send_heartbeats() -> None:
        with contextlib.suppress(OSError):  # the trainer has gone
            while True:
                time.sleep(SECONDS_BETWEEN_HEARTBEATS)
                with writing:
                    send(pipe, [worker.heartbeat for worker in workers])

    threading.Thread(target=send_heartbeats, daemon=True).start()
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            packed_task = pickle.load(tasks)
            for place, thread in enumerate(threads):
                thread.submit(reply_to, packed_task, place)
    with ThreadPoolExecutor(len(workers)) as closing:  # so that builds save at the same time
        closing.map(Worker.close, workers)
    sys.stdout.flush()
    os._exit(0)  # without waiting for the rounds that were still to come
