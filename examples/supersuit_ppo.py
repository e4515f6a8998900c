"""PettingZoo's recipe for Stable-Baselines3: one PPO policy for all agents, through SuperSuit.

Needs `pip install supersuit`. For one behavior, `sb3.make_vec_env` is faster and pads no agent.
"""

import argparse

import numpy as np
import supersuit
from stable_baselines3 import PPO

import mla_gym

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scene", default="BalanceBall", help="or the path of your build")
parser.add_argument("--steps", type=int, default=80_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

env = mla_gym.parallel_env(args.scene, population="fixed", seed=args.seed)
venv = supersuit.pettingzoo_env_to_vec_env_v1(env)
venv = supersuit.concat_vec_envs_v1(venv, 1, base_class="stable_baselines3")  # plays a copy of env
model = PPO("MlpPolicy", venv, n_steps=256, batch_size=256, device="cpu").learn(args.steps)
venv.close()

with mla_gym.parallel_env(args.scene, population="fixed") as env:
    returns = []
    for _ in range(10):
        observations, _ = env.reset()
        totals = np.zeros(len(env.agents))
        while env.agents:
            actions, _ = model.predict(np.stack(list(observations.values())), deterministic=True)
            observations, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
            totals += list(rewards.values())
        returns += totals.tolist()
print(f"An agent earns {np.mean(returns):.2f} on average.")
