"""The learners' updates, which run on a thread while the game plays on.

Workers get an update's weights after a number of steps that `policy_lag` fixes. When the update
finishes does not matter, so no timing changes which weights they have.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import NamedTuple, Self

import torch

from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.models.onnx_models import for_workers
from mla_gym.training.state import RunState
from mla_gym.training.workers.backends import Backend
from mla_gym.training.workers.pool import POLL_SECONDS
from mla_gym.trajectories.records import Trajectory

_FEW_WEIGHTS = 300_000  # such networks run fastest on one thread


class Weights(NamedTuple):
    """An actor as workers take it, and the version of its weights."""

    model: bytes
    version: int


class _Running(NamedTuple):
    """An update, and the learner's steps from which on the game needs its weights."""

    metrics: futures.Future[dict[str, float]]
    sync_at: float


class Updates:
    """Runs the updates of all learners, one after the other. None outlasts its `with` block.

    Behaviors are named without their teams.

    Args:
        state: Has the learners, and the reports that get their metrics.
        backend: Where the game plays meanwhile.
        poll: Is called several times a second during a wait for an update.

    Attributes:
        seconds: How long they have taken in all.
        has_failed: Whether one has raised an error, after which no other is worth starting.
    """

    def __init__(self, state: RunState, backend: Backend, poll: Callable[[], object]) -> None:
        self.seconds = 0.0
        self.has_failed = False
        self._state = state
        self._poll = poll
        self._overlaps = backend.overlaps
        self._thread = futures.ThreadPoolExecutor(1)
        self._cores = torch.get_num_threads()
        self._busy_share = backend.busy_share
        self._buffers = defaultdict[str, list[Trajectory]](list)
        self._buffered_steps = Counter[str]()
        self._checked: set[str] = set()  # the behaviors whose plugins have met real steps
        self._running: dict[str, _Running] = {}
        self._weights: dict[str, Weights] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for learner in self._state.learners.values():
            learner.is_cancelled = True
        self._thread.shutdown(cancel_futures=True)
        torch.set_num_threads(self._cores)

    def weights_of(self, name: str) -> Weights:
        """Return the weights that a behavior is to play with."""
        if name not in self._weights:
            self._take_weights(name)
        return self._weights[name]

    def add(self, name: str, trajectories: list[Trajectory]) -> None:
        """Keep trajectories for a behavior's next update."""
        if trajectories and name not in self._checked:
            self._check_plugins(self._state.learners[name], trajectories)
        self._buffers[name] += trajectories
        self._buffered_steps[name] += sum(map(len, trajectories))

    def buffer_room(self, name: str) -> float:
        """Return how many more steps a behavior's next update waits for."""
        return self._state.learners[name].steps_between_updates - self._buffered_steps[name]

    def steps_until_sync(self, name: str) -> float:
        """Return how many more steps a behavior may play without its running update's weights."""
        running = self._running.get(name)
        return running.sync_at - self._state.learners[name].steps if running else math.inf

    def start(self, name: str, open_steps: int = 0) -> None:
        """Have a behavior learn from its buffer, once its previous update is over.

        The `open_steps` that its workers still hold will be stale too, so they use up the lag.
        """
        self.sync_weights([name])
        learner = self._state.learners[name]
        lag = learner.settings.policy_lag if self._overlaps else 0
        stale_steps = math.inf if lag == 1 else lag * self._buffered_steps[name] - open_steps
        del self._buffered_steps[name]
        trajectories = self._buffers.pop(name, [])
        metrics = self._thread.submit(self._update, learner, trajectories, learner.steps)
        self._running[name] = _Running(metrics, learner.steps + stale_steps)

    def sync_weights(self, names: Iterable[str]) -> None:
        """Wait for the updates of some behaviors, and let the next rounds have their weights."""
        for name in [name for name in names if name in self._running]:
            self._wait_for(self._running[name])
            self._state.reports[name].add_metrics(self._running.pop(name).metrics.result())
            self._take_weights(name)

    def wait(self) -> None:
        """Wait until all learners are at rest, and change nothing about the next rounds."""
        for running in self._running.values():
            self._wait_for(running)

    def _check_plugins(self, learner: Algorithm, trajectories: list[Trajectory]) -> None:
        self._checked.add(learner.behavior)
        try:
            learner.signals.check_plugins(trajectories)
        except Exception:
            self.has_failed = True
            learner.steps = learner.steps_after_update  # none of its new steps is worth saving
            raise

    def _wait_for(self, running: _Running) -> None:
        while futures.wait([running.metrics], POLL_SECONDS).not_done:
            self._poll()

    def _take_weights(self, name: str) -> None:
        learner = self._state.learners[name]
        if name not in self._weights or self._weights[name].version != learner.version:
            model = for_workers(learner.model_spec, learner.weights())
            self._weights[name] = Weights(model, learner.version)

    def _update(
        self, learner: Algorithm, trajectories: list[Trajectory], steps: int
    ) -> dict[str, float]:
        began = time.perf_counter()
        torch.set_num_threads(thread_count(learner, self._cores, self._busy_share))
        try:
            return learner.update(trajectories, steps)
        except Exception:
            self.has_failed = True
            raise
        finally:
            self.seconds += time.perf_counter() - began


def thread_count(learner: Algorithm, cores: int, busy_share: float) -> int:
    """Return how many cores an update takes. A large network gets those that the players leave."""
    return 1 if learner.weight_count < _FEW_WEIGHTS else max(1, int(cores * (1 - busy_share)))
