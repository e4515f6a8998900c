"""Small games for the trainer, each with one difficulty."""

import numpy as np

from mla_gym import ActionSpec, Scene, evaluate
from mla_gym.scenes import BufferSensor, ImageSensor, VectorSensor


class Aim(Scene):
    """One decision an episode: name the target. Random play earns about 0.4, and the best 1."""

    count = 16
    actions = ActionSpec(1)

    def build(self):
        self.target = np.zeros((self.count, 1))
        self.agents = self.add_agents("Aim", self.count, self.sensors(), self.actions)

    def sensors(self):
        return [VectorSensor(1, lambda rows: self.target[rows] * self.parameter("unit", 1))]

    def on_episode_begin(self, agents, rows):
        self.target[rows] = self.rng.choice([-0.6, 0.6], (len(rows), 1))

    def on_action(self, agents, rows, actions):
        agents.add_reward(rows, self.reward(rows, actions))
        self.record_stat("Level, in all", self.parameter("level", -1))
        agents.end_episode(rows)

    def reward(self, rows, actions):
        return 1 - np.abs(actions.continuous - self.target[rows])[:, 0]


class Forbidden(Aim):
    """Hybrid. The last choice pays most, and is masked from tick 20 on. The best then earns 2."""

    actions = ActionSpec(1, (3,))

    def action_mask(self, agents, rows):
        return np.tile([True, True, self.tick < 20], (len(rows), 1))

    def reward(self, rows, actions):
        choice = actions.discrete[:, 0]
        assert self.tick <= 20 or choice.max() < 2, "a masked action was taken"
        return (
            super().reward(rows, actions)
            + (choice == (self.target[rows, 0] > 0))
            + 3 * (choice == 2)
        )


class Choose(Aim):
    """Say on which side the target is. Random play earns 0.5."""

    actions = ActionSpec(0, (2,))

    def reward(self, rows, actions):
        return 1.0 * (actions.discrete[:, 0] == (self.target[rows, 0] > 0))


class InAGrid(Choose):
    """The side shows only in the last channel of a PNG grid that has more channels than rows."""

    def sensors(self):
        def read(rows):
            grid = np.zeros((len(rows), 4, 4, 6), np.uint8)
            grid[self.target[rows, 0] > 0, 1:, :, 5] = 255
            return grid

        return [ImageSensor(4, 4, 6, read)]


class InABuffer(Choose):
    """The side is that of the one marked row among several, in any place."""

    def sensors(self):
        def table(row):
            rows = np.c_[self.rng.choice([-0.6, 0.6], 4), -np.ones(4)][: self.rng.integers(1, 5)]
            rows[0] = self.target[row, 0], 1
            return self.rng.permutation(rows)

        return [BufferSensor(6, 2, lambda rows: list(map(table, rows)))]


class Recall(Choose):
    """The side shows at the first decision, and is asked for at the third."""

    def build(self):
        self.age = np.zeros((self.count, 1))
        super().build()

    def sensors(self):
        def read(rows):
            return np.c_[self.target[rows] * (self.age[rows] == 0), self.age[rows] == 2]

        return [VectorSensor(2, read)]

    def on_action(self, agents, rows, actions):
        self.age[rows] = (self.age[rows] + 1) % 3
        if not self.age[rows].any():
            super().on_action(agents, rows, actions)


class Shot(Recall):
    """The first choice counts, and is paid at the twelfth. Nothing shows it in between."""

    def sensors(self):
        def read(rows):
            return np.c_[self.target[rows] * (self.age[rows] == 0), self.age[rows] / 12]

        return [VectorSensor(2, read)]

    def on_action(self, agents, rows, actions):
        if not self.age.any():
            self.first_actions = actions
        self.age[rows] = (self.age[rows] + 1) % 12
        if not self.age.any():
            Choose.on_action(self, agents, rows, self.first_actions)


class TwoBehaviors(Aim):
    """A second behavior, with other spaces, first appears on tick 40."""

    def build(self):
        super().build()
        sensor = VectorSensor(2, lambda rows: np.ones((len(rows), 2)))
        self.bosses = self.add_agents("Boss/1", 8, [sensor], ActionSpec(0, (3,)), max_step=2)
        self.bosses.disable(slice(None))

    def update(self):
        if self.tick == 40:
            self.bosses.enable(slice(None))

    def on_episode_begin(self, agents, rows):
        if agents is self.agents:
            super().on_episode_begin(agents, rows)

    def on_action(self, agents, rows, actions):
        if agents is self.agents:
            super().on_action(agents, rows, actions)
        else:
            agents.add_reward(rows, actions.discrete[:, 0] / 4)


class Duel(Aim):
    """Two teams with different behaviors. The higher of their two numbers wins."""

    def build(self):
        sensor = VectorSensor(1, lambda rows: np.ones((len(rows), 1)))
        self.left = self.add_agents("Left", 8, [sensor], ActionSpec(1))
        self.right = self.add_agents("Right", 8, [sensor], ActionSpec(0, (2,)), team=1)
        self.numbers = {}

    def on_episode_begin(self, agents, rows):
        pass

    def on_action(self, agents, rows, actions):
        self.numbers[agents.team] = np.hstack(actions)[:, 0]

    def update(self):
        if self.numbers:
            lead = np.sign(self.numbers[0] - self.numbers[1] / 2)
            for team, reward in ((self.left, lead), (self.right, -lead)):
                team.add_reward(np.arange(8), reward)
                team.end_episode(np.arange(8))


class Everything(Forbidden):
    """Hybrid, in groups of four, with a camera, a buffer and a vector."""

    def build(self):
        super().build()
        self.agents.group_ids[:] = 1 + np.arange(self.count) // 4

    def sensors(self):
        return [*InAGrid.sensors(self), *InABuffer.sensors(self), *super().sensors()]


