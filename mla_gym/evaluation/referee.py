"""Who has won a fair sample of one behavior's games, in a scene with several teams."""

import math
from collections.abc import Iterable

import numpy as np

from mla_gym.envs.core.transitions import Transitions
from mla_gym.evaluation.scores import ScoreKeeper
from mla_gym.policies.snapshots import game_score

_DRAW = 0.5
_LEAST_PATIENCE = 500  # in steps of the scene


class Referee:
    """Counts the games of each *side*, which is a group or an agent that has none.

    A game lasts until none of its side is left in an episode. Counting episodes instead would
    overrate wins, since more of the winners live to see the end.

    Args:
        episodes: How many of the behavior's are scored. A side of four plays a quarter as many
            games.
    """

    def __init__(self, episodes: int) -> None:
        self._episodes = episodes
        self._keeper: ScoreKeeper | None = None  # with a row for each side
        self._numbers: dict[tuple[str, int], int] = {}  # of the sides
        self._side_of: dict[int, int] = {}  # for the row of each agent that is in an episode
        self._begun_earlier: set[int] = set()
        self._steps = 0
        self._overtime = 0

    @property
    def outcomes(self) -> list[float]:
        """Those of the games so far, as in `Scores`."""
        return self._keeper.scores.returns if self._keeper else []

    @property
    def is_done(self) -> bool:
        """Whether the games are over, or seem endless, as when a group never ends together."""
        is_complete = self._keeper is None or self._keeper.is_complete
        return is_complete or self._overtime > max(_LEAST_PATIENCE, self._steps)

    def add(self, step: Transitions, is_overtime: bool, old_rows: Iterable[int] = ()) -> None:
        """Take in a step of an env with autoreset.

        Args:
            step: The behavior's.
            is_overtime: Whether all of its scored episodes have ended.
            old_rows: The agents whose episodes began under another policy.
        """
        self._overtime += is_overtime
        self._steps += not is_overtime
        self._begun_earlier.update(self._join(row, step) for row in old_rows)
        outcomes = self._end_games(step)
        for row in np.flatnonzero(step.active).tolist():
            self._join(row, step)
        self._count(outcomes)

    def _join(self, row: int, step: Transitions) -> int:
        """Note that an agent is in an episode, and return the number of its side."""
        group = int(step.group_ids[row])
        key = ("group", group) if group else ("agent", row)
        self._side_of[row] = self._numbers.setdefault(key, len(self._numbers))
        return self._side_of[row]

    def _end_games(self, step: Transitions) -> dict[int, float]:
        """Return the outcome for each side whose last agent ends, unless its game began earlier."""
        ended = [row for row in step.ended_rows.tolist() if row in self._side_of]
        outcomes = {self._side_of.pop(row): _outcome(step, row) for row in ended}
        over = outcomes.keys() - self._side_of.values()
        fair = over - self._begun_earlier
        self._begun_earlier -= over
        return {side: outcomes[side] for side in fair}

    def _count(self, outcomes: dict[int, float]) -> None:
        """Sample games like episodes: each side as an agent whose only reward is the outcome."""
        playing = [side for side in self._side_of.values() if side not in self._begun_earlier]
        if playing and not self._keeper:
            agents_a_side = len(playing) / len(set(playing))
            self._keeper = ScoreKeeper(math.ceil(self._episodes / agents_a_side))
        if self._keeper:
            sides = range(len(self._numbers))
            rewards = np.array([outcomes.get(side, 0) for side in sides])
            self._keeper.add(rewards, np.isin(sides, list(outcomes)), np.isin(sides, playing))


def _outcome(step: Transitions, row: int) -> float:
    rewards = step.own_rewards[row], step.group_rewards[row]
    score = game_score(*rewards, bool(step.group_ids[row]), step.truncated[row])
    return _DRAW if score is None else score
