"""The one loop of a run: orders to the worker, and its harvest to the learners."""

import math
import time
from collections.abc import Callable, Collection, Mapping

from mla_gym.errors import warn
from mla_gym.specs import bare_name
from mla_gym.training.algorithms import Learner
from mla_gym.training.results import SECONDS_BETWEEN_PROGRESS, Progress, StopRequest
from mla_gym.training.roles import Roles
from mla_gym.training.settings.behavior import BehaviorSettings
from mla_gym.training.state import RunState
from mla_gym.training.workers.orders import ActorOrders, Harvest, Orders
from mla_gym.training.workers.worker import Worker

_SECONDS_BETWEEN_CHECKPOINTS = 9 * 60  # which leaves a minute for the round that is under way
_LEAST_PATIENCE = 50_000  # in decisions of other agents


class Loop:
    """Plays rounds until every behavior has made its steps, or time is up, or the user says so.

    A round ends wherever something is due that counts in steps: an update, a summary, a checkpoint
    or a turn of self-play. The clock never shortens one, so a seed gives one result.

    Args:
        worker: Plays the game.
        state: The learners, the lessons and self-play.
        roles: Who plays each behavior.
        save: Writes a checkpoint, which counts among those kept for the given behaviors.
        progress: Is told how far each behavior has got.
    """

    def __init__(
        self,
        worker: Worker,
        state: RunState,
        roles: Roles,
        save: Callable[[Collection[str]], None],
        progress: Callable[[Progress], object],
    ) -> None:
        self._worker = worker
        self._state = state
        self._roles = roles
        self._save = save
        self._progress = progress
        self._stop_request = StopRequest()
        self._stop_at = math.inf
        self._next_progress = 0.0
        self._last_checkpoint = time.monotonic()
        self._idle_decisions = 0

    def run(self, stop_at: float) -> None:
        """Train, at most until a time of `time.monotonic`."""
        self._stop_at = stop_at
        while (learners := self._unfinished()) and not self._must_stop():
            before = {name: learner.steps for name, learner in learners.items()}
            harvest = self._collect(self._next_orders(), learners)
            for name, learner in learners.items():
                self._state.reports[name].add_metrics(learner.update(harvest.trajectories))
            if harvest.new_behaviors:
                self._roles.welcome(harvest.new_behaviors)
            self._write_what_is_due(before)
            if self._has_waited_in_vain(harvest, learners):
                break
        self._learn_from_the_rest()

    def _learn_from_the_rest(self) -> None:
        """Let a run that ends ahead of its steps use those since its last update."""
        trajectories = self._worker.hand_in_open().trajectories
        for name, learner in self._unfinished().items():
            self._state.reports[name].add_metrics(learner.update(trajectories, is_last=True))

    def _unfinished(self) -> dict[str, Learner]:
        return {name: each for name, each in self._state.learners.items() if not each.is_finished}

    def _must_stop(self) -> bool:
        """Tell the user of the progress if that is due, and tell whether the run is to end."""
        now = time.monotonic()
        if now >= self._next_progress:
            self._next_progress = now + SECONDS_BETWEEN_PROGRESS
            for name, report in self._state.reports.items():
                report.flush()
                self._tell(name, None)
        return self._stop_request.is_made or now >= self._stop_at

    def _next_orders(self) -> Orders:
        """Move the lessons and self-play on, and say what the next round is to bring."""
        state = self._state
        learners = state.learners.items()
        shares = {name: each.steps / max(1, each.settings.max_steps) for name, each in learners}
        met = state.curriculum.advance(shares)
        sides_have_changed = state.self_play.advance()
        opponents = state.self_play.opponents
        return Orders(
            actors={name: self._orders_for(learner) for name, learner in learners},
            learning=[behavior for behavior in self._roles.learners if behavior not in opponents],
            opponents=opponents,
            parameters=state.curriculum.parameters if met else {},
            resets=sides_have_changed or any(criteria.require_reset for criteria in met),
        )

    def _orders_for(self, learner: Learner) -> ActorOrders:
        steps = until_hand_in = math.inf
        if not learner.is_finished:
            until_hand_in = min(learner.steps_until_hand_in, learner.last_step - learner.steps)
            intervals = learner.settings.summary_freq, _checkpoint_interval(learner.settings)
            steps = min(
                until_hand_in,
                learner.steps_until_update,
                self._state.self_play.steps_until_due(learner),
                *(_steps_until_multiple(learner.steps, interval) for interval in intervals),
            )
        return ActorOrders(
            blueprint=learner.blueprint,
            device=str(learner.device),
            weights=learner.weights(),
            version=learner.version,
            exploration_rate=learner.exploration_rate,
            horizon=learner.settings.time_horizon,
            steps=steps,
            steps_until_hand_in=until_hand_in,
        )

    def _collect(self, orders: Orders, learners: Mapping[str, Learner]) -> Harvest:
        """Have a round played, and count it. What was played before an error counts too."""
        try:
            harvest = self._worker.collect(orders, self._must_stop)
        except BaseException:
            self._count(self._worker.harvest(), learners)
            raise
        self._count(harvest, learners)
        return harvest

    def _count(self, harvest: Harvest, learners: Mapping[str, Learner]) -> None:
        """Give a round's steps, episodes and stats to the reports, the lessons and self-play."""
        state = self._state
        for name in state.learners:
            ended = [each for each in harvest.episodes if bare_name(each[1].behavior) == name]
            state.curriculum.add_returns(name, (episode.own_return for _, episode in ended))
            if learner := learners.get(name):
                state.reports[name].add_episodes((learner.steps + at, each) for at, each in ended)
                state.reports[name].add_stats(harvest.stats)
                learner.steps += harvest.steps[name]
        rated = [each for _, each in harvest.episodes if bare_name(each.behavior) in learners]
        state.self_play.count(rated, harvest.decisions)

    def _write_what_is_due(self, before: Mapping[str, int]) -> None:
        """Write a checkpoint and summaries, if steps have passed their multiples since `before`."""
        to_keep = []
        to_sum_up = []
        for name, steps in before.items():
            learner = self._state.learners[name]
            interval = _checkpoint_interval(learner.settings)
            made = learner.steps - steps
            if learner.is_finished or made >= _steps_until_multiple(steps, interval):
                to_keep.append(name)
            if made >= _steps_until_multiple(steps, learner.settings.summary_freq):
                to_sum_up.append(name)
        if to_keep or time.monotonic() - self._last_checkpoint > _SECONDS_BETWEEN_CHECKPOINTS:
            self._last_checkpoint = time.monotonic()
            self._save(to_keep)
        for name in to_sum_up:
            self._tell(name, self._state.summarize(name))

    def _tell(self, name: str, metrics: dict[str, float] | None) -> None:
        learner = self._state.learners[name]
        progress = Progress(
            behavior=name,
            steps=learner.steps,
            max_steps=None if learner.last_step == math.inf else int(learner.last_step),
            mean_return=self._state.reports[name].mean_return,
            is_summary=metrics is not None,
            metrics=metrics or {},
            stop_request=self._stop_request,
        )
        self._progress(progress)

    def _has_waited_in_vain(self, harvest: Harvest, learners: Mapping[str, Learner]) -> bool:
        """Tell whether the unfinished behaviors have been away for as long as a whole run."""
        if any(harvest.steps[name] for name in learners):
            self._idle_decisions = 0
            return False
        self._idle_decisions += harvest.decisions.total()
        longest = max(learner.steps for learner in self._state.learners.values())
        if self._idle_decisions < max(_LEAST_PATIENCE, longest):
            return False
        count = self._idle_decisions
        warn(f"The run ends, since {list(learners)} asked for none of {count} decisions.")
        return True


def _steps_until_multiple(steps: int, interval: int) -> int:
    return interval - steps % interval


def _checkpoint_interval(settings: BehaviorSettings) -> int:
    if settings.even_checkpoints:
        return max(1, settings.max_steps // max(1, settings.keep_checkpoints))
    return settings.checkpoint_interval
