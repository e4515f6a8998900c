"""A study's trials, as Optuna keeps them in `study.db`. Only one process writes that file."""

import math
import sqlite3
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy.exc
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState as OptunaState

from mla_gym.errors import Mention, UsageError
from mla_gym.evaluation.ranking import Score
from mla_gym.experiments.tuning.results import Trial, TrialState
from mla_gym.experiments.tuning.space import Space
from mla_gym.policies.simple import generator

FILE_NAME = "study.db"

_STUDY_NAME = "mla_gym"
_RANDOM_TRIALS = 5
_TRIALS_BEFORE_PRUNING = 3
_JUDGED_TENTHS = range(3, 9)
# Optuna's sampler learns to avoid what was pruned, and takes no notice of what has failed.
_OPTUNA_STATES = {
    "complete": OptunaState.COMPLETE,
    "pruned": OptunaState.PRUNED,
    "diverged": OptunaState.PRUNED,
    "failed": OptunaState.FAIL,
}


class StudyStorage:
    """Opens a study's file, or makes it. Several threads may use it.

    Args:
        folder: The study's.
        space: What it searches.
        seed: Makes the proposals repeatable.
        identity: Plain values that a continued study must have had too.
        defaults: Stand for those values that the release which began the study did not have.
    """

    def __init__(
        self,
        folder: Path,
        space: Space,
        seed: int,
        identity: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> None:
        self._folder = folder
        self._space = space
        self._seed = seed
        self._lock = threading.Lock()
        self._open_trials: dict[int, optuna.Trial] = {}
        file = folder / FILE_NAME
        try:
            # A URL could not hold every path, so the engine is given the connections.
            engine = {"creator": lambda: sqlite3.connect(file, check_same_thread=False)}
            self._storage = optuna.storages.RDBStorage(f"sqlite:///{FILE_NAME}", engine)
            self._study = optuna.create_study(
                storage=self._storage,
                pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING),
                study_name=_STUDY_NAME,
                direction="maximize",
                load_if_exists=True,
            )
        except sqlalchemy.exc.DatabaseError as error:
            raise UsageError(f"'{file}' is damaged, or no study: {error.orig}.") from None
        self._check(identity, defaults)

    def trials(self) -> list[Trial]:
        """Return all so far, in order."""
        with self._lock:
            return list(map(self._record_of, self._study.get_trials(deepcopy=False)))

    def begin(self, number: int | None) -> Trial:
        """Return a trial with new settings, or the one of some number that a kill has left open."""
        with self._lock:
            place = len(self._study.get_trials(deepcopy=False)) if number is None else number
            # With one seed for all, a continued study would propose its first settings again.
            seed = int(generator(self._seed, "trial", str(place)).integers(2**31))
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=seed
            )
            trial = self._study.ask() if number is None else self._reopen(number)
            self._open_trials[trial.number] = trial
            for key in self._space:
                self._suggest(trial, key)
        return self.trials()[trial.number]

    def should_prune(self, number: int, share: float, score: Score) -> bool:
        """Judge a trial once in each tenth of its steps, by the median of the complete ones."""
        tenth = int(10 * share)
        with self._lock:
            trial = self._open_trials[number]
            if tenth not in _JUDGED_TENTHS or tenth <= trial.user_attrs.get("tenth", 0):
                return False
            trial.set_user_attr("tenth", tenth)
            trial.set_user_attr("merit", score and [score.lesson, score.mean_return])
            trial.report(objective_of(score), tenth)
            return trial.should_prune()

    def end(self, number: int, state: TrialState, score: Score | None, cause: str | None) -> Trial:
        """Store how a trial has ended. One that was pruned keeps its last score."""
        with self._lock:
            trial = self._open_trials.pop(number)
            trial.set_user_attr("ending", {"state": state, "cause": cause})
            if state != "pruned":
                trial.set_user_attr("merit", score and [score.lesson, score.mean_return])
            self._study.tell(trial, objective_of(score) if score else None, _OPTUNA_STATES[state])
        return self.trials()[number]

    def close(self) -> None:
        """Let go of the file."""
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _check(self, identity: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        stored = self._study.user_attrs.get("identity")
        if stored is None:
            self._study.set_user_attr("identity", identity)
            return
        stored = {**defaults, **stored}
        if differing := [key for key, value in identity.items() if stored.get(key) != value]:
            self.close()
            raise UsageError(
                f"'{self._folder}' holds a study with another ",
                Mention.of(differing[0]),
                f" ({stored.get(differing[0])!s:.200}). Repeat that to continue it, or give a new ",
                Mention.of("out"),
                ".",
            )

    def _reopen(self, number: int) -> optuna.Trial:
        study_id = self._storage.get_study_id_from_name(_STUDY_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        return optuna.Trial(self._study, trial_id)

    def _suggest(self, trial: optuna.Trial, key: str) -> None:
        """Draw one setting, unless the trial has it already."""
        match self._space[key]:
            case CategoricalDistribution(choices=choices):
                trial.suggest_categorical(key, choices)
            case IntDistribution(low=least, high=most, log=log):
                trial.suggest_int(key, least, most, log=log)
            case FloatDistribution(low=low, high=high, log=log):
                trial.suggest_float(key, low, high, log=log)

    def _record_of(self, trial: optuna.trial.FrozenTrial) -> Trial:
        ending = trial.user_attrs.get("ending", {}) if trial.state.is_finished() else {}
        lesson, mean_return = trial.user_attrs.get("merit") or (None, None)
        return Trial(
            number=trial.number,
            folder=self._folder / "trials" / str(trial.number),
            settings={key: self._rounded(key, value) for key, value in trial.params.items()},
            state=ending.get("state", "running"),
            merit=None if mean_return is None else Score(lesson=lesson, mean_return=mean_return),
            cause=ending.get("cause"),
        )

    def _rounded(self, key: str, value: Any) -> Any:
        """Cut a drawn number to three digits: its own on a log scale, and else its range's."""
        drawn_from = self._space[key]
        if key.endswith("memory_size"):  # which has two halves
            return value - value % 2
        if not isinstance(drawn_from, FloatDistribution):
            return value
        scale = value if drawn_from.log else drawn_from.high - drawn_from.low
        rounded = round(value, 2 - math.floor(math.log10(scale)))
        return min(max(rounded, drawn_from.low), drawn_from.high)


def objective_of(score: Score) -> float:
    """Return one number in the order of scores, as Optuna needs it. A further lesson is higher."""
    assert score.mean_return is not None
    if score.lesson is None:
        return score.mean_return
    return score.lesson + math.atan(score.mean_return) / math.pi
