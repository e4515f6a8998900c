"""What passes between the trainer and a *host*: another process, which runs some workers.

The trainer sends *tasks*, which are pickled calls of a worker's methods, and each worker of the
host replies to each. Pickles go only between a trainer and the hosts that it has started.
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
from mla_gym.training.workers.orders import Harvest
from mla_gym.training.workers.worker import Worker

Task = Callable[[Worker], Any]
Remark = Callable[[], object]
"""A call that repeats a warning, a line of the log or a record of analytics in the trainer."""


class Reply(NamedTuple):
    """What a task has returned or raised, and what the host had to say meanwhile."""

    value: Any
    error: BaseException | None
    remarks: list[Remark]


class Host(Protocol):
    """The trainer's end of the line to a host."""

    def submit(self, packed_task: Any) -> Sequence[Future[bytes]]:
        """Return the pickled `Reply` of each worker. A future fails only if the host is lost."""

    def dismiss(self) -> None:
        """Tell it to end its instances, without waiting."""

    def close(self, seconds: float) -> None:
        """Give it so long to leave, and then end it and its players."""


class Site(abc.ABC):
    """Where hosts are started.

    Attributes:
        busy_share: The share of this machine's cores that its workers and their players keep busy.
        shares: The numbers of the instances of each host.
    """

    busy_share: float
    shares: list[range]

    @abc.abstractmethod
    def start(self, shares: Sequence[range]) -> Mapping[range, Host]:
        """Start a host for each share, with a worker for each of its instances."""

    @abc.abstractmethod
    def pack(self, task: Task) -> Any:
        """Prepare a task once, for all hosts."""


class Replies(logging.Handler):
    """Carries out tasks within a host, and gathers the remarks of its whole process."""

    def __init__(self) -> None:
        super().__init__()
        self._remarks = queue.SimpleQueue[Remark]()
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
        if isinstance(value, Harvest) and value.error:
            value.error = portable_error(value.error)
        with self.lock:  # type: ignore[union-attr]
            remarks = [self._remarks.get() for _ in range(self._remarks.qsize())]
        return pickle.dumps(Reply(value, error, remarks), pickle.HIGHEST_PROTOCOL)

    def emit(self, record: logging.LogRecord) -> None:
        self._note(logging.getLogger(record.name).log, record.levelno, record.getMessage())

    def _note_warning(self, message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, MLAGymWarning):
            self._note(warn, *message.parts)
        else:
            self._show_warning(message, *details, **more)

    def _note(self, function: Callable[..., object], *arguments: object) -> None:
        self._remarks.put(functools.partial(function, *arguments))


def portable_error(error: BaseException) -> BaseException:
    """Return an error that the trainer can unpickle. One that is not ours keeps its traceback."""
    if isinstance(error, MLAGymError):
        return error
    is_built_in = type(error).__module__ == "builtins"
    is_plain = is_built_in and all(type(each) in (str, int) for each in error.args)
    portable = error if is_plain else RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
    return portable
