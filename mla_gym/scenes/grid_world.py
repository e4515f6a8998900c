"""GridWorld: a camera, a goal signal and masked moves."""

import numpy as np

from mla_gym.scenes import canvas
from mla_gym.scenes.agents import Agents
from mla_gym.scenes.scene import Scene
from mla_gym.scenes.sensors import ImageSensor, VectorSensor
from mla_gym.specs import ActionSpec
from mla_gym.steps import Actions, Array

_SIZE, _CELL_PIXELS = 5, 8
_MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])  # as (row, column)
_CAMERA_COLORS = np.array([(0, 0, 255), (0, 255, 0), (255, 0, 0)], np.uint8)


class GridWorld(Scene):
    """Each of 16 agents walks a 5 x 5 board to one of two targets, and must avoid the other.

    Observations: a 40 x 40 picture from above (agent blue, targets green and red), and a one-hot
    goal signal that asks for green or red.
    Actions: up, down, left, right. Moves off the board are masked.
    Reward: 1 for the right target, -1 for the wrong one. Any other move costs 0.01, and earns 0.1
    if it comes closer or loses 0.1 if it strays. An episode has at most 30 moves.
    """

    num_areas = 16
    render_fps = 4

    def build(self) -> None:
        self._cells = np.zeros((self.num_areas, 3, 2), int)  # agent, green, red
        self._goal = np.zeros(self.num_areas, int)
        side = _SIZE * _CELL_PIXELS
        sensors = [
            ImageSensor(side, side, 3, self._photograph),
            VectorSensor(2, lambda rows: np.eye(2)[self._goal[rows]], name="Goal", goal=True),
        ]
        self.add_agents("GridWorld", self.num_areas, sensors, ActionSpec(0, (4,)), max_step=30)

    def _photograph(self, rows: Array) -> Array:
        boards = np.zeros((len(rows), _SIZE, _SIZE, 3), np.uint8)
        for piece, color in enumerate(_CAMERA_COLORS):
            boards[np.arange(len(rows)), *self._cells[rows, piece].T] += color
        return boards.repeat(_CELL_PIXELS, axis=1).repeat(_CELL_PIXELS, axis=2)

    def on_episode_begin(self, agents: Agents, rows: Array) -> None:
        squares = self.rng.random((len(rows), _SIZE**2)).argsort(axis=1)[:, :3]
        self._cells[rows] = np.stack(np.divmod(squares, _SIZE), axis=-1)
        self._goal[rows] = self.rng.integers(2, size=len(rows))

    def action_mask(self, agents: Agents, rows: Array) -> Array:
        reached = self._cells[rows, :1] + _MOVES
        allowed: Array = ((reached >= 0) & (reached < _SIZE)).all(axis=-1)
        return allowed

    def on_action(self, agents: Agents, rows: Array, actions: Actions) -> None:
        distance = self._distance(rows)
        moved = self._cells[rows, 0] + _MOVES[actions.discrete[:, 0]]
        self._cells[rows, 0] = np.clip(moved, 0, _SIZE - 1)
        on_target = (self._cells[rows, 1:] == self._cells[rows, :1]).all(axis=-1)
        arrived, right = on_target.any(axis=1), on_target[np.arange(len(rows)), self._goal[rows]]
        progress = 0.1 * (distance - self._distance(rows)) - 0.01
        agents.add_reward(rows, np.where(arrived, np.where(right, 1, -1), progress))
        for success in right[arrived]:
            self.record_stat("GridWorld/RightTarget", float(success))
        agents.end_episode(rows[arrived])

    def _distance(self, rows: Array) -> Array:
        offset = self._cells[rows, 1 + self._goal[rows]] - self._cells[rows, 0]
        moves: Array = np.abs(offset).sum(axis=1)
        return moves

    def render(self) -> Array:
        picture = canvas.Canvas(self.num_areas, 160, most=12, columns=4)
        pitch = 1.7 / _SIZE
        for area in picture.areas():
            goal = (canvas.GREEN, canvas.RED)[self._goal[area]]
            picture.box((0, 0), 0.92, 0.92, canvas.blend(canvas.NIGHT, goal, 0.3))
            for square in np.ndindex(_SIZE, _SIZE):
                centre = (np.array(square) - _SIZE // 2) * pitch
                picture.box(centre, 0.46 * pitch, 0.46 * pitch, canvas.SLATE)
            agent, green, red = (self._cells[area, :, ::-1] - _SIZE // 2) * [pitch, -pitch]
            picture.cross(green, 0.08, canvas.GREEN, upright=True)
            picture.cross(red, 0.08, canvas.RED)
            picture.disc(agent, 0.13, canvas.BLUE)
            picture.disc(agent, 0.055, goal)
        return picture.pixels()
