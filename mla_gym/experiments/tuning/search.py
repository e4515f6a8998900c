"""The two stages of a study: its trials, and then its leaders on fresh seeds."""

import dataclasses
import functools
import logging
import statistics
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

from mla_gym.errors import TrainingError, UsageError
from mla_gym.evaluation.ranking import Score
from mla_gym.experiments.comparison.models import compare_models
from mla_gym.experiments.summary import summarize_run
from mla_gym.experiments.tuning.results import Leader, Trial, TrialState
from mla_gym.experiments.tuning.runner import RunFailedError, Runner
from mla_gym.experiments.tuning.storage import StudyStorage
from mla_gym.training.checkpoints.manifests import CurriculumState
from mla_gym.training.config.overrides import as_text
from mla_gym.training.curriculum import Curriculum
from mla_gym.training.request import Request

logger = logging.getLogger(__name__)

_SEEDS_APART = 1000  # each instance of a run adds its number to the run's seed
_FIRST_FRESH_SEED = 10**9


class Search:
    """Carries out what a study still lacks.

    Args:
        request: What all of its runs share.
        storage: Its trials.
        runner: Trains them.
        report: Hears how many runs are done, with the shares of those under way.
    """

    def __init__(
        self,
        request: Request,
        storage: StudyStorage,
        runner: Runner,
        report: Callable[[float], object],
    ) -> None:
        self._request = request
        self._seed = request.settings.seed or 0
        self._storage = storage
        self._runner = runner
        self._report = report
        self._shares = {trial.folder: 1.0 for trial in storage.trials() if trial.state != "running"}

    def try_settings(self, count: int) -> None:
        """Finish the trials that a kill has left open, and add new ones until there are so many."""
        trials = self._storage.trials()
        if trials:
            logger.info("The study goes on. Trials done: %d of %d.", len(self._shares), count)
        left_open = [trial.number for trial in trials if trial.state == "running"]
        continued = [functools.partial(self._try, number) for number in left_open]
        new = [functools.partial(self._try, number=None) for _ in range(len(trials), count)]
        self._runner.side_by_side([*continued, *new])

    def check(self, trials: list[Trial], seed_count: int, folder: Path) -> list[Leader]:
        """Train some trials' settings again on the same fresh seeds, and put the best first."""
        numbers = ", ".join(str(trial.number) for trial in trials)
        logger.info("The leading trials (%s) are trained again on fresh seeds.", numbers)
        leaders = [Leader(trial=trial, runs={}) for trial in trials]
        tasks = []
        for leader in leaders:
            for place in range(seed_count):
                run = folder / f"{leader.trial.number}-{place}"
                leader.runs[run] = None
                tasks.append(functools.partial(self._repeat, leader, run, place))
        self._runner.side_by_side(tasks)
        return sorted(self._with_points(leaders), key=_rank, reverse=True)

    def _try(self, number: int | None) -> None:
        trial = self._storage.begin(number)

        def watch(share: float, score: Score | None) -> bool:
            self._note(trial.folder, share)
            return not (score and self._storage.should_prune(trial.number, share, score))

        score = cause = None
        state: TrialState
        try:
            self._check_together(trial)
            score = self._runner.train(
                trial.folder, trial.settings, self._seed_at(trial.number * _SEEDS_APART), watch
            )
            state = "complete" if score else "pruned"
        except RunFailedError as failure:
            self._raise_if_all_would_fail(failure)
            state = "diverged" if isinstance(failure.error, TrainingError) else "failed"
            cause = str(failure)
        except UsageError as error:
            state = "failed"
            cause = str(error)
        self._note(trial.folder, 1)
        logger.info("%s", _in_words(self._storage.end(trial.number, state, score, cause)))

    def _repeat(self, leader: Leader, run: Path, place: int) -> None:
        def watch(share: float, _: Score | None) -> bool:
            self._note(run, share)
            return True

        seed = self._seed_at(_FIRST_FRESH_SEED + place * _SEEDS_APART)
        try:
            leader.runs[run] = self._runner.train(run, leader.trial.settings, seed, watch)
        except RunFailedError as failure:
            self._raise_if_all_would_fail(failure)
            logger.info("Trial %d fails on a fresh seed. %s", leader.trial.number, failure)
        self._note(run, 1)

    def _check_together(self, trial: Trial) -> None:
        """Refuse values that are right one by one, such as a sequence that outgrows the batch."""
        self._request.settings.with_overrides(trial.settings).check_overrides()

    def _raise_if_all_would_fail(self, failure: RunFailedError) -> None:
        """End the study if a run could not even start, as when the build is missing."""
        if failure.has_stepped or isinstance(failure.error, TrainingError):
            return
        # Once other settings have worked, a refusal is due to these, such as too large a network.
        has_worked = any(trial.state == "complete" for trial in self._storage.trials())
        if not (has_worked and isinstance(failure.error, UsageError)):
            raise failure.error

    def _with_points(self, leaders: list[Leader]) -> list[Leader]:
        """If teams learn against each other, let the leaders' runs of each seed meet."""
        finished = [leader for leader in leaders if all(leader.runs.values())]
        if len(finished) < 2 or not _has_rival_teams(next(iter(finished[0].runs))):
            return leaders
        logger.info("The leaders now play each other.")
        last = CurriculumState(lessons=dict.fromkeys(self._request.settings.curricula, sys.maxsize))
        lessons = Curriculum(self._request.settings.curricula, last).parameters
        options = self._request.scene_options(lessons, self._request.settings.seed)
        del options["behavior"]
        points: dict[str, float] = {}
        for runs in zip(*(leader.runs for leader in finished), strict=True):
            standings = compare_models(self._request.scene, runs, **options)
            points |= {Path(standing.name).name: standing.points or 0 for standing in standings}

        def with_points(leader: Leader) -> Leader:
            mean = statistics.fmean(points[run.name] for run in leader.runs)
            return dataclasses.replace(leader, points=mean)

        return [with_points(leader) if leader in finished else leader for leader in leaders]

    def _seed_at(self, offset: int) -> int:
        return (self._seed + offset) % 2**30

    def _note(self, run: Path, share: float) -> None:
        self._shares[run] = min(share, 1)
        self._report(sum(list(self._shares.values())))


def _rank(leader: Leader) -> tuple[int, Score]:
    """Settings that have failed on a seed are worse than any that have not."""
    return len(leader.merits), leader.score


def _has_rival_teams(run: Path) -> bool:
    behaviors = summarize_run(run).behaviors.values()
    return any(behavior.plays_itself for behavior in behaviors)


def _in_words(trial: Trial) -> str:
    how = {"complete": "is complete", "pruned": "is pruned"}.get(trial.state, f"has {trial.state}")
    sentence = f"Trial {trial.number} {how}"
    if trial.merit:
        sentence += f", at a return of {trial.merit.mean_return:.2f}"
        sentence += "" if trial.merit.lesson is None else f" in lesson {trial.merit.lesson}"
    settings = ", ".join(as_text(key, value) for key, value in trial.settings.items())
    lines = textwrap.wrap(settings, 76, break_long_words=False, break_on_hyphens=False)
    return "\n  ".join(filter(None, [f"{sentence}.", *lines, trial.cause]))
