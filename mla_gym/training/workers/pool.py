"""All workers of a run as one.

No worker waits for another. Their replies are taken in the order of their instances, so neither
their timing nor their places change the result.
"""

import collections
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from mla_gym.errors import LaunchError, PlayerError, PlayerExitedError, warn
from mla_gym.ipc import Task
from mla_gym.training.workers.backends import Backend, WorkerProcess
from mla_gym.training.workers.messages import (
    Introduction,
    Launch,
    RolloutRequest,
    RolloutResult,
    ScoringRequest,
    ScoringResult,
    later_seed,
)
from mla_gym.training.workers.worker import Worker

Poll = Callable[[], bool]
"""Is called several times a second during a wait, and tells whether the game should stop."""

POLL_SECONDS = 0.05  # how soon Ctrl-C is noticed on Windows
_SECONDS_TO_LEAVE = 2  # besides those in which a build may save
# A sound worker may wait for its game three times in a row: for a step, a relaunch and a reset.
_TIMEOUTS_OF_SILENCE = 3
_MORE_SECONDS_OF_SILENCE = 5
_SECONDS_TO_START = 600  # in which a node may have to fetch the build


class _Call(NamedTuple):
    """A task that the process for some instances has got, and its replies to come."""

    instances: range
    process: WorkerProcess
    replies: Sequence[futures.Future[Any]]


