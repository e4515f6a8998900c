"""TicTacToe: turn-based decisions on demand, with masks."""

import functools

import numpy as np

from mla_gym.scenes import canvas
from mla_gym.scenes.agents import Agents
from mla_gym.scenes.scene import Scene
from mla_gym.scenes.sensors import VectorSensor
from mla_gym.specs import ActionSpec
from mla_gym.steps import Actions, Array

_GRID = np.arange(9).reshape(3, 3)
_LINES = np.array([*_GRID, *_GRID.T, _GRID.diagonal(), np.fliplr(_GRID).diagonal()])


class TicTacToe(Scene):
    """Team 0 plays X and moves first, team 1 plays O. Each asks for a decision on its turn only.

    Observation: nine flags for the agent's own marks, then nine for the other's, row by row.
    Actions: the square to mark. Taken squares are masked, and choosing one loses the game.
    Reward: 1 for a win, -1 for a loss, 0 for a draw.
    """

    render_fps = 2

    def build(self) -> None:
        self._marks: Array = np.zeros((self.num_areas, 2, 9), bool)
        self._teams = [
            self.add_agents(
                "TicTacToe",
                self.num_areas,
                [VectorSensor(18, functools.partial(self._observe, team))],
                ActionSpec(0, (9,)),
                team=team,
                decision_period=None,
            )
            for team in (0, 1)
        ]

    def _observe(self, team: int, rows: Array) -> Array:
        return np.hstack([self._marks[rows, team], self._marks[rows, 1 - team]])

    def on_reset(self) -> None:
        self._marks[:] = False
        self._teams[0].request_decision(slice(None))

    def action_mask(self, agents: Agents, rows: Array) -> Array:
        free: Array = self._marks[rows].sum(axis=1) == 0
        return free

    def on_action(self, agents: Agents, rows: Array, actions: Actions) -> None:
        square = actions.discrete[:, 0]
        foul = self._marks[rows, :, square].any(axis=1)
        self._marks[rows[~foul], agents.team, square[~foul]] = True
        won = self._marks[rows, agents.team][:, _LINES].all(axis=2).any(axis=1)
        outcome = won.astype(int) - foul
        agents.add_reward(rows, outcome)
        self._teams[1 - agents.team].add_reward(rows, -outcome)
        over = rows[won | foul | (self._marks[rows].sum(axis=(1, 2)) == 9)]
        for team in self._teams:
            team.end_episode(over)
        self._marks[over] = False

    def update(self) -> None:
        # X moves on even ticks and O on odd ones, so X decides on all boards together.
        team = (self.tick + 1) % 2
        moves = self._marks.sum(axis=(1, 2))
        self._teams[team].request_decision(moves % 2 == team)

    def render(self) -> Array:
        picture = canvas.Canvas(self.num_areas, 240, most=6, columns=3)
        for area in picture.areas():
            for square, (x, o) in enumerate(self._marks[area].T):
                centre = np.array([square % 3 - 1, 1 - square // 3]) * 0.6
                picture.box(centre, 0.28, 0.28, canvas.SLATE)
                if x:
                    picture.cross(centre, 0.14, canvas.BLUE)
                if o:
                    picture.disc(centre, 0.2, canvas.ORANGE)
                    picture.disc(centre, 0.115, canvas.SLATE)
        return picture.pixels()
