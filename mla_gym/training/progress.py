"""Telling the caller how far a run has got, and hearing whether it is to stop."""

import math
from collections.abc import Callable

from mla_gym.training.results import SECONDS_BETWEEN_PROGRESS, Progress, StopRequest
from mla_gym.training.state import RunState
from mla_gym.training.time_limit import TimeLimit


class ProgressReporter:
    """Gives a `Progress` of each behavior to the caller's function.

    Args:
        state: The run's.
        callback: That function.
        time_limit: The run's.

    Attributes:
        scored: The share of the final scoring that is done, once that has begun.
    """

    def __init__(
        self, state: RunState, callback: Callable[[Progress], object], time_limit: TimeLimit
    ) -> None:
        self.scored: float | None = None
        self._state = state
        self._callback = callback
        self._time_limit = time_limit
        self._stop_request = StopRequest()
        self._next_time = -math.inf

    @property
    def is_asked_to_stop(self) -> bool:
        """Whether the caller has called `Progress.stop`."""
        return self._stop_request.is_made

    def report_if_due(self) -> None:
        """Report on all behaviors and write out their tables, unless that has just been done."""
        if (now := self._time_limit.clock()) >= self._next_time:
            self._next_time = now + SECONDS_BETWEEN_PROGRESS
            for name, report in self._state.reports.items():
                report.flush()
                self.report(name)

    def finish_scoring(self) -> None:
        """Report that the final scoring is done."""
        self.scored = 1
        for name in self._state.reports:
            self.report(name)

    def report(self, name: str, metrics: dict[str, float] | None = None) -> None:
        """Report on one behavior. `metrics` are those of a summary."""
        learner = self._state.learners[name]
        report = self._state.reports[name]
        progress = Progress(
            behavior=name,
            steps=learner.steps,
            max_steps=None if learner.last_step == math.inf else int(learner.last_step),
            mean_return=report.recent.mean,
            is_summary=metrics is not None,
            metrics=metrics or {},
            stats=report.last_stats if metrics else {},
            lessons=self._state.curriculum.positions,
            elo=self._state.elo_of(name),
            has_rivals=self._state.has_rivals(name),
            seconds_left=self._time_limit.seconds_left,
            scored=self.scored,
            stop_request=self._stop_request,
        )
        self._callback(progress)
