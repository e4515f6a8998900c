"""The one protocol between our processes: for the trainer's workers, and for a study's trials.

A child process holds some *servants*. The parent sends *tasks*, which are calls of a servant's
methods, and each servant replies to each task. The child also sends each servant's `heartbeat`
several times a second. It ends when the parent closes its stdin, or dies.

All messages are pickles, on the child's stdin and stdout. The child is a plain subprocess. One of
`multiprocessing` would import the user's script again, and train again unless that has a guard.
"""

import collections
import contextlib
import functools
import logging
import logging.handlers
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, NamedTuple, Protocol

from mla_gym import analytics
from mla_gym.errors import MLAGymError, MLAGymWarning, warn
from mla_gym.unity.containment import Container
from mla_gym.unity.process import describe_exit
from mla_gym.unity.selector import SharedSelector

SECONDS_BETWEEN_HEARTBEATS = 0.25

Task = Callable[[Any], Any]
LogRecord = MLAGymWarning | logging.LogRecord | analytics.Record


class Servant(Protocol):
    """What carries out tasks in a child."""

    @property
    def heartbeat(self) -> Any:
        """How far it has got. This is read on another thread, even in the middle of a task."""

    def close(self) -> None:
        """End its work. This is called on another thread, and the child exits afterwards."""


class Reply(NamedTuple):
    """What a task has returned or raised, and what its process has logged meanwhile."""

    value: Any
    error: BaseException | None = None
    records: Sequence[LogRecord] = ()

    def result(self) -> Any:
        """Log the records in this process, and then return the value or raise the error."""
        for record in self.records:
            if isinstance(record, MLAGymWarning):
                warn(*record.parts)
            elif isinstance(record, logging.LogRecord):
                logging.getLogger(record.name).log(record.levelno, record.getMessage())
            else:
                analytics.emit(record)
        if self.error:
            raise self.error
        return self.value


class TaskRunner:
    """Carries out tasks in a child, and gathers the log records of that whole process."""

    def __init__(self) -> None:
        self._records = queue.SimpleQueue[LogRecord]()
        self._taking_records = threading.Lock()
        self._show_warning = warnings.showwarning
        warnings.showwarning = self._note_warning
        warnings.simplefilter("always", MLAGymWarning)  # the parent's own filters decide
        logging.getLogger("mla_gym").addHandler(logging.handlers.QueueHandler(self._records))
        logging.getLogger("mla_gym").setLevel(logging.INFO)
        analytics.subscribe(self._records.put)

    def run(self, servant: Servant, unpack: Callable[[], Task]) -> bytes:
        """Have a servant carry out the task that `unpack` gives, and return the pickled `Reply`."""
        value = error = None
        try:
            value = unpack()(servant)
        except BaseException as raised:
            error = portable_error(raised)
        with self._taking_records:
            records = [self._records.get() for _ in range(self._records.qsize())]
        return pickle.dumps(Reply(value, error, records), pickle.HIGHEST_PROTOCOL)

    def _note_warning(self, message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, MLAGymWarning):
            self._records.put(message)
        else:
            self._show_warning(message, *details, **more)


class ChildProcess:
    """The parent's end of the line. The child and its own children end with the parent.

    Args:
        servants: For each servant, a function that makes it in the child.
        variables: More environment variables for the child.
    """

    def __init__(
        self, servants: Sequence[Callable[[], Servant]], variables: Mapping[str, str] = {}
    ) -> None:
        program = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        self._container = Container()
        self._process = self._container.spawn(
            [sys.executable, "-c", program, *map(os.fspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables},
        )
        assert self._process.stdin and self._process.stdout
        self._tasks = self._process.stdin
        self._awaited = [collections.deque[Future[bytes]]() for _ in servants]
        self._heartbeats: list[Any] = [None] * len(servants)
        self._loss: Exception | None = None
        self._lock = threading.Lock()
        self._writer = ThreadPoolExecutor(1)  # since a write to a frozen process may never end
        self._reader = threading.Thread(target=self._read, args=[self._process.stdout], daemon=True)
        self._reader.start()
        self._writer.submit(_send, self._tasks, servants)

    def submit(self, packed_task: bytes) -> Sequence[Future[bytes]]:
        """Return each servant's pickled `Reply` to a pickled task. Those fail if the child dies."""
        futures = [Future[bytes]() for _ in self._awaited]
        with self._lock:
            for awaited, future in zip(self._awaited, futures, strict=True):
                awaited.append(future)
        self._writer.submit(_send, self._tasks, packed_task)  # if it fails, the reader notices
        self._fail_if_lost()
        return futures

    def heartbeats(self) -> list[Any]:
        """Return each servant's last known `heartbeat`, which is None at first."""
        return self._heartbeats

    def dismiss(self) -> None:
        """Tell the child to close its servants and to exit, without waiting."""
        with contextlib.suppress(RuntimeError):  # it has been closed already
            self._writer.submit(self._tasks.close)

    def close(self, seconds: float) -> None:
        """Give the child so long to exit, and then end it and its own children."""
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
    """Be the child. Each servant has a thread, and the first has the one that gets signals."""
    tasks, pipe = _take_standard_streams()
    servants: list[Servant] = [make() for make in pickle.load(tasks)]
    inboxes = [queue.SimpleQueue[bytes]() for _ in servants]
    SharedSelector.may_poll = len(servants) == 1
    runner = TaskRunner()
    writing = threading.Lock()

    def send(message: object) -> None:
        with writing, contextlib.suppress(OSError):  # the parent has gone, which `listen` notices
            _send(pipe, message)

    def work(place: int) -> None:
        while True:
            unpack = functools.partial(pickle.loads, inboxes[place].get())
            send((place, runner.run(servants[place], unpack)))

    def beat() -> None:
        while True:
            time.sleep(SECONDS_BETWEEN_HEARTBEATS)
            send([servant.heartbeat for servant in servants])

    def listen() -> None:
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                packed_task = pickle.load(tasks)
                for inbox in inboxes:
                    inbox.put(packed_task)
        with ThreadPoolExecutor(len(servants)) as closing:  # so that builds save at the same time
            for servant in servants:
                closing.submit(servant.close)
        sys.stdout.flush()
        os._exit(0)  # without waiting for the tasks that were still to come

    threading.Thread(target=listen, daemon=True).start()
    threading.Thread(target=beat, daemon=True).start()
    for place in range(1, len(servants)):
        threading.Thread(target=work, args=[place], daemon=True).start()
    work(0)


def portable_error(error: BaseException) -> BaseException:
    """Return an error that the parent can unpickle. One that is not ours keeps its traceback."""
    if isinstance(error, MLAGymError):
        return error
    is_built_in = type(error).__module__ == "builtins"
    is_plain = is_built_in and all(type(each) in (str, int) for each in error.args)
    portable = error if is_plain else RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("In another process:\n" + "".join(traceback.format_exception(error)))
    return portable


def core_count() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):  # which knows what a scheduler has granted
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return the child's stdin and stdout, out of reach of a scene. That then prints to stderr."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def _send(pipe: IO[bytes], message: object) -> None:
    """Write one message, which `pickle.load` reads at the other end."""
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
