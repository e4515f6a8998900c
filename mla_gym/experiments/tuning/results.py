"""What a study tells its caller."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

TrialState = Literal["running", "complete", "pruned", "diverged", "failed"]


class Merit(NamedTuple):
    """How good a run is. Of two, that in the further lesson is better, whatever their returns.

    Attributes:
        lesson: How many lessons it has completed, or None if there is no curriculum.
        mean_return: The mean of its behaviors' mean returns.
    """

    lesson: int | None
    mean_return: float

    @property
    def value(self) -> float:
        """One number with the same order, as Optuna needs it."""
        if self.lesson is None:
            return self.mean_return
        return self.lesson + math.atan(self.mean_return) / math.pi


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One try of some settings.

    Attributes:
        number: Its place in the study, from 0.
        folder: Its run folder.
        settings: The searched ones, by their keys.
        state: Whether it is "complete", or was "pruned", has "diverged" or has "failed".
        merit: Its `lesson` and `mean_return`, at the end or when it was pruned.
        cause: Why it has diverged or failed.
    """

    number: int
    folder: Path
    settings: dict[str, Any]
    state: TrialState
    merit: Merit | None
    cause: str | None


@dataclass(frozen=True, kw_only=True)
class Leader:
    """One of the best trials, with its settings trained again on fresh seeds.

    Attributes:
        trial: That trial.
        runs: The merit of each of the new runs, by its folder. One that has diverged or failed has
            None.
        points: In a game of teams, their mean outcome against those of the other leaders.
    """

    trial: Trial
    runs: dict[Path, Merit | None]
    points: float | None = None

    @property
    def merits(self) -> list[Merit]:
        """Those of the runs that have finished."""
        return [merit for merit in self.runs.values() if merit]


@dataclass(frozen=True, kw_only=True)
class Study:
    """What `tune` has left.

    Attributes:
        folder: The study's.
        trials: All of them, in order. Each is a record with `settings`, `state` and `merit`.
        leaders: The best of those, in the order of their results on fresh seeds.
        best_settings: Those of the first leader, by their keys.
        best_file: A trainer file with them.
        best_run: The best of that leader's runs.
        importances: For each searched key, its share in what sets the better trials apart.
        plot: A picture of those, and of each trial's return.
    """

    folder: Path
    trials: list[Trial]
    leaders: list[Leader]
    best_settings: dict[str, Any]
    best_file: Path
    best_run: Path
    importances: dict[str, float]
    plot: Path


def in_order_of_merit(trials: list[Trial]) -> list[Trial]:
    """Return trials with the best first. A complete one is better than any that was stopped."""

    def rank(trial: Trial) -> tuple[bool, float]:
        return trial.state == "complete", trial.merit.value if trial.merit else -math.inf

    return sorted(trials, key=rank, reverse=True)
