"""Where the curriculum and self-play stand. A checkpoint holds these records as they are."""

from pydantic import BaseModel, FiniteFloat, NonNegativeInt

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
