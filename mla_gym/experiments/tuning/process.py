"""One run of a study, in a process of its own. It ends with its parent, and so do its players.

The child sends each `Progress` and waits to hear whether to go on. It also sends its warnings, and
at last the error or the signal that has ended it, or None.
"""

import contextlib
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from mla_gym.errors import MLAGymWarning
from mla_gym.training.api import train
from mla_gym.training.interrupts import Terminated
from mla_gym.training.results import Progress
from mla_gym.training.workers.backend import portable_error
from mla_gym.training.workers.pipes import send, start_child, take_standard_streams
from mla_gym.unity.containment import Container
from mla_gym.unity.process import describe_exit


class TrialInterruptedError(Exception):
    """A signal has stopped a run's process, and has left the run fit to go on."""


def train_in(
    container: Container,
    arguments: Mapping[str, Any],
    cores: int,
    should_go_on: Callable[[Progress], bool],
    warn: Callable[[MLAGymWarning], object],
) -> None:
    """Call `train` in a child, and raise its error here. A run that is stopped is saved.

    Args:
        container: Holds the child.
        arguments: Those of `train`.
        cores: How many its learners may use.
        should_go_on: Hears of its progress.
        warn: Hears its warnings.
    """
    process = start_child(container, serve, {"OMP_NUM_THREADS": str(cores)})
    assert process.stdin and process.stdout
    try:
        send(process.stdin, arguments)
        while isinstance(message := pickle.load(process.stdout), Progress | list):
            if isinstance(message, Progress):
                send(process.stdin, should_go_on(message))
            else:
                warn(MLAGymWarning(*message))
    except (EOFError, OSError, pickle.UnpicklingError):
        message = ChildProcessError(f"Its process {describe_exit(process.wait())}.")
    finally:
        container.kill()
        process.wait()
        process.stdout.close()
        with contextlib.suppress(OSError):
            process.stdin.close()
    if message:
        raise message


class _Unwanted(Terminated):
    """The parent has no more use for a run, which is then saved as quickly as after a signal."""


def serve() -> None:
    """Be the child."""
    answers, pipe = take_standard_streams()
    lock = threading.Lock()  # a learner may warn on its own thread
    show_warning = warnings.showwarning

    def tell(message: object) -> None:
        with lock:
            send(pipe, message)

    def ask(progress: Progress) -> None:
        tell(progress)
        if not pickle.load(answers):
            raise _Unwanted(signal.SIGTERM)

    def pass_on(message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, MLAGymWarning):
            tell(list(message.parts))
        else:
            show_warning(message, *details, **more)

    warnings.showwarning = pass_on
    try:
        with contextlib.suppress(_Unwanted):
            train(**pickle.load(answers), progress=ask)
    except KeyboardInterrupt:
        tell(TrialInterruptedError())
    except Exception as error:
        tell(portable_error(error))
    else:
        tell(None)
