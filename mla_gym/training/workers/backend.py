"""What the pool needs of a *backend*, which is where workers run: here, in processes or on Ray.

A backend starts *hosts*, and each host runs some workers. The pool sends *tasks*, which are calls
of a worker's methods, and each worker of a host replies to each. Pickles go only between a trainer
and the hosts that it has started.
"""

import abc
import functools
import logging
import pickle
import queue
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from mla_gym import analytics
from mla_gym.errors import MLAGymError, MLAGymWarning, warn
from mla_gym.training.workers.messages import RolloutResult
from mla_gym.training.workers.worker import Worker

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_HEARTBEATS = 1

Task = Callable[[Worker], Any]
LogRecord = Callable[[], object]
"""A call that repeats a warning, a line of the log or a record of analytics in the trainer."""


class Reply(NamedTuple):
    """What a task has returned or raised, and what the host had to say meanwhile."""

    value: Any
    error: BaseException | None
    records: list[LogRecord]


class Host(Protocol):
    """The trainer's end of the line to a host."""

    def submit(self, packed_task: Any) -> Sequence[Future[Any]]:
        """Return the packed `Reply` of each worker. A future fails only if the host is lost."""

    def heartbeats(self) -> Sequence[int]:
        """Return the last known `heartbeat` of each worker, without waiting for a newer one."""

    def dismiss(self) -> None:
        """Tell it to end its instances, without waiting."""

    def close(self, seconds: float) -> None:
        """Give it so long to leave, and then end it and its players."""


class Backend(abc.ABC):
    """Starts hosts, and carries tasks and replies.

    Attributes:
        shares: The numbers of the instances of each host.
        busy_share: The share of this machine's cores that its workers and their players keep busy.
        is_remote: Whether its workers play without the trainer's thread.
        overlaps: Whether they can play while the learners update.
    """

    shares: list[range]
    busy_share: float
    is_remote = True
    overlaps = True

    @abc.abstractmethod
    def start(self, shares: Sequence[range]) -> Mapping[range, Host]:
        """Start a host for each share of the instances."""

    @abc.abstractmethod
    def pack(self, task: Task) -> Any:
        """Prepare a task once, for all hosts."""

    def unpack(self, packed_replies: Sequence[Any]) -> list[Reply]:
        """Return the replies to one task."""
        logger.debug("The workers have sent %d bytes.", sum(map(len, packed_replies)))
        return list(map(pickle.loads, packed_replies))

    def work(self, should_stop: Callable[[], bool]) -> None:  # noqa: B027 (most need nothing)
        """Lend the trainer's thread to workers that have none of their own."""


class Replies(logging.Handler):
    """Carries out tasks within a host, and gathers the log records of its whole process."""

    def __init__(self) -> None:
        super().__init__()
        self._records = queue.SimpleQueue[LogRecord]()
        self._show_warning = warnings.showwarning
        warnings.showwarning = self._note_warning
        warnings.simplefilter("always", MLAGymWarning)  # the trainer's own filters decide
        logging.getLogger("mla_gym").addHandler(self)
        logging.getLogger("mla_gym").setLevel(logging.INFO)
        analytics.subscribe(lambda record: self._note(analytics.emit, record))

    def reply(self, worker: Worker, unpack: Callable[[], Task]) -> bytes:
        """Have a worker carry out the task that `unpack` gives, and return the pickled `Reply`."""
        value = error = None
        try:
            value = unpack()(worker)
        except BaseException as raised:
            error = portable_error(raised)
        if isinstance(value, RolloutResult) and value.error:
            value.error = portable_error(value.error)
        with self.lock:  # type: ignore[union-attr]
            records = [self._records.get() for _ in range(self._records.qsize())]
        return pickle.dumps(Reply(value, error, records), pickle.HIGHEST_PROTOCOL)

    def emit(self, record: logging.LogRecord) -> None:
        self._note(logging.getLogger(record.name).log, record.levelno, record.getMessage())

    def _note_warning(self, message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, MLAGymWarning):
            self._note(warn, *message.parts)
        else:
            self._show_warning(message, *details, **more)

    def _note(self, function: Callable[..., object], *arguments: object) -> None:
        self._records.put(functools.partial(function, *arguments))


def portable_error(error: BaseException) -> BaseException:
    """Return an error that the trainer can unpickle. One that is not ours keeps its traceback."""
    if isinstance(error, MLAGymError):
        return error
    is_built_in = type(error).__module__ == "builtins"
    is_plain = is_built_in and all(type(each) in (str, int) for each in error.args)
    portable = error if is_plain else RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
    return portable