class WorkerPool:
    """Starts its processes at once, and replaces any that dies or hangs.

    Args:
        launch: How to start the game.
        backend: Where the workers run.
    """

    def __init__(self, launch: Launch, backend: Backend) -> None:
        self.backend = backend
        self._launch = launch
        timeout = launch.options["timeout_wait"]
        self._patience = _TIMEOUTS_OF_SILENCE * timeout + _MORE_SECONDS_OF_SILENCE
        self._processes: dict[range, WorkerProcess] = {}
        self._rounds = collections.deque[tuple[RolloutRequest, list[_Call]]]()
        self._last_request: RolloutRequest | None = None  # unless a process has been replaced since
        self._parameters: Mapping[str, Any] = {}
        self._losses = collections.Counter[range]()  # since each process's last round
        self._replacements = 0
        try:
            self._first_launches = self._start_processes(backend.shares, launch)
        except BaseException:
            self.close()
            raise

    @property
    def pending(self) -> int:
        """How many rounds have been submitted, and not yet taken."""
        return len(self._rounds)

    @property
    def has_room(self) -> bool:
        """Whether to submit another round. With one in reserve, remote workers never stand idle."""
        return self.pending < (2 if self.backend.is_remote else 1)

    def start(self) -> Introduction:
        """Wait until the game has started, and tell what it holds."""
        introductions = self._await_launches(self._first_launches, lambda: False)
        behaviors = {name: seen for own, _ in introductions for name, seen in own.items()}
        return introductions[0]._replace(behaviors=behaviors)

    def submit(self, request: RolloutRequest) -> None:
        """Have a round played, without waiting for it."""
        news = request.after(self._last_request) if self._last_request else request
        workers = self._launch.instances if self.backend.is_remote else 1
        task = functools.partial(Worker.collect, request=news.share(workers))
        self._rounds.append((request, self._call(task, self._processes)))
        self._last_request = request
        self._parameters = request.parameters

    def next_result(self, poll: Poll) -> tuple[RolloutRequest, RolloutResult]:
        """Wait for the oldest round. A worker that was lost in it has no part in the result."""
        request, calls = self._rounds[0]
        answered = self._answered(calls, poll)
        self._rounds.popleft()
        for call in answered:
            del self._losses[call.instances]
        return request, RolloutResult.join(self._values_of(answered))

    def score(self, request: ScoringRequest, poll: Poll) -> Iterator[list[ScoringResult]]:
        """Let other policies play, and keep yielding what each worker has counted so far."""
        scoring: set[WorkerProcess] = set()
        while True:
            new = [
                instances
                for instances, process in self._processes.items()
                if process not in scoring
            ]
            going_on = [instances for instances in self._processes if instances not in new]
            scoring.update(self._processes.values())
            calls = self._call(functools.partial(Worker.score, request=request), new)
            calls += self._call(Worker.score, going_on)
            if (answered := self._answered(calls, poll)) == calls:
                yield self._values_of(answered)

    def close(self) -> None:
        """End all instances."""
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        seconds_to_save = 0 if is_interrupted else self._launch.options["timeout_wait"]
        deadline = time.monotonic() + _SECONDS_TO_LEAVE + seconds_to_save
        try:
            for process in self._processes.values():
                process.dismiss()
            for process in self._processes.values():
                process.close(max(0, deadline - time.monotonic()))
        except BaseException:  # an interrupt may shorten the wait, but must not spare a process
            for process in self._processes.values():
                process.close(0)
            raise

    def _start_processes(self, shares: Sequence[range], launch: Launch) -> list[_Call]:
        self._processes.update(self.backend.start(shares))
        return self._call(functools.partial(Worker.launch, launch=launch), shares)

    def _await_launches(self, calls: Sequence[_Call], poll: Poll) -> list[Introduction]:
        for call in calls:
            if loss := self._wait_for(call, _SECONDS_TO_START + self._patience, poll):
                raise LaunchError(loss)
        return self._values_of(calls)

    def _call(self, task: Task, shares: Iterable[range]) -> list[_Call]:
        processes = {instances: self._processes[instances] for instances in shares}
        packed = self.backend.pack(task) if processes else None
        return [
            _Call(instances, process, process.submit(packed))
            for instances, process in processes.items()
        ]

    def _answered(self, calls: Sequence[_Call], poll: Poll) -> list[_Call]:
        """Wait for calls, and return those that were answered. The other processes are replaced."""
        answered = []
        for call in calls:
            if call.process is not self._processes[call.instances]:
                continue  # it was lost in an earlier round
            if loss := self._wait_for(call, self._patience, poll):
                self._replace(call.instances, loss, poll)
            else:
                answered.append(call)
        return answered

    def _wait_for(self, call: _Call, patience: float, poll: Poll) -> str | None:
        """Wait for a call's replies, or else say how its process was lost."""
        self.backend.work(poll)
        lost = f"The worker for the instances {list(call.instances)} is lost."
        heartbeats = None
        silent_polls = 0  # which, unlike the clock, stand still while this machine sleeps
        while futures.wait(call.replies, POLL_SECONDS).not_done:
            poll()
            beats = zip(call.process.heartbeats(), call.replies, strict=True)
            awaited = [beat for beat, reply in beats if not reply.done()]
            silent_polls = silent_polls + 1 if awaited == heartbeats else 0
            heartbeats = awaited
            if silent_polls * POLL_SECONDS > patience:
                return f"{lost} It has made no step for {patience:.0f} s."
        errors = [error for reply in call.replies if (error := reply.exception())]
        return f"{lost} {errors[0]}" if errors else None

    def _values_of(self, calls: Sequence[_Call]) -> list[Any]:
        """Return what the workers have given, in the order of their instances."""
        by_instance = {
            instance: reply.result()
            for call in calls
            for instance, reply in zip(call.instances, call.replies, strict=False)
        }
        replies = self.backend.unpack([by_instance[instance] for instance in sorted(by_instance)])
        return [reply.result() for reply in replies]

    def _replace(self, instances: range, loss: str, poll: Poll) -> None:
        """Start a process in place of a lost one. Each launch that fails is one more restart."""
        limit = self._launch.options["max_restarts"]
        self._last_request = None
        while True:
            self._processes[instances].close(0)
            self._losses[instances] += 1
            if self._losses[instances] > limit:
                raise PlayerExitedError(loss)
            count = f"{self._losses[instances]} of at most {limit} times in a row"
            warn(f"Replacing a worker, {count}. {loss}")
            try:
                self._await_launches(self._start_processes([instances], self._relaunch()), poll)
                return
            except (LaunchError, PlayerError) as error:
                loss = str(error)

    def _relaunch(self) -> Launch:
        """Return the launch of a replacement: in the present lessons, and with a new seed."""
        self._replacements += 1
        options = dict(self._launch.options)
        options["parameters"] = {**options["parameters"], **self._parameters}
        options["seed"] = later_seed(options["seed"], f"replacement {self._replacements}")
        return dataclasses.replace(self._launch, options=options)
