"""What a study tells its caller."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mla_gym.evaluation.ranking import Score

TrialState = Literal["running", "complete", "pruned", "diverged", "failed"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One try of some settings.

    Attributes:
        number: Its place in the study, from 0.
        folder: Its run folder.
        settings: The searched ones, by their keys.
        state: Whether it is "complete", or was "pruned", has "diverged" or has "failed".
        merit: Its score, with a `lesson` and a `mean_return`. For a pruned trial, that is its last.
        cause: Why it has diverged or failed.
    """

    number: int
    folder: Path
    settings: dict[str, Any]
    state: TrialState
    merit: Score | None
    cause: str | None


@dataclass(frozen=True, kw_only=True)
class Leader:
    """One of the best trials, with its settings trained again on fresh seeds.

    Attributes:
        trial: That trial.
        runs: The score of each of the new runs, by its folder. One that has diverged or failed has
            None.
        points: In a game of teams, their mean outcome against those of the other leaders.
    """

    trial: Trial
    runs: dict[Path, Score | None]
    points: float | None = None

    @property
    def merits(self) -> list[Score]:
        """The scores of the runs that have finished."""
        return [merit for merit in self.runs.values() if merit]

    @property
    def score(self) -> Score:
        """The score of those runs together."""
        return Score.mean_of(self.merits, self.points)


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


def best_first(trials: list[Trial]) -> list[Trial]:
    """Return trials in order. A complete one is better than any that was stopped."""
    return sorted(
        trials, key=lambda trial: (trial.state == "complete", trial.merit or Score()), reverse=True
    )
