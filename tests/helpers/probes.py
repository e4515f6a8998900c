"""Scenes whose agents observe their own history, and an audit that checks envs against it.

The vector is laid out as in the outside players, so that one audit serves both.
"""

import time
import uuid

import numpy as np

from mla_gym import ActionSpec, Scene
from mla_gym.scenes import ImageSensor, StackingSensor, VectorSensor
from mla_gym.side_channels import RawBytesChannel

MIRROR = uuid.UUID("01234567-89ab-cdef-0123-456789abcdef")
INDEX, EPISODE, DECISIONS, ACTS, START, TOTAL, ECHO = range(7)


class Echo(Scene):
    """Four aligned agents: two end by the rules and two are cut off, each after its own time."""

    actions, period = ActionSpec(2), 5
    limits = ((12, False), (23, False), (17, True), (31, True))

    def build(self):
        count = len(self.limits)
        width = ECHO + self.actions.continuous_size + self.actions.discrete_size
        self.state, self.observed = np.zeros((count, width)), np.zeros(count, bool)
        self.state[:, INDEX] = range(count)
        sensors = self.sensors(VectorSensor(width, self.observe))
        name = type(self).__name__
        self.agents = self.add_agents(
            name, count, sensors, self.actions, decision_period=self.period
        )

    def sensors(self, vector):
        return [vector]

    def observe(self, rows):
        self.observed[rows] = True
        return self.state[rows]

    def on_episode_begin(self, agents, rows):
        self.state[rows, EPISODE] += 1
        self.state[rows, DECISIONS:] = self.observed[rows] = 0
        self.state[rows, START] = self.parameter("start", self.rng.random())

    def on_action(self, agents, rows, actions):
        flat = np.hstack(actions)
        reward = 1 + flat @ np.arange(1, flat.shape[1] + 1)
        self.state[rows, DECISIONS] += self.observed[rows]
        self.observed[rows] = False
        self.state[rows, ACTS] += 1
        self.state[rows, TOTAL] += reward
        self.state[rows, ECHO:] = flat
        agents.add_reward(rows, reward)
        self.record_stat("Probe/Acts", len(rows))
        for row in rows:
            if self.state[row, ACTS] == self.limits[row][0]:
                agents.end_episode(row, interrupted=self.limits[row][1])


class Spawning(Echo):
    """The last agent first appears on tick 19, when no slot is free."""

    def build(self):
        super().build()
        self.agents.disable(3)

    def update(self):
        if self.tick == 19:
            self.agents.enable(3)


class Late(Echo):
    """A second behavior, of one agent and other spaces, first appears on tick 99."""

    def build(self):
        super().build()
        sensor = VectorSensor(1, lambda rows: rows[:, None])
        self.boss = self.add_agents("Boss", 1, [sensor], ActionSpec(1), max_step=4)
        self.boss.disable(0)

    def on_episode_begin(self, agents, rows):
        if agents is self.agents:
            super().on_episode_begin(agents, rows)

    def on_action(self, agents, rows, actions):
        if agents is self.agents:
            super().on_action(agents, rows, actions)

    def update(self):
        if self.tick == 99:
            self.boss.enable(0)


class Pausing(Echo):
    """Stands still once, for as many seconds as the parameter "pause" says."""

    has_paused = False

    def update(self):
        if not self.has_paused and (seconds := self.parameter("pause", 0)):
            self.has_paused = True
            time.sleep(seconds)


class Desync(Echo):
    """Agents that decide on demand, each at its own pace."""

    actions, period = ActionSpec(1), None
    limits = ((13, False), (20, True), (5, True), (4, False))

    def on_reset(self):
        self.agents.request_decision(0)

    def update(self):
        self.agents.request_decision((self.tick + 1) % np.array([2, 3, 7, 5]) == [0, 1, 4, 2])


class Masked(Echo):
    actions, period = ActionSpec(0, (3, 2)), 1
    limits = ((6, False), (9, True))

    def action_mask(self, agents, rows):
        turn = self.state[rows, DECISIONS, None]
        return np.hstack([turn % 3 != np.arange(3), [True, False] | (turn % 2 == 0)])


class Mirror(Masked):
    """One agent, in a game that sends back whatever arrives on the channel `MIRROR`."""

    limits = ((6, False),)

    def build(self):
        super().build()
        channel = RawBytesChannel(MIRROR)
        channel.on_message_received = lambda message: channel.send_raw_data(message.buffer)
        self.add_side_channel(channel)


