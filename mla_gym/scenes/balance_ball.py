"""BalanceBall: a twin of Unity's 3DBall, close enough for Unity's own model to play it."""

import math

import numpy as np

from mla_gym.scenes import canvas
from mla_gym.scenes.agents import Agents
from mla_gym.scenes.scene import Scene
from mla_gym.scenes.sensors import VectorSensor
from mla_gym.specs import ActionSpec
from mla_gym.steps import ALL, Actions, Array

_PERIOD = 5
_ROLLING_HEIGHT, _DROP_HEIGHT, _EDGE, _BALL_RADIUS = 3.0, 4.0, 3.0, 0.5
_ROLLING_SHARE = 5 / 7  # of gravity moves a rolling solid ball; the rest turns it
_START_SPREAD = np.array([[math.radians(10)]] * 2 + [[1.5], [0], [1.5]], np.float32)

# As arrays, which NumPy need not convert on every use.
_TICK, _TURN, _ZERO = (np.array(value, np.float32) for value in (0.02, math.radians(2), 0))
_MAX_TILT = np.array(2 * math.asin(0.25), np.float32)  # a quaternion component of 0.25
_MIN_TILT = np.negative(_MAX_TILT)
_AT_REST = np.array([[_ROLLING_HEIGHT], [0]], np.float32)  # position and velocity along the normal
_SUM = np.ones(3, np.float32)  # a product with it adds up three rows faster than `sum`


class BalanceBall(Scene):
    """Each of 12 agents tilts a platform to keep a ball on it.

    Observation: the platform's quaternion z and x, then the ball's position and velocity.
    Actions: turn about z and about x, by up to 2 degrees a tick. An agent decides every 5 ticks.
    Reward: 0.1 a decision for at most 1000 decisions, and -1 when the ball falls off.
    Parameter: `gravity` (9.81).
    """

    num_areas = 12

    def build(self) -> None:
        # One row a quantity, so that each is contiguous. Axes are Unity's: y points up.
        self._state = np.zeros((12, self.num_areas), np.float32)
        self._tilt, motion, self._turn, pulls = np.split(self._state, [2, 8, 10])
        self._motion = motion.reshape(2, 3, -1)
        self._position, self._velocity = self._motion
        self._falling_pull, self._rolling_pull = pulls
        self._touching = np.zeros(self.num_areas, bool)
        self._normal = np.zeros((3, self.num_areas), np.float32)
        sensors = [VectorSensor(8, self._observe)]
        self.add_agents(
            "BalanceBall",
            self.num_areas,
            sensors,
            ActionSpec(2),
            decision_period=_PERIOD,
            max_step=5000,
        )

    def _observe(self, rows: Array) -> Array:
        state = self._state[:8].take(rows, axis=1)
        np.sin(state[:2] / 2, out=state[:2])
        return state.T

    def on_episode_begin(self, agents: Agents, rows: Array) -> None:
        pull = self.parameter("gravity", 9.81) * float(_TICK)
        start = np.zeros((12, len(rows)), np.float32)
        start[:5] = self.rng.uniform(-1, 1, (5, len(rows))) * _START_SPREAD
        start[3], start[10], start[11] = _DROP_HEIGHT, pull, _ROLLING_SHARE * pull
        self._state[:, rows], self._touching[rows] = start, False

    def on_action(self, agents: Agents, rows: Array, actions: Actions) -> None:
        tilt, position, velocity = self._tilt, self._position, self._velocity  # all agents act
        if self.tick % _PERIOD == 0:  # in between, an action repeats or, after an ending, is zero
            np.multiply(actions.continuous.clip(-1, 1).T, _TURN, out=self._turn)
        np.maximum(np.minimum(tilt + self._turn, _MAX_TILT), _MIN_TILT, out=tilt)
        normal = self._update_normal()
        velocity[1] -= np.where(self._touching, self._rolling_pull, self._falling_pull)
        position += _TICK * velocity
        # A ball that has sunk in is lifted out along the normal, and loses its speed into it.
        excess = np.maximum(_AT_REST - _SUM @ (normal * self._motion), _ZERO)
        self._touching = excess[0] > _ZERO
        excess[1] *= self._touching
        self._motion += normal * excess[:, None]
        agents.add_reward(ALL, 0.02)
        distance = np.abs(position)
        (fallen,) = (np.maximum(distance[0], distance[2]) > _EDGE).nonzero()
        if len(fallen):
            agents.set_reward(fallen, -1)
            agents.end_episode(fallen)

    def _update_normal(self) -> Array:
        """Return the platforms' up vectors. Turning about z lifts +x, and about x lowers +z."""
        sine, cosine, normal = np.sin(self._tilt), np.cos(self._tilt), self._normal
        np.negative(sine[0], out=normal[0])
        np.multiply(cosine[0], cosine[1], out=normal[1])
        np.multiply(cosine[0], sine[1], out=normal[2])
        return normal

    def render(self) -> Array:
        picture = canvas.Canvas(self.num_areas, 160, most=12, columns=4)
        for area, normal in zip(picture.areas(), self._update_normal().T, strict=False):
            across = np.cross(normal, [0, 0, 1])
            across /= np.linalg.norm(across)
            along = np.cross(across, normal)
            surface = normal * (_ROLLING_HEIGHT - _BALL_RADIUS)
            signs = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
            top = surface + 2.7 * (signs[:, :1] * across + signs[:, 1:] * along)
            foot = _project(np.array([0, -1.4, 0]))
            picture.disc(foot, 0.3, canvas.SLATE, squash=0.4)
            picture.line([foot, _project(np.zeros(3)), _project(surface)], canvas.STEEL, 0.09)
            side = canvas.blend(canvas.BLUE, canvas.NIGHT, 0.5)
            for edge in zip(top, np.roll(top, 1, axis=0), strict=True):
                picture.polygon(_project(np.array([*edge, *(edge[::-1] - 0.35 * normal)])), side)
            picture.polygon(_project(top), canvas.BLUE)
            ball = self._position[:, area]
            shadow = ball - normal * (normal @ ball - _ROLLING_HEIGHT + _BALL_RADIUS)
            picture.disc(_project(shadow), 0.11, side, squash=0.5)
            picture.disc(_project(ball), 0.12, canvas.ORANGE)
            picture.disc(_project(ball) + np.array([-0.035, 0.04]), 0.035, canvas.GOLD)
        return picture.pixels()


def _project(points: Array) -> Array:
    """Map points of an area to its tile, as seen from the front, a little above and aside."""
    flat: Array = points @ np.array([[0.22, -0.03], [0, 0.21], [0.07, 0.1]]) - [0, 0.35]
    return flat
