"""Carries out the runs of a study side by side, and stops them all together."""

import statistics
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

from mla_gym.errors import LaunchError, MLAGymError, MLAGymWarning, PlayerError, UsageError, warn
from mla_gym.evaluation.ranking import Score
from mla_gym.experiments.summary import summarize_run
from mla_gym.experiments.tuning.process import TrialInterruptedError, start_process, train_in
from mla_gym.ipc import ChildProcess, core_count
from mla_gym.training.results import Progress

_SECONDS_TO_SAVE = 30
_SECONDS_FOR_A_SIGNAL = 2
_CAUSED_BY_SIGNALS = (TrialInterruptedError, PlayerError, LaunchError, ChildProcessError)

Watcher = Callable[[float, Score | None], bool]
"""Hears a run's share of its steps and its recent score, and tells whether it should go on."""


class StudyStoppedError(Exception):
    """The study is ending, so a run is left where it can be continued."""


class RunFailedError(Exception):
    """A run has ended without a score.

    Attributes:
        error: What has ended it.
        has_stepped: Whether it had begun to train.
    """

    def __init__(self, error: Exception, has_stepped: bool) -> None:
        super().__init__(str(error))
        self.error = error
        self.has_stepped = has_stepped


class Runner:
    """Trains with some arguments that all runs share.

    Args:
        arguments: Those of `train`.
        jobs: How many runs there are at a time.
    """

    def __init__(self, arguments: Mapping[str, Any], jobs: int) -> None:
        self._arguments = arguments
        self._jobs = jobs
        self._is_stopping = threading.Event()
        self._processes: set[ChildProcess] = set()
        self._warnings: set[str] = set()

    def side_by_side(self, tasks: Iterable[Callable[[], object]]) -> None:
        """Call functions that `train`. An error in one, or an interrupt, stops them all."""
        with futures.ThreadPoolExecutor(self._jobs) as threads:
            waiting = {threads.submit(task) for task in tasks}
            try:
                while waiting:  # in short waits, since Windows interrupts no long one
                    done, waiting = futures.wait(waiting, 0.25, futures.FIRST_EXCEPTION)
                    for future in done:
                        future.result()
            except BaseException:
                self._stop([future for future in waiting if not future.cancel()])
                raise

    def train(
        self, folder: Path, settings: Mapping[str, Any], seed: int, watch: Watcher
    ) -> Score | None:
        """Start a run or go on with it, and return its score, or None if `watch` has stopped it.

        Raises:
            RunFailedError: If it has diverged, or has ended in any other way without a score.
        """
        if score := _final_score(folder):
            return score
        latest: dict[str, Progress] = {}
        is_wanted = True

        def should_go_on(now: Progress) -> bool:
            nonlocal is_wanted
            latest[now.behavior] = now
            is_wanted = is_wanted and watch(*_standing(list(latest.values())))
            return is_wanted and not self._is_stopping.is_set()

        overrides = {**self._arguments.get("overrides", {}), **settings}
        own = {"overrides": overrides, "seed": seed, "out": folder, "if_taken": "continue"}
        own["is_a_trial"] = True
        while True:
            try:
                self._train_in_a_process({**self._arguments, **own}, should_go_on)
                break
            except (TrialInterruptedError, MLAGymError, ChildProcessError) as error:
                # A scheduler signals all processes of a job, and may reach the study's own last.
                if isinstance(error, _CAUSED_BY_SIGNALS) and self._is_stopping.wait(
                    _SECONDS_FOR_A_SIGNAL
                ):
                    raise StudyStoppedError from None
                if not isinstance(error, TrialInterruptedError):
                    has_stepped = hasattr(error, "run") or any(now.steps for now in latest.values())
                    raise RunFailedError(error, has_stepped) from None
        score = _final_score(folder)
        if is_wanted and not score:
            raise RunFailedError(MLAGymError("Its episodes did not end while it was scored."), True)
        return score

    def _warn_once(self, warning: MLAGymWarning) -> None:
        """Give a warning, unless another run has given it."""
        if str(warning) not in self._warnings:
            self._warnings.add(str(warning))
            warn(*warning.parts)

    def _train_in_a_process(
        self, arguments: Mapping[str, Any], should_go_on: Callable[[Progress], bool]
    ) -> None:
        if self._is_stopping.is_set():
            raise StudyStoppedError
        process = start_process(cores=max(1, core_count() // self._jobs))
        self._processes.add(process)
        try:
            train_in(process, arguments, should_go_on, self._warn_once)
        finally:
            self._processes.remove(process)
            process.close(0)
            if self._is_stopping.is_set():
                raise StudyStoppedError

    def _stop(self, running: list[futures.Future[object]]) -> None:
        """Let the runs save themselves, and end any that takes too long."""
        self._is_stopping.set()
        try:
            futures.wait(running, _SECONDS_TO_SAVE)
        finally:
            for process in list(self._processes):
                process.close(0)


def _standing(behaviors: list[Progress]) -> tuple[float, Score | None]:
    share = statistics.fmean(now.steps / max(1, now.max_steps or 0) for now in behaviors)
    returns = [now.mean_return for now in behaviors if now.mean_return is not None]
    if not returns or any(now.has_rivals for now in behaviors):
        return share, None
    return share, _score_of(behaviors[0].lessons, returns)


def _final_score(folder: Path) -> Score | None:
    if not (folder / "run.json").is_file():
        return None
    try:
        run = summarize_run(folder)
    except UsageError as error:  # that file is damaged
        raise RunFailedError(error, has_stepped=True) from None
    scores = [behavior.final_scores for behavior in run.behaviors.values() if behavior.final_scores]
    returns = [own.mean_return for own in scores if own.returns]
    return _score_of(run.lessons, returns) if returns and len(returns) == len(scores) else None


def _score_of(lessons: Mapping[str, int], returns: list[float]) -> Score:
    return Score(
        lesson=sum(lessons.values()) if lessons else None, mean_return=statistics.fmean(returns)
    )
