"""Arena: two teams, hybrid actions, a buffer sensor, group rewards and knock-outs."""

import functools

import numpy as np

from mla_gym.scenes import canvas
from mla_gym.scenes.agents import Agents
from mla_gym.scenes.scene import Scene
from mla_gym.scenes.sensors import BufferSensor, VectorSensor
from mla_gym.specs import ActionSpec
from mla_gym.steps import ALL, Actions, Array

_TEAM_SIZE, _PERIOD, _ROUND_TICKS = 2, 2, 120
_SPEED, _HILL_RADIUS, _STRIKE_RANGE, _SIGHT = 0.04, 0.3, 0.3, 1.2
_RECHARGE_TICKS = 16


class Arena(Scene):
    """Two teams of two fight for a hill, in each of 4 areas. The team that holds it longer wins.

    Each team sees the field as if it started on the left, so one policy can play both.

    Observations: a buffer of the others in sight (offset, foe or friend, charge), teammate first;
    and a vector of the own position, charge, time left and lead.
    Actions: two continuous to move, and a branch to strike, masked while recharging. A strike
    knocks out foes within reach: their episodes end, and they return at their base under new ids.
    Reward: 0.01 a tick on the hill and 0.2 a knock-out; -0.2 for being knocked out. After 60
    decisions the winning group gets 1 and the other -1.
    Parameter: `respawn_ticks` (0). Above 1, the knocked-out miss decisions, so that the vector
    envs need `unaligned="pad"`.
    """

    num_areas = 4
    render_fps = 15

    def build(self) -> None:
        count = self.num_areas * _TEAM_SIZE
        self._area = np.arange(count) // _TEAM_SIZE
        self._position = np.zeros((2, count, 2))  # team, row, xy; each in its own team's frame
        self._recharge = np.zeros((2, count), int)
        self._away = np.zeros((2, count), int)
        self._striking = np.zeros((2, count), bool)
        self._score = np.zeros((2, self.num_areas))
        self._teams = []
        for team in (0, 1):
            sensors = [
                BufferSensor(2 * _TEAM_SIZE - 1, 4, functools.partial(self._others, team)),
                VectorSensor(5, functools.partial(self._own_state, team)),
            ]
            actions = ActionSpec(2, (2,))
            agents = self.add_agents(
                "Arena", count, sensors, actions, team=team, decision_period=_PERIOD
            )
            agents.group_ids[:] = 1 + 2 * self._area + team
            self._teams.append(agents)

    def _own_state(self, team: int, rows: Array) -> Array:
        lead = (self._score[team] - self._score[1 - team])[self._area[rows]] / _ROUND_TICKS
        time_left = np.full(len(rows), 1 - self.tick % _ROUND_TICKS / _ROUND_TICKS)
        charge = 1 - self._recharge[team, rows] / _RECHARGE_TICKS
        return np.column_stack([self._position[team, rows], charge, time_left, lead])

    def _others(self, team: int, rows: Array) -> Array:
        first = rows - rows % _TEAM_SIZE
        who = np.column_stack([rows ^ 1, first, first + 1])
        side = np.array([team, 1 - team, 1 - team])
        foe = np.array([-1, 1, 1])
        offset = -foe[:, None] * self._position[side, who] - self._position[team, rows, None]
        charge = 1 - self._recharge[side, who] / _RECHARGE_TICKS
        table = np.dstack([offset, np.broadcast_to(foe, who.shape), charge])
        seen = self._enabled()[side, who] & (np.linalg.norm(offset, axis=-1) < _SIGHT)
        seen_first = np.argsort(~seen, axis=1, kind="stable")[..., None]
        return np.take_along_axis(table * seen[..., None], seen_first, axis=1)

    def _enabled(self) -> Array:
        return np.array([agents.enabled for agents in self._teams])

    def on_reset(self) -> None:
        self._score[:] = 0
        for agents in self._teams:
            agents.enable(ALL)

    def on_episode_begin(self, agents: Agents, rows: Array) -> None:
        spot = self.rng.uniform([-0.95, -0.8], [-0.8, 0.8], (len(rows), 2))
        self._position[agents.team, rows] = spot
        self._recharge[agents.team, rows] = self._striking[agents.team, rows] = 0

    def action_mask(self, agents: Agents, rows: Array) -> Array:
        return np.column_stack([np.ones(len(rows)), self._recharge[agents.team, rows] == 0])

    def on_action(self, agents: Agents, rows: Array, actions: Actions) -> None:
        team = agents.team
        moved = self._position[team, rows] + _SPEED * np.clip(actions.continuous, -1, 1)
        self._position[team, rows] = np.clip(moved, -1, 1)
        # Strikes fall on a decision's first tick, so the fallen are back before the next one.
        ready = (self._recharge[team, rows] == 0) & (self.tick % _PERIOD == 0)
        self._striking[team, rows] = ready & (actions.discrete[:, 0] == 1)

    def update(self) -> None:
        self._recharge = np.where(
            self._striking, _RECHARGE_TICKS, np.maximum(self._recharge - 1, 0)
        )
        holding = self._enabled() & (np.linalg.norm(self._position, axis=-1) < _HILL_RADIUS)
        self._score += holding.reshape(2, -1, _TEAM_SIZE).sum(axis=-1)
        for agents in self._teams:
            agents.add_reward(holding[agents.team], 0.01)
        ticks_left = _ROUND_TICKS - 1 - self.tick % _ROUND_TICKS
        if ticks_left >= _PERIOD and self._striking.any():
            self._resolve_strikes()
        self._striking[:] = False
        if not ticks_left:
            self._end_round()
        for agents in self._teams:
            agents.enable(self._away[agents.team] <= 0)
        self._away -= 1

    def _resolve_strikes(self) -> None:
        by_area = (2, self.num_areas, _TEAM_SIZE)
        position = self._position.reshape(*by_area, 2)
        striking, enabled = self._striking.reshape(by_area), self._enabled().reshape(by_area)
        # Axes: the striker's team, area, striker, target. The frames mirror each other, hence +.
        distance = np.linalg.norm(position[:, :, :, None] + position[::-1, :, None], axis=-1)
        hit = (distance < _STRIKE_RANGE) & striking[..., None] & enabled[::-1, :, None]
        fallen = hit.any(axis=2)[::-1].reshape(2, -1)
        for agents in self._teams:
            agents.add_reward(
                ALL, 0.2 * (hit[agents.team].sum(axis=-1).ravel() - fallen[agents.team])
            )
            agents.disable(fallen[agents.team])
        self._away[fallen] = self.parameter("respawn_ticks", 0)

    def _end_round(self) -> None:
        outcome = np.sign(self._score - self._score[::-1])
        for won in outcome[0] > 0:
            self.record_stat("Arena/Team0Wins", float(won))
        for agents in self._teams:
            agents.add_group_reward(ALL, outcome[agents.team, self._area])
            agents.end_episode(ALL)
        self._score[:] = self._away[:] = 0

    def render(self) -> Array:
        picture = canvas.Canvas(self.num_areas, 260, most=4, columns=2)
        colors, scale = (canvas.BLUE, canvas.ORANGE), 0.8
        for area in picture.areas():
            picture.box((0, 0), 0.88, 0.88, canvas.SLATE)
            picture.disc((0, 0), _HILL_RADIUS * scale, canvas.blend(canvas.SLATE, canvas.GOLD, 0.3))
            players = [
                (team, row, self._position[team, row] * scale * (1 - 2 * team))
                for team, agents in enumerate(self._teams)
                for row in np.flatnonzero((self._area == area) & agents.enabled)
            ]
            for team, row, spot in players:
                if self._recharge[team, row] > _RECHARGE_TICKS - 2 * _PERIOD:
                    flash = canvas.blend(canvas.SLATE, colors[team], 0.35)
                    picture.disc(spot, _STRIKE_RANGE * scale, flash)
            for team, row, spot in players:
                picture.disc(spot, 0.07, colors[team])
                if not self._recharge[team, row]:
                    picture.disc(spot, 0.03, canvas.WHITE)
            for team, side in enumerate((-1, 1)):
                length = 0.86 * self._score[team, area] / (_ROUND_TICKS * _TEAM_SIZE)
                bar = [(side * 0.86, 0.94), (side * (0.86 - length), 0.94)]
                picture.line(bar, colors[team], 0.05)
        return picture.pixels()
