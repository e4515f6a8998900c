"""BalanceBall: a twin of Unity's 3DBall, close enough for Unity's own model to play it."""

import math

import numpy as np

from mla_gym.scenes import canvas
from mla_gym.scenes.agents import Agents
from mla_gym.scenes.scene import Scene
from mla_gym.scenes.sensors import VectorSensor
from mla_gym.specs import ActionSpec
from mla_gym.steps import ALL, Actions, Array

_TICK = 0.02
_TURN = math.radians(2)
_MAX_TILT = 2 * math.asin(0.25)  # where the quaternion's component is 0.25
_ROLLING_HEIGHT, _DROP_HEIGHT, _EDGE = 3.0, 4.0, 3.0
_SPIN_SHARE = 2 / 7  # of the pull along the slope, which goes into turning a solid ball
_BALL_RADIUS = 0.5
_START_SPREAD = np.array([[math.radians(10)]] * 2 + [[1.5]] * 2)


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
        self._state = np.zeros((8, self.num_areas), np.float32)
        self._tilt, self._position, self._velocity = np.split(self._state, [2, 5])
        self._pull = np.zeros(self.num_areas, np.float32)
        sensors = [VectorSensor(8, self._observe)]
        self.add_agents(
            "BalanceBall", self.num_areas, sensors, ActionSpec(2), decision_period=5, max_step=5000
        )

    def _observe(self, rows: Array) -> Array:
        state = self._state.take(rows, axis=1)
        state[:2] = np.sin(state[:2] / 2)
        return state.T

    def on_episode_begin(self, agents: Agents, rows: Array) -> None:
        start = np.zeros((8, len(rows)), np.float32)
        start[[0, 1, 2, 4]] = self.rng.uniform(-1, 1, (4, len(rows))) * _START_SPREAD
        start[3] = _DROP_HEIGHT
        self._state[:, rows] = start
        self._pull[rows] = self.parameter("gravity", 9.81) * _TICK

    def on_action(self, agents: Agents, rows: Array, actions: Actions) -> None:
        tilt, position, velocity = self._tilt, self._position, self._velocity  # all agents act
        tilt += _TURN * _clip(actions.continuous, 1).T
        tilt[:] = _clip(tilt, _MAX_TILT)
        normal = _normal(tilt)
        velocity[1] -= self._pull
        position += _TICK * velocity
        depth = np.maximum(_ROLLING_HEIGHT - np.einsum("ij,ij->j", normal, position), 0)
        position += normal * depth
        touching = np.sign(depth)
        spin = _SPIN_SHARE * self._pull * touching
        impact = np.minimum(np.einsum("ij,ij->j", normal, velocity), 0) * touching
        velocity -= normal * (impact + spin * normal[1])
        velocity[1] += spin
        agents.add_reward(ALL, 0.02)
        distance = np.abs(position[::2])
        fallen = np.flatnonzero(np.maximum(distance[0], distance[1]) > _EDGE)
        if len(fallen):
            agents.set_reward(fallen, -1)
            agents.end_episode(fallen)

    def render(self) -> Array:
        picture = canvas.Canvas(self.num_areas, 160, most=12, columns=4)
        for area, normal in zip(picture.areas(), _normal(self._tilt).T, strict=False):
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


def _clip(values: Array, limit: float) -> Array:
    clipped: Array = np.minimum(np.maximum(values, -limit), limit)  # np.clip is slower
    return clipped


def _normal(tilt: Array) -> Array:
    """Return the platforms' up vectors. Turning about z lifts +x, and about x lowers +z."""
    sine, cosine = np.sin(tilt), np.cos(tilt)
    return np.array([-sine[0], cosine[0] * cosine[1], cosine[0] * sine[1]])


def _project(points: Array) -> Array:
    """Map points of an area to its tile, as seen from the front, a little above and aside."""
    flat: Array = points @ np.array([[0.22, -0.03], [0, 0.21], [0.07, 0.1]]) - [0, 0.35]
    return flat
