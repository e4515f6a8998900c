"""One run of a study, in a child process. It ends with its parent, and so do its players."""

import contextlib
import functools
import logging
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, NamedTuple

from mla_gym.errors import MLAGymWarning
from mla_gym.ipc import SECONDS_BETWEEN_HEARTBEATS, ChildProcess
from mla_gym.training.api import train
from mla_gym.training.interrupts import Terminated
from mla_gym.training.plugins import pack_plugins, unpack_plugins
from mla_gym.training.results import Progress


class TrialInterruptedError(Exception):
    """A signal has stopped a run's process, and has left the run fit to go on."""


class _Status(NamedTuple):
    """A run's last `Progress` of each behavior, all its warnings, and whether a signal ended it."""

    progress: list[Progress]
    warnings: list[MLAGymWarning]
    is_interrupted: bool = False


class _Unwanted(Terminated):
    """The parent has no more use for a run, which is then saved as quickly as after a signal."""


def start_process(cores: int) -> ChildProcess:
    """Start a child for one run, whose learners may use so many cores."""
    return ChildProcess([_TrialServant], {"OMP_NUM_THREADS": str(cores)})


def train_in(
    process: ChildProcess,
    arguments: Mapping[str, Any],
    should_go_on: Callable[[Progress], bool],
    warn: Callable[[MLAGymWarning], object],
) -> None:
    """Call `train` in a child, and raise its error here. A run that is stopped is saved.

    Args:
        process: What `start_process` has returned.
        arguments: Those of `train`.
        should_go_on: Hears of the run's progress.
        warn: Hears its warnings, each perhaps several times.
    """
    task = functools.partial(_TrialServant.train, arguments=arguments, plugins=pack_plugins())
    (reply,) = process.submit(pickle.dumps(task))
    is_wanted = True
    while futures.wait([reply], SECONDS_BETWEEN_HEARTBEATS / 2).not_done:
        (status,) = process.heartbeats()
        for warning in status.warnings if status else ():
            warn(warning)
        if is_wanted and status and not all(map(should_go_on, status.progress)):
            is_wanted = False
            process.dismiss()
    if not is_wanted:
        return  # the child may have exited ahead of its reply
    status, error, _ = pickle.loads(reply.result())
    if error:
        raise error
    for warning in status.warnings:
        warn(warning)
    if status.is_interrupted:
        raise TrialInterruptedError


class _WarningsFromLog(logging.Handler):
    """Turns each log record into a warning, so that the parent hears of it."""

    def emit(self, record: logging.LogRecord) -> None:
        warnings.warn(MLAGymWarning(record.getMessage()), stacklevel=1)


class _TrialServant:
    """The child's side."""

    def __init__(self) -> None:
        self._progress: dict[str, Progress] = {}
        self._warnings: dict[str, MLAGymWarning] = {}
        self._is_wanted = True
        self._training = threading.Lock()

    @property
    def heartbeat(self) -> _Status:
        return _Status(list(self._progress.values()), list(self._warnings.values()))

    def train(self, arguments: Mapping[str, Any], plugins: bytes) -> _Status:
        unpack_plugins(plugins)
        self._show_warning = warnings.showwarning
        warnings.showwarning = self._note_warning
        logging.getLogger("mla_gym").addHandler(_WarningsFromLog(logging.WARNING))
        try:
            with self._training, contextlib.suppress(_Unwanted):
                train(**arguments, progress=self._note_progress)
        except KeyboardInterrupt:
            return self.heartbeat._replace(is_interrupted=True)
        return self.heartbeat

    def close(self) -> None:
        self._is_wanted = False
        with self._training:  # until the run is saved
            pass

    def _note_progress(self, progress: Progress) -> None:
        self._progress[progress.behavior] = progress
        if not self._is_wanted:
            raise _Unwanted(signal.SIGTERM)

    def _note_warning(self, message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, MLAGymWarning):  # which should not wait for the run's end
            self._warnings[str(message)] = message
        else:
            self._show_warning(message, *details, **more)
