"""A fair sample of one behavior's games, in a scene with several teams."""

import math
from collections.abc import Sequence

import numpy as np

from mla_gym.envs.core.transitions import Transitions
from mla_gym.evaluation.games import DRAW, Games, Side
from mla_gym.evaluation.sampling import EpisodeSampler, Sample

_LEAST_PATIENCE = 500  # in steps of the scene


class Referee:
    """Samples games as if each side were an agent whose only reward is the outcome.

    Counting episodes instead would overrate wins, since more of the winners live to see the end.

    Args:
        episodes: How many of the behavior's are scored. A side of four plays a quarter as many
            games.
    """

    def __init__(self, episodes: int) -> None:
        self._episodes = episodes
        self._games = Games()
        self._sampler: EpisodeSampler | None = None  # which has a row for each side
        self._rows: dict[Side, int] = {}
        self._unfair: set[Side] = set()  # whose games began earlier, or were cut off by a crash
        self._steps = 0
        self._overtime = 0

    @property
    def is_done(self) -> bool:
        """Whether the games are over, or seem endless, as when a group never ends together."""
        is_complete = self._sampler is None or self._sampler.is_complete
        return is_complete or self._overtime > max(_LEAST_PATIENCE, self._steps)

    def sample(self) -> Sample:
        """Return the counted games so far. A game that ran out of time is a draw."""
        return self._sampler.sample() if self._sampler else Sample([])

    def pass_over(self, agent: int, instance: int, group_id: int) -> None:
        """Leave out the game of an agent whose episode was under way before the scoring."""
        self._games.join(agent, instance, group_id)
        self._unfair |= self._games.sides_of([agent])

    def observe(
        self, step: Transitions, agents: Sequence[tuple[int, int]], is_overtime: bool
    ) -> None:
        """Take in a step of an env with autoreset.

        Args:
            step: The behavior's transitions.
            agents: The agent and the instance of each row.
            is_overtime: Whether all of the behavior's scored episodes have ended.
        """
        self._overtime += is_overtime
        self._steps += not is_overtime
        self._unfair |= self._games.sides_of(agents[row][0] for row in step.lost_rows)
        outcomes = self._games.observe(step, agents)
        void = [self._row_of(side) for side in outcomes.keys() & self._unfair]
        self._unfair -= outcomes.keys()
        playing = [self._row_of(side) for side in self._games.playing if side not in self._unfair]
        if playing and not self._sampler:
            agents_a_side = len(playing) / len(set(playing))
            self._sampler = EpisodeSampler(math.ceil(self._episodes / agents_a_side))
        if self._sampler:
            self._sampler.discard(void)
            ended = [self._row_of(side) for side in outcomes]
            rewards = np.zeros(len(self._rows))
            rewards[ended] = [DRAW if score is None else score for score in outcomes.values()]
            rows = np.arange(len(self._rows))
            self._sampler.add(rewards, np.isin(rows, ended), np.isin(rows, playing))

    def _row_of(self, side: Side) -> int:
        return self._rows.setdefault(side, len(self._rows))
