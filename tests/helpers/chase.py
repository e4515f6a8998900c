"""A small game of reaching a target, the same with beginners' mistakes, and sound look-alikes."""

import numpy as np

from mla_gym import ActionSpec, Scene
from mla_gym.scenes import BufferSensor, StackingSensor, VectorSensor


class Walk(Scene):
    """Walk along a line to the middle. Random play earns about 0, and the best about 0.97."""

    count = 16
    max_step = 30
    decision_period = 1
    actions = ActionSpec(1)

    def build(self):
        self.x = np.zeros((self.count, 1))
        timing = {"max_step": self.max_step, "decision_period": self.decision_period}
        self.add_agents("Walk", self.count, self.sensors(), self.actions, **timing)

    def sensors(self):
        return [VectorSensor(1, lambda rows: self.x[rows])]

    def on_episode_begin(self, agents, rows):
        self.x[rows, 0] = self.rng.choice([-1, 1], len(rows)) * self.rng.uniform(0.3, 1, len(rows))

    def on_action(self, agents, rows, actions):
        self.x[rows] += 0.2 * self.push(actions)
        distance = np.abs(self.x[rows, 0])
        agents.add_reward(rows, self.reward(distance))
        agents.end_episode(rows[self.is_over(distance)])

    def push(self, actions):
        return actions.continuous[:, :1].clip(-1, 1)

    def reward(self, distance):
        return np.where(distance < 0.1, 1, -0.01)

    def is_over(self, distance):
        return distance < 0.1


def filled(size, value, **options):
    return VectorSensor(size, lambda rows: np.tile(value, (len(rows), 1)), **options)


class Blind(Walk):
    def sensors(self):
        return [filled(2, [0, 0])]


class BlindWithAStack(Walk):
    def sensors(self):
        return [StackingSensor(filled(1, [0.4]), 3)]


class OneSensorStuck(Walk):
    def sensors(self):
        return [*super().sensors(), filled(2, [0.3, 7], name="Enemy")]


class FarFromTheOrigin(Walk):
    def sensors(self):
        return [VectorSensor(2, lambda rows: np.c_[self.x[rows], self.x[rows] - 150])]


class Unpaid(Walk):
    def reward(self, distance):
        return 0 * distance


class OnlyTheClock(Walk):
    """The goal is out of reach, and the last step of an episode is shorter than the others."""

    decision_period = 4

    def reward(self, distance):
        return 0 * distance - 0.01

    def is_over(self, distance):
        return distance < 0


class Endless(Walk):
    count = 2
    max_step = 0

    def is_over(self, distance):
        return distance < 0


class CheapFall(Walk):
    decision_period = 2

    def reward(self, distance):
        return np.where(distance < 0.1, 1, -0.5)

    def is_over(self, distance):
        return (distance < 0.1) | (distance > 1.1)


class Unwired(Walk):
    def push(self, actions):
        return self.rng.uniform(-1, 1, (len(actions.continuous), 1))


# Sound games that look like one of those.


class QuietSensors(Walk):
    def sensors(self):
        return [
            VectorSensor(4, lambda rows: np.c_[self.x[rows], np.zeros((len(rows), 3))]),
            filled(6, [0, 1, 1, 0, 1, 1], name="Rays"),
            filled(3, [0, 1, 0], name="Role"),
            filled(1, [0.7], name="Goal", goal=True),
            BufferSensor(3, 2, lambda rows: np.zeros((len(rows), 3, 2))),
        ]


class OneGlitch(Walk):
    def sensors(self):
        return [VectorSensor(1, lambda rows: self.x[rows] + 1e5 * (self.tick == 7))]


class Survival(Walk):
    def reward(self, distance):
        return 0 * distance + 0.1

    def is_over(self, distance):
        return distance > 1.1


class RaceAgainstTime(Walk):
    """Only the goal ends an episode early, and its prize may or may not outweigh a step's cost."""

    decision_period = 3

    def reward(self, distance):
        return np.where(distance < 0.1, 1, -1)


class RaceWithoutAPrize(Walk):
    def reward(self, distance):
        return 0 * distance - 1


class CostlyFall(CheapFall):
    def reward(self, distance):
        return np.where(distance > 1.1, -30, super().reward(distance))


class LongAndPaidAtTheEnd(Endless):
    max_step = 2500

    def reward(self, distance):
        return distance * (self.tick % self.max_step == 0)


class PaidOnlyAtTheGoal(Walk):
    """Each episode earns 1, and only the discount tells a quick one from a slow one."""

    max_step = 0

    def reward(self, distance):
        return 1.0 * (distance < 0.1)


class ManyQuickFailures(Walk):
    """The first hundred episodes to end have all earned 0. Rewards come later, to the others."""

    count = 400
    max_step = 400

    def on_action(self, agents, rows, actions):
        self.x[rows] += 0.01 * self.push(actions)
        agents.add_reward(rows, (self.tick > 350) * self.x[rows, 0])
        agents.end_episode(rows[(rows % 2 == 0) & (self.tick == 3)])


class OwnTimer(Walk):
    """A timer calls EndEpisode, so no agent can end an episode early by failing."""

    max_step = 0

    def build(self):
        super().build()
        self.age = np.zeros(self.count)

    def on_episode_begin(self, agents, rows):
        super().on_episode_begin(agents, rows)
        self.age[rows] = 0

    def on_action(self, agents, rows, actions):
        self.age[rows] += 1
        super().on_action(agents, rows, actions)
        agents.end_episode(rows[self.age[rows] == 30])

    def reward(self, distance):
        return np.where(distance < 0.1, 1, -0.5)
