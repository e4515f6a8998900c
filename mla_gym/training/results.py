"""What a run tells its caller, while it lasts and when it is over."""

from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field
from pathlib import Path

from mla_gym.diagnosis.findings import Finding
from mla_gym.errors import warn
from mla_gym.evaluation.ranking import Score
from mla_gym.evaluation.scores import Scores
from mla_gym.protocol.parameters import Parameter

SECONDS_BETWEEN_PROGRESS = 0.25


@dataclass
class StopRequest:
    """Whether the user has asked a run to end. All its reports of progress share one."""

    is_made: bool = False


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far one behavior has got. It comes four times a second, and at each summary.

    Attributes:
        behavior: Its name, without a team.
        steps: The decisions that it has made.
        max_steps: Those that it is to make, or None if only the time limits it.
        mean_return: That of its latest episodes in the present lessons, or None if too few have
            ended. An episode counts only once all that began before it have ended too.
        is_summary: Whether `summary_freq` more steps are done, and the logs have just been written.
        metrics: At a summary, all the metrics that TensorBoard gets, by tag. Otherwise it is empty.
        stats: At a summary, those of them that the game has recorded.
        lessons: The number of each curriculum's present lesson, from 0.
        elo: Its rating, if it plays itself.
        has_rivals: Whether another team learns against it. Then `mean_return` shows no progress.
        seconds_left: What remains of a time limit, if there is one.
        scored: During the final scoring, the share of it that is done. Before that, it is None.
    """

    behavior: str
    steps: int
    max_steps: int | None
    mean_return: float | None
    is_summary: bool
    metrics: Mapping[str, float] = field(default_factory=dict, hash=False)
    stats: Mapping[str, float] = field(default_factory=dict, hash=False)
    lessons: Mapping[str, int] = field(default_factory=dict, hash=False)
    elo: float | None = None
    has_rivals: bool = False
    seconds_left: float | None = None
    scored: float | None = None
    stop_request: InitVar[StopRequest | None] = None

    def __post_init__(self, stop_request: StopRequest | None) -> None:
        # It is no field, so that `dataclasses.asdict` gives only plain values.
        object.__setattr__(self, "stop_request", stop_request or StopRequest())

    def stop(self) -> None:
        """End the run before the game's next step. It is saved, exported and scored as usual."""
        self.stop_request.is_made = True  # type: ignore[attr-defined]


@dataclass(frozen=True)
class TimeShares:
    """How the time of training was spent.

    Attributes:
        playing: The share in which an instance played, as the mean of all.
        learning: The share in which a learner was in an update.
        can_overlap: Whether the game can play during an update. A scene in this process cannot.
    """

    playing: float
    learning: float
    can_overlap: bool = False

    @property
    def waiting(self) -> float:
        """The share in which an instance waited for the learners, or for other instances."""
        return max(0, 1 - self.playing)


@dataclass(kw_only=True)
class Run:
    """What a run has left.

    Attributes:
        folder: The run folder.
        models: For each behavior, by its name without a team, the newest model for Unity.
        steps: For each, the decisions that it has made.
        best_steps: For each, those of its best checkpoint, which `export_run` can export.
        elo: For each that played itself, its rating.
        scores: For each behavior, by its name with the team, the episodes that its model played at
            the end: a record as in `Evaluation.behaviors`. They are the better of the next two.
        deterministic_scores: Those with Unity's Deterministic Inference on.
        sampled_scores: Those with it off, if the model samples.
        random_scores: Those of random play, if there was time for enough episodes.
        findings: The likely reasons why a behavior has not learned. If all is well, there are none.
        opponents: For each scored behavior that played against something, what that was.
        parameters: The environment parameters at the end.
        time_shares: How much of the time went into `playing`, `waiting` and `learning`.
        is_inference: Whether the models were only played.
    """

    folder: Path
    models: dict[str, Path] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)
    best_steps: dict[str, int] = field(default_factory=dict)
    elo: dict[str, float] = field(default_factory=dict)
    scores: dict[str, Scores] = field(default_factory=dict)
    deterministic_scores: dict[str, Scores] = field(default_factory=dict)
    sampled_scores: dict[str, Scores] = field(default_factory=dict)
    random_scores: dict[str, Scores] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    opponents: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    time_shares: TimeShares | None = None
    is_inference: bool = False

    def is_better_sampled(self, behavior: str) -> bool:
        """Tell whether a scored behavior did better with Deterministic Inference off than on."""
        sampled = self.sampled_scores.get(behavior, Scores())
        return Score.of(sampled) > Score.of(self.deterministic_scores[behavior])


def warn_of_no_episodes(behavior: str) -> None:
    """Say why a behavior has no score."""
    warn(
        f"{behavior!r} has no score, since its episodes did not end in time. An episode ends at "
        "the agent's Max Step, or when the game calls EndEpisode. If yours are just long, score "
        "the model with mla-gym run."
    )
