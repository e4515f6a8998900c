"""Planning rounds, even while the one before is still being played.

A round ends wherever something is due that counts in steps. What the round before it will bring is
foreseen from each behavior's rate of steps. Where that rate varies, an update has a little more or
less than its steps. The clock has no say, so a seed gives one result.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mla_gym.specs import bare_name
from mla_gym.training.algorithms import Learner
from mla_gym.training.roles import Roles
from mla_gym.training.schedule.states import Opponent
from mla_gym.training.settings.behavior import BehaviorSettings
from mla_gym.training.state import RunState
from mla_gym.training.updates import Updates
from mla_gym.training.workers.orders import LONGEST_ROUND, ActorOrders, Harvest, Orders

_MEMORY = 0.5  # how much the rounds before the last count towards a rate
_STALE_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class Round:
    """A round that has been ordered. Behaviors are named without their teams.

    Attributes:
        orders: Those for the crew.
        expected: The steps that it should bring, for each behavior that learns in it.
        updating: The behaviors that should then have the steps for an update.
        lessons: The number of each parameter's lesson in it.
        lineup: The opponents in it.
    """

    orders: Orders
    expected: Counter[str]
    updating: Collection[str]
    lessons: Mapping[str, int]
    lineup: Mapping[str, Opponent]


class _Distances(NamedTuple):
    """A behavior's steps at the start of a round, and from there until an update or anything."""

    start: int
    update: float
    anything: float


class Planner:
    """Moves the lessons and self-play on, and says what each round is to bring."""

    def __init__(self, state: RunState, roles: Roles, updates: Updates) -> None:
        self._state = state
        self._roles = roles
        self._updates = updates
        self._steps: dict[str, float] = {}  # of each behavior, in the latest rounds
        self._lengths: dict[str, float] = {}  # of those rounds
        self._last_hand_ins: dict[str, float] = {}

    def can_follow(self, before: Round) -> bool:
        """Tell whether a round can be planned without the harvest of the one before.

        It cannot if that one may end at a checkpoint, a snapshot or a change of sides.
        """
        return all(
            name in self._lengths and steps < self._steps_until_pause(self._state.learners[name])
            for name, steps in before.expected.items()
        )

    def due_for_weights(self, before: Round | None) -> list[str]:
        """Return the behaviors whose running updates the next round has to wait for.

        Steps on older weights teach less. So a single instance plays only a part of the next steps
        during a quick update, which is over by then.
        """
        due = list(before.updating) if before else []
        for name, learner in self._state.learners.items():
            if self._state.instance_count == 1 and learner.has_quick_updates:
                ordered = learner.steps + (before.expected[name] if before else 0)
                stale = ordered - self._updates.standing_of(name).last_update
                if stale >= _STALE_SHARE * learner.steps_between_updates:
                    due.append(name)
        return due

    def plan(self, before: Round | None) -> Round:
        """Return the next round. `before` is the one that is still under way, if any is."""
        state = self._state
        resets = self._advance()
        opponents = state.self_play.opponents
        learning = [behavior for behavior in self._roles.learners if behavior not in opponents]
        distances = {
            name: self._distances(state.learners[name], before)
            for name in map(bare_name, learning)
            if not state.learners[name].is_finished
        }
        expected = self._expected(distances)
        updating = [name for name, each in distances.items() if expected[name] >= each.update]
        actors = {name: self._idle_orders(learner) for name, learner in state.learners.items()}
        for name, own in distances.items():
            until_hand_in = self._steps_until_hand_in(name, own, name in updating)
            actors[name] = dataclasses.replace(
                actors[name], steps=own.anything, steps_until_hand_in=until_hand_in
            )
        orders = Orders(
            actors=actors,
            known=list(self._roles.known),
            learning=learning,
            opponents=opponents,
            parameters=state.curriculum.parameters,
            resets=resets,
        )
        return Round(
            orders=orders,
            expected=expected,
            updating=updating,
            lessons=state.curriculum.positions,
            lineup=state.self_play.lineup,
        )

    def measure(self, played: Round, harvest: Harvest) -> None:
        """Take a round's steps into the rates."""
        for name in played.expected if harvest.length else ():
            self._steps[name] = _MEMORY * self._steps.get(name, 0) + harvest.steps[name]
            self._lengths[name] = _MEMORY * self._lengths.get(name, 0) + harvest.length

    def _advance(self) -> bool:
        """Begin the lessons and the turns that are due, and tell whether the scene is reset."""
        if self._state.self_play.needs_weights:
            self._updates.adopt(self._state.learners)
        return self._state.advance()

    def _distances(self, learner: Learner, before: Round | None) -> _Distances:
        name = learner.behavior
        ahead = before.expected[name] if before else 0
        steps = learner.steps + ahead
        is_updated = before and name in before.updating
        last_update = steps if is_updated else self._updates.standing_of(name).last_update
        until_update = min(last_update + learner.steps_between_updates, learner.last_step) - steps
        until_anything = min(
            until_update,
            steps_until_multiple(steps, learner.settings.summary_freq),
            self._steps_until_pause(learner) - ahead,
        )
        return _Distances(steps, max(1, until_update), max(1, until_anything))

    def _steps_until_pause(self, learner: Learner) -> float:
        """Return how far it is until something needs the learner's weights, or until its end."""
        return min(
            learner.last_step - learner.steps,
            steps_until_multiple(learner.steps, checkpoint_interval(learner.settings)),
            self._state.self_play.steps_until_due(learner),
        )

    def _expected(self, distances: Mapping[str, _Distances]) -> Counter[str]:
        """Return each behavior's steps in a round that ends when the first has made its own."""
        rates = {name: self._steps.get(name, 0) / self._lengths.get(name, 1) for name in distances}
        for length in range(1, LONGEST_ROUND + 1):
            expected = Counter({name: round(rate * length) for name, rate in rates.items()})
            if any(expected[name] >= each.anything for name, each in distances.items()):
                break
        return expected

    def _steps_until_hand_in(self, name: str, distances: _Distances, is_expected: bool) -> float:
        """Return after how many steps of a round the open trajectories are wanted too."""
        steps = distances.start + distances.update
        interval = self._updates.standing_of(name).steps_between_hand_ins
        last_step = self._state.learners[name].last_step
        if steps < min(self._last_hand_ins.get(name, 0) + interval, last_step):
            return math.inf
        if not is_expected:
            return distances.update
        self._last_hand_ins[name] = steps
        return 0

    def _idle_orders(self, learner: Learner) -> ActorOrders:
        standing = self._updates.standing_of(learner.behavior)
        return ActorOrders(
            blueprint=learner.blueprint,
            model=standing.model,
            version=standing.version,
            exploration_rate=learner.exploration_rate,
            horizon=learner.settings.time_horizon,
            steps=math.inf,
            steps_until_hand_in=math.inf,
        )


def closing_orders(last: Orders) -> Orders:
    """Return orders that play no step, and bring all open trajectories."""
    actors = {
        name: dataclasses.replace(each, steps=0, steps_until_hand_in=0)
        for name, each in last.actors.items()
    }
    return dataclasses.replace(last, actors=actors, resets=False)


def steps_until_multiple(steps: int, interval: int) -> int:
    """Return how far it is to the next multiple of an interval."""
    return interval - steps % interval


def checkpoint_interval(settings: BehaviorSettings) -> int:
    """Return the steps between a behavior's checkpoints."""
    if settings.even_checkpoints:
        return max(1, settings.max_steps // max(1, settings.keep_checkpoints))
    return settings.checkpoint_interval