class Cameras(Echo):
    """One sensor of each encoding, with hybrid actions."""

    actions, period = ActionSpec(1, (2, 3)), 1
    limits = ((5, False), (8, True))

    def sensors(self, vector):
        def camera(name, channels, compressed=True):
            def read(rows):
                y, x, c = np.indices((6, 8, channels))
                image = (
                    50 * c + 7 * y + 3 * x + 11 * self.state[rows, ACTS, None, None, None]
                ) % 256
                return image.astype(np.uint8) if compressed else image / 255

            return ImageSensor(6, 8, channels, read, name=name, compressed=compressed)

        stacks = [StackingSensor(camera(name, n), 2) for name, n in (("Four", 4), ("Gray", 1))]
        return [camera("Color", 3), camera("Five", 5), camera("Raw", 2, False), *stacks, vector]


def vector_of(observation, width=0):
    """Return the newest frame of the last sensor."""
    last = list(observation.values())[-1] if isinstance(observation, dict) else observation
    return last[-width:]


def flat_action(action):
    return np.hstack(list(action.values()) if isinstance(action, dict) else [action])


def exact_sample(space, mask=None):
    """Sample an action in eighths, so that sums of rewards are exact."""
    action = space.sample(mask)
    if isinstance(action, dict):
        return action | {"continuous": np.round(8 * action["continuous"]) / 8}
    return np.round(8 * action) / 8 if np.asarray(action).dtype.kind == "f" else action


class Audit:
    """Checks each transition against the agent's own account of it.

    With `leaks`, later episodes may begin with reward that Unity carried over and never reported.
    """

    def __init__(self, width=0, leaks=False):
        self.width, self.leaks = width, leaks
        self.open, self.endings, self.transitions = {}, [], 0
        self.under_way = set()

    def act(self, agent, observation, action, *_):
        assert agent not in self.open, "asked again before its last action had an outcome"
        self.open[agent] = vector_of(observation, self.width).copy(), flat_action(action)

    def outcome(self, agent, observation, reward, terminated, truncated, *_):
        (before, action), now = self.open.pop(agent), vector_of(observation, self.width)
        assert now[:3].tolist() == [before[INDEX], before[EPISODE], before[DECISIONS] + 1]
        assert now[ECHO : ECHO + len(action)].tolist() == action.tolist()
        if agent in self.under_way:
            assert reward == now[TOTAL] - before[TOTAL]
        elif not self.leaks or before[EPISODE] == 1:
            assert reward == now[TOTAL]
        assert not (terminated and truncated)
        self.under_way.add(agent)
        self.transitions += 1
        if terminated or truncated:
            self.under_way.remove(agent)
            self.endings.append(
                (int(now[INDEX]), int(now[EPISODE]), int(now[ACTS]), bool(truncated))
            )

    def kinds_of_ending(self):
        assert len(set(self.endings)) == len(self.endings), "an ending was delivered twice"
        return {(index, acts, truncated) for index, _, acts, truncated in self.endings}


def audit_trajectories(trajectories):
    """Check each step against the agent's own account of it, and return the `Audit`."""
    audit = Audit(leaks=True)
    for trajectory in trajectories:
        agent, seen = trajectory.agent_id, trajectory.sensors[-1]
        actions = np.hstack(trajectory.choices[:2])
        assert len(seen) == len(trajectory.masks) == len(actions) + 1
        assert trajectory.starts_episode == (agent not in audit.under_way)
        assert trajectory.starts_episode == (seen[0, DECISIONS] == 0)
        for step, reward in enumerate(trajectory.own_rewards):
            is_last = step == len(trajectory) - 1
            ending = (trajectory.terminated and is_last, trajectory.truncated and is_last)
            audit.act(agent, seen[step], actions[step])
            audit.outcome(agent, seen[step + 1], Near(reward), *ending)
        if trajectory.behavior.startswith(("Striker", "Goalie")):  # who see their group's reward
            first = int(trajectory.starts_episode)
            paid = np.diff(seen[:, -1])
            assert trajectory.group_rewards[first:].tolist() == paid[first:].tolist()
    return audit


class Near(float):
    """Equals what a sum in float32 gives for it."""

    def __eq__(self, other):
        return abs(self - other) < 1e-3
