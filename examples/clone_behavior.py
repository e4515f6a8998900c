"""Record a script that balances the ball, clone it with torch, and export the clone for Unity."""

import argparse

import gymnasium as gym
import numpy as np
import torch

import mla_gym
from mla_gym import export, wrappers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--demo", help="a recording of BalanceBall or Unity's 3DBall to clone instead")
parser.add_argument("--episodes", type=int, default=5)
args = parser.parse_args()


def expert(observation):
    tilt, position, velocity = observation[:2], observation[[2, 4]], observation[[5, 7]]
    wanted = 0.04 * (position + 1.5 * velocity) * [1, -1]
    return np.clip(10 * (wanted - tilt), -1, 1)


def play(env, policy):
    """Return the mean return of a few episodes."""
    total = 0.0
    for _ in range(args.episodes):
        observation, _ = env.reset()
        done = False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, done = total + reward, terminated or truncated
    return total / args.episodes


def make_env():
    return gym.make("mla_gym/BalanceBall-v0", num_areas=1, seed=0)


if args.demo is None:
    with wrappers.RecordDemo(make_env(), "Expert.demo") as env:
        print(f"The expert averages {play(env, expert):.1f}, recorded in {env.path.name}.")
    args.demo = env.path

demo = mla_gym.read_demo(args.demo)
observations = torch.tensor(np.concatenate([episode.observations for episode in demo.episodes]))
actions = torch.tensor(np.concatenate([episode.actions for episode in demo.episodes]))

torch.manual_seed(0)
clone = torch.nn.Sequential(torch.nn.Linear(8, 2), torch.nn.Hardtanh())
optimizer = torch.optim.Adam(clone.parameters(), lr=0.05)
for _ in range(1000):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(clone(observations), actions).backward()
    optimizer.step()

path = export.from_torch(clone, demo.spec, "Clone.onnx")
with make_env() as env:
    score = play(env, mla_gym.OnnxPolicy(path))
print(f"Its clone, fitted to {len(actions)} steps and saved as {path.name}, averages {score:.1f}.")
