"""The learners' updates, which run beside the game if it can play on without them.

Workers get an update's weights at a fixed point: at the latest when the steps for the next update
have all been ordered. So they are at most one update behind, and no timing changes which weights
they have.
"""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import torch

from mla_gym.specs import bare_name
from mla_gym.training.algorithms import Learner
from mla_gym.training.networks.for_workers import for_workers
from mla_gym.training.rewards.signal import Metrics
from mla_gym.training.state import RunState
from mla_gym.training.workers.crew import Crew
from mla_gym.training.workers.remote_crew import wait_for
from mla_gym.trajectories.records import Trajectory

_FEW_WEIGHTS = 300_000  # such networks run fastest on one thread


class Standing:
    """What the loop may know of a learner, even while that is in an update.

    Attributes:
        last_update: Its steps when its latest update was started.
        unused: The trajectories since then.
        running: That update, until its weights have been adopted.
        model: The adopted weights, as workers take them.
        version: Theirs.
        steps_between_hand_ins: The learner's, when it had those.
    """

    def __init__(self, learner: Learner) -> None:
        self.last_update = learner.steps
        self.unused: list[Trajectory] = []
        self.running: Future[Metrics] | None = None
        self.version = -1
        self.adopt_from(learner)

    def adopt_from(self, learner: Learner) -> None:
        """Take over the present weights of a learner that is at rest."""
        self.steps_between_hand_ins = learner.steps_between_hand_ins
        if learner.version != self.version:
            self.model = for_workers(learner.blueprint, learner.weights())
            self.version = learner.version


class Updates:
    """Runs the updates of all learners, one after the other. None outlasts its `with` block.

    Args:
        state: Has the learners, and the reports that get their metrics.
        crew: What plays meanwhile.
        meanwhile: Is called several times a second during a wait for an update.

    Attributes:
        seconds: How long they have taken in all.
    """

    def __init__(self, state: RunState, crew: Crew, meanwhile: Callable[[], object]) -> None:
        self.seconds = 0.0
        self._state = state
        self._meanwhile = meanwhile
        self._thread = ThreadPoolExecutor(1) if crew.overlaps else None
        self._helper = ThreadPoolExecutor(1, initializer=lambda: torch.set_num_threads(1))
        self._cores = torch.get_num_threads()
        self._spare_cores = max(1, int(self._cores * (1 - crew.busy_share)))
        self._standings: dict[str, Standing] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if not isinstance(error, KeyboardInterrupt):
                wait_for(self._running(), lambda: None)
        finally:
            for learner in self._state.learners.values():
                learner.is_cancelled = True
            if self._thread:
                self._thread.shutdown(cancel_futures=True)
            self._helper.shutdown()

    def standing_of(self, name: str) -> Standing:
        """Return that of a behavior without its team."""
        if name not in self._standings:
            self._standings[name] = Standing(self._state.learners[name])
        return self._standings[name]

    def add(self, name: str, trajectories: Iterable[Trajectory]) -> None:
        """Keep those trajectories that are a behavior's for its next update."""
        own = [each for each in trajectories if bare_name(each.behavior) == name]
        self.standing_of(name).unused += own

    def start(self, name: str, is_last: bool) -> None:
        """Have a behavior learn from its unused trajectories."""
        self.adopt([name])
        learner = self._state.learners[name]
        standing = self.standing_of(name)
        arguments = learner, standing.unused, learner.steps, is_last, self._threads(learner)
        standing.unused = []
        standing.last_update = learner.steps
        if self._thread:
            standing.running = self._thread.submit(self._update, *arguments)
        else:
            self._adopt(name, self._update(*arguments))

    def adopt(self, names: Iterable[str]) -> None:
        """Wait for the updates of some behaviors, and let the next orders have their weights."""
        for name in names:
            standing = self.standing_of(name)
            if running := standing.running:
                wait_for([running], self._meanwhile)
                standing.running = None
                self._adopt(name, running.result())

    def wait(self) -> None:
        """Wait until all learners are at rest, and change nothing about the next orders."""
        wait_for(self._running(), self._meanwhile)

    def _running(self) -> list[Future[Metrics]]:
        return [each.running for each in self._standings.values() if each.running]

    def _adopt(self, name: str, metrics: Metrics) -> None:
        self._state.reports[name].add_metrics(metrics)
        self._standings[name].adopt_from(self._state.learners[name])

    def _threads(self, learner: Learner) -> int:
        """Return the cores that the players leave, which is all once they have little to play."""
        if learner.weight_count < _FEW_WEIGHTS:
            return 1
        steps_left = sum(
            max(0, each.last_step - each.steps) for each in self._state.learners.values()
        )
        is_ending = steps_left < learner.steps_between_updates / 4
        return self._cores if is_ending else self._spare_cores

    def _update(
        self,
        learner: Learner,
        trajectories: list[Trajectory],
        steps: int,
        is_last: bool,
        threads: int,
    ) -> Metrics:
        began = time.perf_counter()
        torch.set_num_threads(threads)
        is_helped = learner.can_use_a_helper and threads == 1 and self._cores > 1
        learner.helper = self._helper if is_helped else None
        metrics = learner.update(trajectories, steps, is_last)
        self.seconds += time.perf_counter() - began
        return metrics
