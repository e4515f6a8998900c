"""The manifests of a run's checkpoints: what each holds, how good it is, and which are kept."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, FiniteFloat, NonNegativeInt

from mla_gym.errors import UsageError, warn
from mla_gym.evaluation.ranking import Score
from mla_gym.evaluation.scores import FEWEST_SCORED
from mla_gym.files.paths import numbered_files
from mla_gym.files.shell import command_line
from mla_gym.files.validation import read_json, read_side_file
from mla_gym.files.writing import set_aside, store, store_new
from mla_gym.policies.snapshots import Ratings


class CurriculumState(BaseModel):
    """How far the lessons have got.

    Attributes:
        lessons: The number of each parameter's present lesson, from 0.
        smoothed: Each parameter's last measure of reward, for `signal_smoothing`.
        returns: The latest returns of each behavior that is measured, since a lesson began.
    """

    lessons: dict[str, NonNegativeInt] = {}
    smoothed: dict[str, FiniteFloat] = {}
    returns: dict[str, list[FiniteFloat]] = {}


class Opponent(BaseModel):
    """What plays a behavior whose team does not learn now.

    Attributes:
        snapshot: The name of its file, or None for the learner's present weights.
        decisions: How many it has made.
    """

    snapshot: str | None
    decisions: NonNegativeInt = 0


class SelfPlayState(BaseModel):
    """Whose turn it is, and against whom.

    Attributes:
        team: The team that learns, once there is one.
        opponents: Those of the other teams, by their behaviors' names with the team.
        steps_at_change: Each learner's steps when sides last changed.
        steps_at_snapshot: Each learner's steps at its last snapshot.
        ratings: Those of each learner and of its latest snapshots, at the last checkpoint.
    """

    team: int | None = None
    opponents: dict[str, Opponent] = {}
    steps_at_change: dict[str, NonNegativeInt] = {}
    steps_at_snapshot: dict[str, NonNegativeInt] = {}
    ratings: dict[str, Ratings] = {}


class CheckpointScore(BaseModel):
    """How well one behavior did at a checkpoint.

    Attributes:
        lesson: How many lessons had been completed, over all parameters.
        episodes: How many of the latest episodes in that lesson are averaged. It is at most 100.
        mean_return: Their mean, if there are any.
        returns: Those of each. Format 3 did not store them.
        in_groups: Whether agents played in groups, whose members' returns depend on each other.
        has_rivals: Whether another team learned against it, so that its returns say nothing.
        conditions: A digest of all that the returns depend on besides the policy and the lesson,
            such as the game's build and the opponents. Format 3 did not store it.
        elo: Under self-play, the rating.
        points: Among rivals, its mean outcome against other checkpoints, if it has played them.
    """

    lesson: NonNegativeInt = 0
    episodes: NonNegativeInt = 0
    mean_return: FiniteFloat | None = None
    returns: list[FiniteFloat] | None = None
    in_groups: bool = False
    has_rivals: bool = False
    conditions: str | None = None
    elo: FiniteFloat | None = None
    points: FiniteFloat | None = None

    @property
    def measure(self) -> Literal["rating", "steps", "return"]:
        """What it is ranked by. Against rivals and without a rating, more training is better."""
        if self.elo is not None:
            return "rating"
        return "steps" if self.has_rivals else "return"

    @property
    def in_training(self) -> Score:
        """How good its training shows it to be, by its `measure`."""
        if self.measure != "return":
            return Score(lesson=self.lesson, elo=self.elo)
        is_reliable = self.episodes >= FEWEST_SCORED
        return Score(lesson=self.lesson, is_reliable=is_reliable, mean_return=self.mean_return)

    def is_comparable_to(self, other: Self) -> bool:
        """Tell whether both have the same measure, under the same conditions.

        The ratings of format 3 go on in later formats. Its returns favoured short episodes.
        """
        conditions = {self.conditions, other.conditions}
        if self.measure == "rating":
            conditions.discard(None)
        return self.measure == other.measure and len(conditions) < 2


class Manifest(BaseModel):
    """A checkpoint, but for its arrays.

    Attributes:
        steps: Those of each behavior, which name its files.
        kept_for: The behaviors among whose `keep_checkpoints` it counts. If there are none, it was
            made by the clock, and the next checkpoint takes its place.
        scores: Those of each behavior that had made steps.
    """

    format: Literal[3, 4] = 4
    steps: dict[str, NonNegativeInt] = {}
    kept_for: list[str] = []
    scores: dict[str, CheckpointScore] = {}
    curriculum: CurriculumState = CurriculumState()
    self_play: SelfPlayState = SelfPlayState()

    @property
    def number(self) -> int:
        """The steps of all behaviors together."""
        return sum(self.steps.values())


class _Tournament(BaseModel):
    """The content of `tournament.json`: the points of the last one, by behavior and steps."""

    format: Literal[1] = 1
    points: dict[str, dict[int, FiniteFloat]] = {}


class Manifests:
    """The files `checkpoints/<number>.json` of a run folder. None is changed once it is written."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "checkpoints"
        self._tournament = run_folder / "tournament.json"

    def numbers(self) -> list[int]:
        """Return those of all files, in order."""
        return numbered_files(self._folder, ".json")

    def path_of(self, number: int) -> Path:
        """Return where a manifest is stored."""
        return self._folder / f"{number}.json"

    def read(self, number: int) -> Manifest:
        """Return one manifest, or raise `UsageError`."""
        return read_json(Manifest, self.path_of(number))

    def readable(self) -> list[Manifest]:
        """Return all that are not damaged, in order, with the points of the last tournament."""
        manifests = []
        for number in self.numbers():
            with contextlib.suppress(UsageError, FileNotFoundError):  # a trainer may remove one
                manifests.append(self.read(number))
        if tournament := read_side_file(_Tournament, self._tournament):
            for manifest in manifests:
                for name, score in manifest.scores.items():
                    score.points = tournament.points.get(name, {}).get(manifest.steps.get(name, 0))
        return manifests

    def write(self, manifest: Manifest) -> None:
        """Store a manifest under its number."""
        manifest.format = 4
        store_new(self.path_of(manifest.number), manifest.model_dump_json(indent=2).encode())

    def write_points(self, points: Mapping[str, Mapping[int, float]]) -> None:
        """Store a tournament's results, by behavior and steps, in place of any earlier ones."""
        tournament = _Tournament.model_validate({"points": points})
        store(self._tournament, tournament.model_dump_json().encode())

    def set_aside_after(self, number: int) -> None:
        """Rename the manifests that are ahead of one, and a tournament that they were in."""
        later = [stored for stored in self.numbers() if stored > number]
        if later and self._tournament.exists():
            set_aside(self._tournament)
        for stored in later:
            set_aside(self.path_of(stored))


