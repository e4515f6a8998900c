"""A scene of your own. Also try: mla-gym train examples/custom_scene.py:Chase"""

import gymnasium as gym
import numpy as np

import mla_gym
from mla_gym.scenes import Scene, VectorSensor


class Chase(Scene):
    """Each agent steers toward a target on a plane."""

    num_areas = 8

    def build(self):
        self.offset = np.zeros((self.num_areas, 2))
        sensors = [VectorSensor(2, lambda rows: self.offset[rows])]
        actions = mla_gym.ActionSpec(continuous_size=2)
        self.add_agents("Chase", self.num_areas, sensors, actions, decision_period=2, max_step=100)

    def on_episode_begin(self, agents, rows):
        self.offset[rows] = self.rng.uniform(-1, 1, (len(rows), 2)) * self.parameter("spread", 1)

    def on_action(self, agents, rows, actions):
        self.offset[rows] -= 0.05 * np.clip(actions.continuous, -1, 1)
        distance = np.linalg.norm(self.offset[rows], axis=1)
        arrived = distance < 0.1
        agents.add_reward(rows, np.where(arrived, 1, -0.01 * distance))
        agents.end_episode(rows[arrived])


if __name__ == "__main__":
    envs = gym.make_vec("mla_gym/Unity-v0", num_envs=8, scene=Chase, parameters={"spread": 2})
    observations, infos = envs.reset(seed=0)
    arrivals = 0
    for _ in range(200):
        observations, rewards, terminated, truncated, infos = envs.step(10 * observations)
        arrivals += terminated.sum()
    envs.close()
    print(f"Heading straight for the target arrived {arrivals} times in 200 steps.")
