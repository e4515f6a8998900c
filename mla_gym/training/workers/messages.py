"""All that passes between the trainer and a worker: requests one way, and results the other."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from mla_gym.evaluation.evaluator import Samples
from mla_gym.ipc import portable_error
from mla_gym.options import SceneLike
from mla_gym.policies.interface import PolicyLike
from mla_gym.policies.simple import generator
from mla_gym.protocol.parameters import Parameter
from mla_gym.protocol.stats import Stats
from mla_gym.specs import BehaviorSpec, bare_name
from mla_gym.training.models.spec import ModelSpec
from mla_gym.trajectories.records import EpisodeResult, Trajectory

LONGEST_ROUND = 32
"""In steps of the scene. Lessons and opponents change only between rounds."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to start the game.

    Attributes:
        scene: As `train` takes it.
        options: The scene's options.
        instances: How many copies run, among all workers.
        least_exchanges: How long each is watched for late behaviors.
    """

    scene: SceneLike
    options: Mapping[str, Any]
    instances: int
    least_exchanges: int


def start_of_round(number: int) -> int:
    """Return when a round begins, on a clock of scene steps that all workers set by this."""
    return number * 2 * LONGEST_ROUND


def later_seed(seed: int | None, occasion: str) -> int | None:
    """Return the seed for a later launch. With its first seed, a game would replay its levels."""
    return None if seed is None else int(generator(seed, occasion).integers(2**30))


class SceneBehavior(NamedTuple):
    """A behavior that a scene has shown.

    Attributes:
        spec: All its sensors, and its actions.
        is_free: Whether the user's options leave it to a learner.
        has_groups: Whether its first agents were members of groups.
        agents: How many agents it has in one instance.
    """

    spec: BehaviorSpec
    is_free: bool
    has_groups: bool
    agents: int


class Introduction(NamedTuple):
    """The behaviors that a scene starts with, and the version of ML-Agents that it reports."""

    behaviors: dict[str, SceneBehavior]
    package_version: str


@dataclass(frozen=True, kw_only=True)
class ActorRequest:
    """How to play with one learner's actor, and for how long.

    Attributes:
        model_spec: The actor's plan.
        model: The actor, as `for_workers` gives it. It is read only if `version` has changed.
        version: That of its weights.
        exploration_rate: The share of decisions to make at random.
        max_noise_correlation: The most of an action's noise that may last until the next decision.
        needs_teammates: Whether trajectories are to tell what teammates see, do and earn.
        horizon: The most steps in a trajectory.
        min_length: The fewest steps at which an open trajectory may be cut.
        steps: The round is over once the actor has made so many steps.
        buffer_room: The round is also over once so many of its steps lie in trajectories that are
            finished or may be cut. The open ones are then flushed.
    """

    model_spec: ModelSpec
    model: bytes
    version: int
    exploration_rate: float
    max_noise_correlation: float
    needs_teammates: bool
    horizon: int
    min_length: int
    steps: float
    buffer_room: float


@dataclass(frozen=True, kw_only=True)
class RolloutRequest:
    """What a worker is to do in one round.

    Attributes:
        number: The round's, from 1.
        is_early: Whether it was sent before the result of the last round had come. The worker then
            takes that round's steps off `steps` and `buffer_room`.
        actors: The request for each actor, by its behavior's name without a team.
        known: The behaviors, with their teams, that have been given a player.
        learning: Those whose steps are wanted.
        opponents: Those that self-play has made opponents, each with the snapshot that plays it.
            None stands for its actor's present weights.
        parameters: The environment parameters of the present lessons.
        resets: Whether the round begins with a reset of the scene.
    """

    number: int
    is_early: bool
    actors: Mapping[str, ActorRequest]
    known: Collection[str]
    learning: Collection[str]
    opponents: Mapping[str, Path | None]
    parameters: Mapping[str, Parameter]
    resets: bool

    def share(self, workers: int) -> Self:
        """Return the request for each of several workers."""
        actors = {
            name: dataclasses.replace(
                actor, steps=actor.steps / workers, buffer_room=actor.buffer_room / workers
            )
            for name, actor in self.actors.items()
        }
        return dataclasses.replace(self, actors=actors)

    def after(self, earlier: Self) -> Self:
        """Return the request without the models that a worker has from an earlier one."""
        actors = dict(self.actors)
        for name, actor in earlier.actors.items():
            if actors[name].version == actor.version:
                actors[name] = dataclasses.replace(actors[name], model=b"")
        return dataclasses.replace(self, actors=actors)


@dataclass(kw_only=True)
class RolloutResult:
    """What a round has brought. Behaviors are named without their teams, unless it says otherwise.

    Attributes:
        trajectories: Those that each learning behavior has finished.
        steps: How many steps each has made, open trajectories included.
        open_steps: How many steps, of any round, lie in each one's trajectories that are open.
        episodes: Their episodes that have ended, each after the number that `steps` had then.
        open_starts: When each of their other episodes began.
        outcomes: Under self-play, the outcome of each game that they have finished, after the
            behavior's name with its team.
        decisions: How many times each behavior was asked to decide, by its name with the team.
        stats: What the game has recorded.
        new_behaviors: Those that the request did not know. Their worker waits for one that does.
        seconds: How long it took.
        error: What has ended it early, and is to end the run. The rest still counts.
    """

    trajectories: dict[str, list[Trajectory]] = field(default_factory=dict)
    steps: Counter[str] = field(default_factory=Counter)
    open_steps: Counter[str] = field(default_factory=Counter)
    episodes: list[tuple[int, EpisodeResult]] = field(default_factory=list)
    open_starts: dict[str, list[int]] = field(default_factory=dict)
    outcomes: list[tuple[str, float]] = field(default_factory=list)
    decisions: Counter[str] = field(default_factory=Counter)
    stats: Stats = field(default_factory=dict)
    new_behaviors: dict[str, SceneBehavior] = field(default_factory=dict)
    seconds: float = 0
    error: BaseException | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"error": self.error and portable_error(self.error)}

    @classmethod
    def join(cls, results: Sequence[Self]) -> Self:
        """Return the results of several workers as one, with their mean time."""
        joined = cls()
        for result in results:
            _extend(joined.trajectories, result.trajectories)
            _extend(joined.open_starts, result.open_starts)
            _extend(joined.stats, result.stats)
            joined.steps += result.steps
            joined.open_steps += result.open_steps
            joined.outcomes += result.outcomes
            joined.decisions += result.decisions
            joined.new_behaviors |= result.new_behaviors
            joined.seconds += result.seconds / len(results)
            joined.error = joined.error or result.error
        for result in results:
            for steps, episode in result.episodes:
                name = bare_name(episode.behavior)  # whose steps the others have made meanwhile
                joined.episodes.append((steps * joined.steps[name] // result.steps[name], episode))
        joined.episodes.sort(key=lambda pair: pair[0])
        return joined


class ScoringRequest(NamedTuple):
    """Policies to play with, and how many episodes of which behaviors all workers are to count."""

    policies: Mapping[str, PolicyLike]
    behaviors: Collection[str]
    episodes: int


class ScoringResult(NamedTuple):
    """What one worker has counted so far of each behavior, and whether it has finished."""

    samples: dict[str, Samples]
    is_done: bool


def _extend(lists: dict[str, list[Any]], more: Mapping[str, Sequence[Any]]) -> None:
    for key, items in more.items():
        lists.setdefault(key, []).extend(items)
