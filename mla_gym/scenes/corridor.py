"""Corridor: a cue that must be remembered."""

import numpy as np

from mla_gym.scenes import canvas
from mla_gym.scenes.agents import Agents
from mla_gym.scenes.scene import Scene
from mla_gym.scenes.sensors import VectorSensor
from mla_gym.specs import ActionSpec
from mla_gym.steps import Actions, Array

_CELLS, _CELLS_IN_SIGHT = 4, 2
_FORWARD = 0


class Corridor(Scene):
    """Each of 16 agents passes a sign that points left or right, and must turn so at the far end.

    The sign is out of sight for the last two cells, so it takes three stacked frames or a memory.

    Observation: the agent's cell, one-hot, then the sign, one-hot while in sight.
    Actions: forward, left, right. Turning does nothing before the end, nor forward at it.
    Reward: 1 for the right turn, -1 for the wrong one, -0.01 otherwise, for at most 20 moves.
    """

    num_areas = 16
    render_fps = 4

    def build(self) -> None:
        self._cell = np.zeros(self.num_areas, int)
        self._sign = np.zeros(self.num_areas, int)
        sensors = [VectorSensor(_CELLS + 2, self._observe)]
        self.add_agents("Corridor", self.num_areas, sensors, ActionSpec(0, (3,)), max_step=20)

    def _observe(self, rows: Array) -> Array:
        in_sight = self._cell[rows, None] < _CELLS_IN_SIGHT
        return np.hstack([np.eye(_CELLS)[self._cell[rows]], np.eye(2)[self._sign[rows]] * in_sight])

    def on_episode_begin(self, agents: Agents, rows: Array) -> None:
        self._cell[rows] = 0
        self._sign[rows] = self.rng.integers(2, size=len(rows))

    def on_action(self, agents: Agents, rows: Array, actions: Actions) -> None:
        move, at_end = actions.discrete[:, 0], self._cell[rows] == _CELLS - 1
        turned, right = at_end & (move != _FORWARD), move - 1 == self._sign[rows]
        self._cell[rows] += ~at_end & (move == _FORWARD)
        agents.add_reward(rows, np.where(turned, np.where(right, 1, -1), -0.01))
        agents.end_episode(rows[turned])

    def render(self) -> Array:
        picture = canvas.Canvas(self.num_areas, 160, most=12, columns=4)
        heights = np.linspace(-0.66, 0.66, _CELLS)
        for area in picture.areas():
            for cell, y in enumerate(heights):
                light = 0.25 if cell < _CELLS_IN_SIGHT else 0
                picture.box((0, y), 0.2, 0.2, canvas.blend(canvas.SLATE, canvas.GOLD, light))
            side = 2 * self._sign[area] - 1
            picture.box((0.44 * side, 0.66), 0.2, 0.2, canvas.GREEN)
            picture.box((-0.44 * side, 0.66), 0.2, 0.2, canvas.RED)
            color = canvas.GOLD if self._cell[area] < _CELLS_IN_SIGHT else canvas.SLATE
            arrow = np.array([(0.35, -0.28), (0.68, -0.44), (0.35, -0.6)]) * [side, 1]
            picture.polygon(arrow, color)
            picture.disc((0, heights[self._cell[area]]), 0.14, canvas.BLUE)
        return picture.pixels()
