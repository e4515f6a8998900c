"""Self-play: one team learns at a time, and earlier or present weights play the others."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from mla_gym.policies.snapshots import SnapshotPool
from mla_gym.specs import bare_name, team_of
from mla_gym.training.algorithms.base import Algorithm
from mla_gym.training.checkpoints.manifests import Opponent, SelfPlayState
from mla_gym.training.config.behavior import SelfPlaySettings
from mla_gym.training.models.onnx_models import for_unity


class SelfPlay:
    """Decides which team learns, and what plays the rest.

    The teams may share a behavior or have different ones. A behavior without `self_play` in its
    settings is no part of this, and learns all the time.

    Args:
        state: Where it stands. This is kept up to date.
        rng: Draws the opponents.

    Attributes:
        players: The learner of each behavior that takes part, by its name with the team.
        pools: The snapshots of each such learner, by its name.
    """

    def __init__(self, state: SelfPlayState, rng: np.random.Generator) -> None:
        self.players: dict[str, Algorithm] = {}
        self.pools: dict[str, SnapshotPool] = {}
        self.state = state
        self._rng = rng

    @property
    def teams(self) -> list[int]:
        """The teams that take part."""
        return sorted(set(map(team_of, self.players)))

    @property
    def lineup(self) -> dict[str, Opponent]:
        """The opponents, without those of a resumed run that have not appeared again."""
        return {
            name: opponent
            for name, opponent in self.state.opponents.items()
            if name in self.players
        }

    @property
    def needs_weights(self) -> bool:
        """Whether `advance` would take a snapshot, or change sides."""
        waits = map(self._steps_until_snapshot, self._learners())
        return any(steps <= 0 for steps in waits) or self._next_team() is not None

    @property
    def opponents(self) -> dict[str, Path | None]:
        """The behaviors that do not learn now, with their snapshots. None is the latest model."""
        return {
            behavior: self._pool_of(behavior).folder / opponent.snapshot
            if opponent.snapshot
            else None
            for behavior, opponent in self.lineup.items()
        }

    def add(self, behavior: str, learner: Algorithm, folder: Path) -> None:
        """Let a behavior, named with its team, take part. Its snapshots go into `folder`."""
        state = self.state
        name = learner.behavior
        self.players[behavior] = learner
        if state.team is None:
            state.team = team_of(behavior)
        if name not in self.pools:
            pool = SnapshotPool(folder, _settings_of(learner).initial_elo, state.ratings.get(name))
            pool.rewind(learner.steps)
            self.pools[name] = pool
            state.steps_at_change.setdefault(name, learner.steps)
            if name not in state.steps_at_snapshot:
                self._take_snapshot(learner)
        stored = state.opponents.get(behavior)
        is_usable = stored and (not stored.snapshot or self.pools[name].is_usable(stored.snapshot))
        if team_of(behavior) != state.team and not is_usable:
            self._swap(behavior)

    def steps_until_due(self, learner: Algorithm) -> float:
        """Return after how many more steps of a learner a snapshot or a change of sides is due."""
        if learner.behavior not in self.pools:
            return math.inf
        waits = [self._steps_until_snapshot(learner), self._steps_until_change(learner)]
        return min((steps for steps in waits if steps > 0), default=math.inf)

    def count(
        self,
        opponents: Mapping[str, Opponent],
        outcomes: Iterable[tuple[str, float]],
        decisions: Mapping[str, int],
    ) -> None:
        """Take in a round with its `lineup`. Games are rated against the first of those."""
        for behavior, opponent in opponents.items():
            opponent.decisions += decisions.get(behavior, 0)
        if not opponents:
            return
        rival, opponent = next(iter(opponents.items()))
        for behavior, score in outcomes:
            if behavior in self.players:
                self._pool_of(behavior).rate(score, self._pool_of(rival), opponent.snapshot)

    def advance(self) -> bool:
        """Take snapshots, swap opponents and change sides where due. Tell whether sides changed."""
        for learner in self._learners():
            if self._steps_until_snapshot(learner) <= 0:
                self._take_snapshot(learner)
        if (team := self._next_team()) is not None:
            self._change_sides(team)
            return True
        for behavior, opponent in self.lineup.items():
            if opponent.decisions >= _settings_of(self.players[behavior]).swap_steps:
                self._swap(behavior)
        return False

    def save(self) -> None:
        """Write each pool's ratings, and put those that can still change into the state."""
        for learner in self._learners():
            pool = self.pools[learner.behavior]
            pool.save()
            window = _settings_of(learner).window
            self.state.ratings[learner.behavior] = pool.latest_ratings(window)

    def _next_team(self) -> int | None:
        """Return the team whose turn has come, if that of the learning one is over."""
        present = self.state.team or 0
        learning = self._unfinished_of(present)
        if learning and all(self._steps_until_change(learner) > 0 for learner in learning):
            return None
        others = [team for team in self.teams if team != present and self._unfinished_of(team)]
        return min(others, key=lambda team: team < present, default=None)

    def _change_sides(self, team: int) -> None:
        state = self.state
        state.team = team
        for learner in self._learners():
            state.steps_at_change[learner.behavior] = learner.steps
            if learner.steps > state.steps_at_snapshot[learner.behavior]:
                self._take_snapshot(learner)
        state.opponents = {}
        for behavior in self.players:
            if team_of(behavior) != team:
                self._swap(behavior)

    def _take_snapshot(self, learner: Algorithm) -> None:
        """Add the actor as it is to its opponents. Only Python plays it, so it needs no package."""
        pool = self.pools[learner.behavior]
        pool.add(for_unity(learner.actor, None).SerializeToString(), learner.steps)
        pool.note(learner.steps)
        self.state.steps_at_snapshot[learner.behavior] = learner.steps

    def _swap(self, behavior: str) -> None:
        settings = _settings_of(self.players[behavior])
        ratio = settings.play_against_latest_model_ratio
        snapshot = self._pool_of(behavior).draw(self._rng, settings.window, ratio)
        self.state.opponents[behavior] = Opponent(snapshot=snapshot)

    def _steps_until_snapshot(self, learner: Algorithm) -> int:
        last = self.state.steps_at_snapshot[learner.behavior]
        return last + _settings_of(learner).save_steps - learner.steps

    def _steps_until_change(self, learner: Algorithm) -> int:
        settings = _settings_of(learner)
        turn = settings.team_change or 5 * settings.save_steps
        return self.state.steps_at_change[learner.behavior] + turn - learner.steps

    def _learners(self) -> list[Algorithm]:
        return list(dict.fromkeys(self.players.values()))

    def _unfinished_of(self, team: int) -> list[Algorithm]:
        learners = [learner for name, learner in self.players.items() if team_of(name) == team]
        return [learner for learner in learners if not learner.is_finished]

    def _pool_of(self, behavior: str) -> SnapshotPool:
        return self.pools[bare_name(behavior)]


def _settings_of(learner: Algorithm) -> SelfPlaySettings:
    assert learner.settings.self_play
    return learner.settings.self_play
