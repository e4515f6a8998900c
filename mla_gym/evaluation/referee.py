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
        self._numbers: dict[tuple[int, int], int] = {}  # by group, or else by the agent's row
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
        results = {
            self._side_of.pop(row): _outcome(step, row)
            for row in step.ended_rows.tolist()
            if row in self._side_of
        }
        over = results.keys() - self._side_of.values()
        counted = over - self._begun_earlier
        self._begun_earlier -= over
        for row in np.flatnonzero(step.active).tolist():
            self._join(row, step)
        members = [side for side in self._side_of.values() if side not in self._begun_earlier]
        if members and not self._keeper:
            self._keeper = ScoreKeeper(math.ceil(self._episodes * len(set(members)) / len(members)))
        if self._keeper:
            sides = range(len(self._numbers))
            outcomes = np.array([results[side] if side in counted else 0 for side in sides])
            self._keeper.add(outcomes, np.isin(sides, list(counted)), np.isin(sides, members))

    def _join(self, row: int, step: Transitions) -> int:
        group = int(step.group_ids[row])
        key = (group, 0) if group else (0, row)
        self._side_of[row] = self._numbers.setdefault(key, len(self._numbers))
        return self._side_of[row]


def _outcome(step: Transitions, row: int) -> float:
    rewards = step.own_rewards[row], step.group_rewards[row]
    score = game_score(*rewards, bool(step.group_ids[row]), step.truncated[row])
    return _DRAW if score is None else score
