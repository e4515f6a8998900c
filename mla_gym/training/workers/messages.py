"""All that passes between the loop and a worker: orders one way, and a harvest the other."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from mla_gym.options import SceneLike
from mla_gym.protocol.parameters import Parameter
from mla_gym.protocol.stats import Stats
from mla_gym.specs import BehaviorSpec, bare_name
from mla_gym.training.networks.blueprint import Blueprint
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
        first_steps: Where the run goes on from, so that it does not draw the same numbers again.
    """

    scene: SceneLike
    options: Mapping[str, Any]
    instances: int
    least_exchanges: int
    first_steps: int


@dataclass(frozen=True, kw_only=True)
class ActorOrders:
    """How to play with one learner's actor, and for how long.

    Attributes:
        blueprint: The actor's plan.
        model: The actor, as `for_workers` gives it. It is read only if `version` has changed.
        version: That of its weights.
        exploration_rate: The share of decisions to make at random.
        horizon: The most steps in a trajectory.
        steps: After how many of its steps the round is over.
        steps_until_hand_in: If the round has that many, its open trajectories are handed in too.
    """

    blueprint: Blueprint
    model: bytes
    version: int
    exploration_rate: float
    horizon: int
    steps: float
    steps_until_hand_in: float


@dataclass(frozen=True, kw_only=True)
class Orders:
    """What a worker is to do in one round.

    Attributes:
        actors: The orders for each actor, by its behavior's name without a team.
        known: The behaviors, with their teams, that have been given a player.
        learning: Those whose steps are wanted.
        opponents: Those that self-play has made opponents, each with the snapshot that plays it.
            None stands for its actor's present weights.
        parameters: The environment parameters of the present lessons.
        resets: Whether the round begins with a reset of the scene.
    """

    actors: Mapping[str, ActorOrders]
    known: Collection[str]
    learning: Collection[str]
    opponents: Mapping[str, Path | None]
    parameters: Mapping[str, Parameter]
    resets: bool

    def share(self, workers: int) -> Self:
        """Return the orders for each of several workers."""
        actors = {
            name: dataclasses.replace(
                each,
                steps=each.steps / workers,
                steps_until_hand_in=each.steps_until_hand_in / workers,
            )
            for name, each in self.actors.items()
        }
        return dataclasses.replace(self, actors=actors)

    def after(self, earlier: Self) -> Self:
        """Return the orders without the models that a worker has from earlier ones."""
        actors = dict(self.actors)
        for name, each in earlier.actors.items():
            if actors[name].version == each.version:
                actors[name] = dataclasses.replace(actors[name], model=b"")
        return dataclasses.replace(self, actors=actors)


class SceneBehavior(NamedTuple):
    """A behavior that a scene has shown.

    Attributes:
        spec: All its sensors, and its actions.
        is_free: Whether the user's options leave it to a learner.
        has_groups: Whether its first agents were members of groups.
    """

    spec: BehaviorSpec
    is_free: bool
    has_groups: bool


class Introduction(NamedTuple):
    """The behaviors that a scene starts with, and the version of ML-Agents that it reports."""

    behaviors: dict[str, SceneBehavior]
    package_version: str


@dataclass(kw_only=True)
class Harvest:
    """What a round has brought.

    Attributes:
        trajectories: Those of the behaviors that learn.
        steps: How many steps each actor's learning teams have made, open trajectories included.
        episodes: Their episodes that have ended, each after the number that `steps` had then.
        outcomes: Under self-play, the behavior and the outcome of each game that they finished.
        decisions: How many times each behavior was asked to decide, by its name with the team.
        stats: What the game has recorded.
        new_behaviors: Those that the orders did not know. Their worker waits for orders that do.
        length: How many steps of the scene it took.
        seconds: How long those took.
        error: What has ended it early, and is to end the run. The rest still counts.
    """

    trajectories: list[Trajectory] = field(default_factory=list)
    steps: Counter[str] = field(default_factory=Counter)
    episodes: list[tuple[int, EpisodeResult]] = field(default_factory=list)
    outcomes: list[tuple[str, float]] = field(default_factory=list)
    decisions: Counter[str] = field(default_factory=Counter)
    stats: Stats = field(default_factory=dict)
    new_behaviors: dict[str, SceneBehavior] = field(default_factory=dict)
    length: float = 0
    seconds: float = 0
    error: BaseException | None = None

    @classmethod
    def join(cls, harvests: Sequence[Self]) -> Self:
        """Return the harvests of several workers as one, with their mean length and time."""
        joined = cls()
        for harvest in harvests:
            joined.trajectories += harvest.trajectories
            joined.steps += harvest.steps
            joined.outcomes += harvest.outcomes
            joined.decisions += harvest.decisions
            joined.new_behaviors |= harvest.new_behaviors
            joined.length += harvest.length / len(harvests)
            joined.seconds += harvest.seconds / len(harvests)
            joined.error = joined.error or harvest.error
            for key, values in harvest.stats.items():
                joined.stats.setdefault(key, []).extend(values)
        for harvest in harvests:
            for steps, episode in harvest.episodes:
                name = bare_name(episode.behavior)  # whose steps the others have made meanwhile
                joined.episodes.append((steps * joined.steps[name] // harvest.steps[name], episode))
        joined.episodes.sort(key=lambda pair: pair[0])
        return joined