class Pairs(Scene):
    """Eight groups of two with one behavior. Each agent sees only whether it is the first."""

    def build(self):
        sensor = VectorSensor(1, lambda rows: np.array(rows)[:, None] % 2 == 0)
        self.agents = self.add_agents("Pair", 16, [sensor], ActionSpec(0, (2,)))
        self.agents.group_ids[:] = 1 + np.arange(16) // 2


class Favor(Pairs):
    """The first may pay 0.2 to earn the second 1. Those are own rewards, and the group has none."""

    def on_action(self, agents, rows, actions):
        helps = actions.discrete[::2, 0]
        agents.add_reward(rows[::2], -0.2 * helps)
        agents.add_reward(rows[1::2], helps)
        agents.end_episode(rows)


class Sacrifice(Pairs):
    """The first may die at once, for -0.2. Three decisions later, its group then earns 1."""

    def on_action(self, agents, rows, actions):
        if self.tick % 4 == 0:
            dying = rows[(rows % 2 == 0) & (actions.discrete[:, 0] == 1)]
            agents.add_reward(dying, -0.2)
            agents.disable(dying)
        elif self.tick % 4 == 3:
            dead = np.flatnonzero(~agents.enabled)
            agents.add_group_reward(dead + 1, 1)
            agents.end_episode(rows)
            agents.enable(dead)


class Steady(Scene):
    """Each episode has ten steps, and each step pays 1."""

    count = 4
    max_step = 10

    def sensors(self):
        return [VectorSensor(2, lambda rows: self.rng.random((len(rows), 2)))]

    def build(self):
        self.agents = self.add_agents(
            "Steady", self.count, self.sensors(), ActionSpec(1), max_step=self.max_step
        )

    def on_action(self, agents, rows, actions):
        agents.add_reward(rows, 1)


class Rout(Scene):
    """Team 0 wins each game, and the win is the own reward of one member of its group of three.

    Both groups pay a penalty for time, and lose a member early. Games differ in length.
    """

    def build(self):
        sensor = VectorSensor(1, lambda rows: np.ones((len(rows), 1)))
        self.teams = [self.add_agents("Rout", 3, [sensor], ActionSpec(1), team=n) for n in (0, 1)]
        for agents in self.teams:
            agents.group_ids[:] = 1 + agents.team
        self.began, self.due = 0, 5

    def on_reset(self):
        self.began = self.tick
        for agents in self.teams:
            agents.enable(slice(None))

    def on_action(self, agents, rows, actions):
        agents.add_group_reward(rows, -0.01)

    def update(self):
        age = self.tick - self.began
        for agents in self.teams:
            if age == 2:
                agents.disable(np.array([0]))
            elif age == self.due:
                agents.add_reward(np.array([1]), 1 - 2 * agents.team)
                agents.end_episode(np.array([1, 2]))
                agents.enable(np.array([0]))
        if age == self.due:
            self.began, self.due = self.tick, self.rng.integers(4, 30)


class Zoo(Scene):
    """A behavior for each kind of network. They see noise, and earn their first action."""

    def build(self):
        def vector(size):
            return VectorSensor(size, lambda rows: self.rng.normal(3, 2, (len(rows), size)))

        def camera(*shape):
            def film(rows):
                return self.rng.integers(256, size=(len(rows), *shape), dtype=np.uint8)

            return ImageSensor(*shape, film)

        hybrid = ActionSpec(2, (3, 2))
        cast = {
            "Dense": ([vector(3), vector(2)], hybrid),
            "Camera": ([vector(1), camera(20, 28, 1), vector(2)], ActionSpec(0, (3,))),
            "Flat": ([camera(4, 5, 3), vector(2)], ActionSpec(1)),
            "Recalling": ([vector(3)], hybrid),
            "Soft": ([vector(3)], hybrid),
            "SoftRecalling": ([vector(3)], ActionSpec(2)),
        }
        for name, (sensors, actions) in cast.items():
            self.add_agents(name, 4, sensors, actions, max_step=8)
        for team in (0, 1):
            self.add_agents("Team", 4, [vector(3)], hybrid, team=team).group_ids[:] = 1 + team

    def on_action(self, agents, rows, actions):
        agents.add_reward(rows, np.hstack(actions)[:, 0])
        if agents.group_ids.any() and self.tick % 8 == 0:
            agents.add_group_reward(rows, 1 - 2 * agents.team)
            agents.end_episode(rows)


def quick(trainer_type="ppo", steps=3000, hyperparameters=(), network=(), **behavior):
    """Return a config under which these games are learned in a second or two."""
    common = {"batch_size": 64, "learning_rate": 5e-3}
    own = {"buffer_size": 256}
    if trainer_type in ("sac", "dqn"):
        own = {"steps_per_update": 16, "init_entcoef": 0.05}
    settings = {
        "trainer_type": trainer_type,
        "max_steps": steps,
        "summary_freq": 1000,
        "hyperparameters": common | own | dict(hyperparameters),
        "network_settings": {"hidden_units": 32, **dict(network)},
    }
    return {"default_settings": settings | behavior}


def record(game, expert, path="Expert.demo", episodes=64, **options):
    """Let a policy play, and return its recording's path."""
    played = evaluate(game, fallback=expert, record=path, episodes=episodes, seed=0, **options)
    return str(played.recordings[0])


def forbidden_expert(observation):
    """Plays `Forbidden` as well as it can be played once its last choice is masked."""
    return {"continuous": observation, "discrete": int(observation[0] > 0)}
