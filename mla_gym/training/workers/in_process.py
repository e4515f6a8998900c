"""All workers of a run as one, and the simplest such crew."""

import abc
from collections.abc import Callable, Collection, Mapping

from mla_gym.evaluation.scores import Scores
from mla_gym.policies.interface import PolicyLike
from mla_gym.training.workers.orders import Harvest, Introduction, Launch, Orders
from mla_gym.training.workers.processes import core_count
from mla_gym.training.workers.worker import Worker


class Crew(abc.ABC):
    """Plays rounds in the order in which they were ordered, wherever its workers are.

    Attributes:
        overlaps: Whether it can play while the learners update.
        plays_alone: Whether it begins a round when that is ordered, and not when it is harvested.
        busy_share: The share of this machine's cores that it keeps busy.
    """

    overlaps: bool
    plays_alone: bool
    busy_share: float

    @abc.abstractmethod
    def meet(self) -> Introduction:
        """Wait until the game has started, and tell what it holds."""

    @abc.abstractmethod
    def order(self, orders: Orders) -> None:
        """Have a round played, without waiting for it."""

    @abc.abstractmethod
    def harvest(self, must_stop: Callable[[], bool]) -> Harvest:
        """Wait for the oldest round that is under way, and keep calling `must_stop` meanwhile."""

    @abc.abstractmethod
    def score(
        self, policies: Mapping[str, PolicyLike], behaviors: Collection[str], episodes: int
    ) -> list[dict[str, Scores]]:
        """Return what `Worker.score` gives for each worker."""

    @abc.abstractmethod
    def close(self) -> None:
        """End all instances."""


class LocalCrew(Crew):
    """One worker with all instances, on the caller's thread, where the user's objects are.

    Args:
        launch: How to start the game.
        is_unity: Whether that is a build or the Editor. Any other needs the interpreter to play.
    """

    plays_alone = False

    def __init__(self, launch: Launch, is_unity: bool) -> None:
        self.overlaps = is_unity
        self.busy_share = 1 / core_count() if is_unity else 0
        self._launch = launch
        self._worker = Worker(range(launch.instances))

    def meet(self) -> Introduction:
        return self._worker.launch(self._launch)

    def order(self, orders: Orders) -> None:
        self._orders = orders

    def harvest(self, must_stop: Callable[[], bool]) -> Harvest:
        return self._worker.collect(self._orders, must_stop)

    def score(
        self, policies: Mapping[str, PolicyLike], behaviors: Collection[str], episodes: int
    ) -> list[dict[str, Scores]]:
        return [self._worker.score(policies, behaviors, episodes)]

    def close(self) -> None:
        self._worker.close()
