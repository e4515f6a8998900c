"""The one loop of a run: orders to the crew, and its harvest to the learners."""

import collections
import math
import time
from collections.abc import Callable, Collection, Mapping

from mla_gym.errors import warn
from mla_gym.specs import bare_name
from mla_gym.training.algorithms import Learner
from mla_gym.training.results import (
    SECONDS_BETWEEN_PROGRESS,
    Progress,
    StopRequest,
    TimeShares,
    seconds_until,
)
from mla_gym.training.roles import Roles
from mla_gym.training.rounds import (
    Planner,
    Round,
    checkpoint_interval,
    closing_orders,
    steps_until_multiple,
)
from mla_gym.training.state import RunState
from mla_gym.training.updates import Updates
from mla_gym.training.workers.crew import Crew
from mla_gym.training.workers.orders import Harvest, Orders

_SECONDS_BETWEEN_CHECKPOINTS = 9 * 60  # which leaves a minute for the round that is under way
_LEAST_PATIENCE = 50_000  # in decisions of other agents


class Loop:
    """Plays rounds until every behavior has made its steps, or time is up, or the user says so.

    A crew that plays alone has the orders for its next round before it has finished the last. So
    an instance waits neither for a slower one, nor for the loop, nor for an update.

    Args:
        crew: Plays the game.
        state: The learners, the lessons and self-play.
        roles: Who plays each behavior.
        save: Writes a checkpoint, which counts among those kept for the given behaviors.
        progress: Is told how far each behavior has got.
    """

    def __init__(
        self,
        crew: Crew,
        state: RunState,
        roles: Roles,
        save: Callable[[Collection[str]], None],
        progress: Callable[[Progress], object],
    ) -> None:
        self._crew = crew
        self._state = state
        self._roles = roles
        self._save = save
        self._progress = progress
        self._updates = Updates(state, crew, self._must_stop)
        self._planner = Planner(state, roles, self._updates)
        self._under_way = collections.deque[Round]()
        self._last_orders: Orders | None = None
        self._stop_request = StopRequest()
        self._stop_at = math.inf
        self._next_progress = 0.0
        self._last_checkpoint = time.monotonic()
        self._idle_decisions = 0
        self._seconds_played = 0.0

    def run(self, stop_at: float) -> TimeShares:
        """Train, at most until a time of `time.monotonic`, and tell how the time was spent."""
        self._stop_at = stop_at
        began = time.perf_counter()
        with self._updates:
            while self._state.unfinished and not (self._must_stop() or self._has_waited_in_vain()):
                if not self._under_way:
                    self._order(None)
                if self._crew.plays_alone and self._planner.can_follow(self._under_way[0]):
                    self._order(self._under_way[0])
                self._take_round()
            while self._under_way:
                self._take_round()
            self._learn_from_the_rest()
        seconds = time.perf_counter() - began
        return TimeShares(self._seconds_played / seconds, self._updates.seconds / seconds)

    def _order(self, before: Round | None) -> None:
        self._updates.adopt(self._planner.due_for_weights(before))
        planned = self._planner.plan(before)
        self._under_way.append(planned)
        self._last_orders = planned.orders
        self._crew.order(planned.orders)

    def _take_round(self) -> None:
        """Count the oldest round, and do what is due after it. Steps before an error count too."""
        played = self._under_way.popleft()
        learners = self._state.unfinished
        before = {name: learner.steps for name, learner in learners.items()}
        harvest = self._crew.harvest(self._must_stop)
        self._count(played, harvest, learners)
        if harvest.error:
            raise harvest.error
        for name, learner in learners.items():
            self._updates.add(name, harvest.trajectories)
            if self._is_update_due(learner, played):
                self._updates.start(name, is_last=learner.is_finished)
        if harvest.new_behaviors.keys() - self._roles.known:
            self._updates.adopt(self._state.learners)
            self._roles.welcome(harvest.new_behaviors)
        self._write_what_is_due(before)

    def _is_update_due(self, learner: Learner, played: Round) -> bool:
        """Tell whether a learner has its steps. If they were foreseen, most of them will do."""
        new_steps = learner.steps - self._updates.standing_of(learner.behavior).last_update
        share = 0.5 if learner.behavior in played.updating else 1
        return learner.is_finished or new_steps >= share * learner.steps_between_updates

    def _learn_from_the_rest(self) -> None:
        """Let a run that ends ahead of its steps use those since its last update."""
        if self._last_orders and self._state.unfinished:
            self._crew.order(closing_orders(self._last_orders))
            trajectories = self._crew.harvest(self._must_stop).trajectories
            for name in self._state.unfinished:
                self._updates.add(name, trajectories)
                self._updates.start(name, is_last=True)
        self._updates.adopt(self._state.learners)

    def _must_stop(self) -> bool:
        """Tell the user of the progress if that is due, and tell whether the run is to end."""
        now = time.monotonic()
        if now >= self._next_progress:
            self._next_progress = now + SECONDS_BETWEEN_PROGRESS
            for name, report in self._state.reports.items():
                report.flush()
                self._tell(name, None)
        return self._stop_request.is_made or now >= self._stop_at

    def _count(self, played: Round, harvest: Harvest, learners: Mapping[str, Learner]) -> None:
        """Give a round's steps, episodes and stats to the reports, the lessons and self-play."""
        state = self._state
        is_of_these_lessons = played.lessons == state.curriculum.positions
        for name in state.learners:
            ended = [each for each in harvest.episodes if bare_name(each[1].behavior) == name]
            if is_of_these_lessons:
                state.curriculum.add_returns(name, (episode.own_return for _, episode in ended))
            if learner := learners.get(name):
                numbered = ((learner.steps + at, each) for at, each in ended)
                state.reports[name].add_episodes(numbered, are_recent=is_of_these_lessons)
                state.reports[name].add_stats(harvest.stats)
                learner.steps += harvest.steps[name]
        rated = [(name, score) for name, score in harvest.outcomes if bare_name(name) in learners]
        state.self_play.count(played.lineup, rated, harvest.decisions)
        self._planner.measure(played, harvest)
        self._seconds_played += harvest.seconds
        self._idle_decisions += harvest.decisions.total()
        if any(harvest.steps[name] for name in learners):
            self._idle_decisions = 0

    def _write_what_is_due(self, before: Mapping[str, int]) -> None:
        """Write a checkpoint and summaries, if steps have passed their multiples since `before`."""
        to_keep = []
        to_sum_up = []
        for name, steps in before.items():
            learner = self._state.learners[name]
            interval = checkpoint_interval(learner.settings)
            made = learner.steps - steps
            if learner.is_finished or made >= steps_until_multiple(steps, interval):
                to_keep.append(name)
            if made >= steps_until_multiple(steps, learner.settings.summary_freq):
                to_sum_up.append(name)
        if to_keep:
            self._updates.adopt(self._state.learners)
        if to_keep or time.monotonic() - self._last_checkpoint > _SECONDS_BETWEEN_CHECKPOINTS:
            self._updates.wait()
            self._last_checkpoint = time.monotonic()
            self._save(to_keep)
        for name in to_sum_up:
            self._tell(name, self._state.summarize(name))

    def _tell(self, name: str, metrics: dict[str, float] | None) -> None:
        learner = self._state.learners[name]
        report = self._state.reports[name]
        progress = Progress(
            behavior=name,
            steps=learner.steps,
            max_steps=None if learner.last_step == math.inf else int(learner.last_step),
            mean_return=report.mean_return,
            is_summary=metrics is not None,
            metrics=metrics or {},
            stats=report.last_stats if metrics else {},
            lessons=self._state.curriculum.positions,
            elo=self._state.elo_of(name),
            seconds_left=seconds_until(self._stop_at),
            stop_request=self._stop_request,
        )
        self._progress(progress)

    def _has_waited_in_vain(self) -> bool:
        """Tell whether the unfinished behaviors have been away for as long as a whole run."""
        count = self._idle_decisions
        if count < max(_LEAST_PATIENCE, *(each.steps for each in self._state.learners.values())):
            return False
        absent = list(self._state.unfinished)
        warn(f"The run ends, since {absent} asked for none of {count} decisions.")
        return True