def scores_of(behavior: str, manifests: list[Manifest]) -> dict[int, CheckpointScore]:
    """Return a behavior's scores by its own steps, in order."""
    scored = [
        manifest
        for manifest in manifests
        if behavior in manifest.scores.keys() & manifest.steps.keys()
    ]
    return {manifest.steps[behavior]: manifest.scores[behavior] for manifest in scored}


def ranking(scores: Mapping[int, CheckpointScore]) -> list[int]:
    """Return the steps of the checkpoints that can be judged by their training, the best first.

    Of two that are equal, the newer one wins. Only those that are comparable to the newest take
    part.
    """
    judged = [
        (score.in_training, steps)
        for steps, score in _comparable_to_the_newest(scores).items()
        if score.in_training.is_known or score.measure == "steps"
    ]
    return [steps for _, steps in sorted(judged, reverse=True)]


def best_of(scores: Mapping[int, CheckpointScore]) -> int | None:
    """Return the steps of the best checkpoint. A tournament decides, if the newest was in it."""
    if scores and scores[max(scores)].points is not None:
        return winner_of(scores)
    return next(iter(ranking(scores)), None)


def worth_keeping(manifests: list[Manifest], keep: Mapping[str, int]) -> set[int]:
    """Return the numbers of the newest manifest, and of each behavior's latest and best.

    Args:
        manifests: All that there are, in order.
        keep: For each behavior, its `keep_checkpoints`. Below 1, all are kept.
    """
    kept = {manifest.number for manifest in manifests[-1:]}
    for behavior, count in keep.items():
        own = [manifest.number for manifest in manifests if behavior in manifest.kept_for]
        kept.update(own[-count:] if count > 0 else own)
    for behavior in keep:
        scores = scores_of(behavior, manifests)
        # The winner of an earlier tournament stays until it has played in the next.
        for steps in {*_best_under_any_conditions(scores), winner_of(scores)} - {None}:
            holders = {
                manifest.number for manifest in manifests if manifest.steps.get(behavior) == steps
            }
            if not holders & kept:
                kept.add(max(holders))
    return kept


def winner_of(scores: Mapping[int, CheckpointScore]) -> int | None:
    """Return the steps of the checkpoint that has won the last tournament, if there was one."""
    ranked = [(Score(points=score.points), steps) for steps, score in scores.items()]
    winner, steps = max(ranked, default=(Score(), None))
    return steps if winner.is_known else None


def _comparable_to_the_newest(scores: Mapping[int, CheckpointScore]) -> dict[int, CheckpointScore]:
    newest = scores[max(scores)] if scores else CheckpointScore()
    return {steps: score for steps, score in scores.items() if score.is_comparable_to(newest)}


def _best_under_any_conditions(scores: Mapping[int, CheckpointScore]) -> Iterator[int | None]:
    """Yield the best checkpoint, and then the best of each kind that is not comparable to it."""
    while scores:
        yield best_of(scores)
        ranked = _comparable_to_the_newest(scores)
        scores = {steps: score for steps, score in scores.items() if steps not in ranked}


def best_step(folder: Path, behavior: str) -> int:
    """Return the steps of a behavior's best checkpoint, or say why it has none."""
    scores = scores_of(behavior, Manifests(folder).readable())
    steps = best_of(scores) if len(scores) != 1 else max(scores)  # which has no rival
    cure = f"To play them: {command_line('compare', f'{folder}@all', '--scene', 'SCENE')}"
    if steps is None:
        raise UsageError(
            f"No checkpoint of {behavior!r} has a score. They are of an earlier release, or too "
            f"few episodes had ended. {cure}"
        )
    if len(scores) > 1 and scores[steps].elo is not None and scores[max(scores)].points is None:
        warn(f"The checkpoints of {behavior!r} have not met, so their ratings decide. {cure}")
    return steps


def step_near(wanted: int, stored: Iterable[int]) -> int | None:
    """Return the checkpoint within 2% of some steps. One comes a little after its interval."""
    near = [steps for steps in stored if abs(steps - wanted) <= wanted / 50]
    return min(near, key=lambda steps: abs(steps - wanted), default=None)
