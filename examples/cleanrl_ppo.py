"""PPO in one file, in the manner of CleanRL, on Gymnasium's vector API. Continuous actions only."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from mla_gym import wrappers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scene", default="BalanceBall", help="or the path of your build")
parser.add_argument("--envs", type=int, default=12)
parser.add_argument("--steps", type=int, default=120_000)
args = parser.parse_args()
HORIZON, GAMMA, LAMBDA, CLIP = 128, 0.99, 0.95, 0.2


def network(inputs, outputs):
    hidden = [nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()]
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


def policy(observations):
    normal = torch.distributions.Normal(actor(observations), log_std.exp())
    return torch.distributions.Independent(normal, 1)


@torch.no_grad()
def collect(observations):
    """Play `HORIZON` steps, and return them as one batch with their advantages."""
    steps = []
    for _ in range(HORIZON):
        before = torch.as_tensor(observations)
        actions = policy(before).sample()
        observations, rewards, terminated, truncated, infos = envs.step(actions.clamp(-1, 1))
        after = observations.copy()
        # A row that ended already shows its next episode, and the info has the true next state.
        for row in np.flatnonzero(terminated | truncated):
            after[row] = infos["final_obs"][row]
        outcome = (after, rewards.astype(np.float32), terminated, terminated | truncated)
        steps.append((before, actions, *map(torch.as_tensor, outcome)))
    before, actions, after, rewards, terminated, ended = map(torch.stack, zip(*steps, strict=True))
    values = critic(before)[..., 0]
    advantages = rewards + GAMMA * critic(after)[..., 0] * ~terminated - values
    for step in reversed(range(HORIZON - 1)):
        advantages[step] += GAMMA * LAMBDA * advantages[step + 1] * ~ended[step]
    batch = (before, actions, policy(before).log_prob(actions), advantages, advantages + values)
    return observations, [column.flatten(0, 1) for column in batch]


def update(observations, actions, log_probabilities, advantages, returns):
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    ratios = (policy(observations).log_prob(actions) - log_probabilities).exp()
    gain = torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)
    error = (critic(observations)[:, 0] - returns) ** 2
    optimizer.zero_grad()
    (0.5 * error - gain).mean().backward()
    optimizer.step()


torch.manual_seed(0)
envs = gym.make_vec("mla_gym/Unity-v0", num_envs=args.envs, scene=args.scene)
envs = wrappers.VectorEpisodeStatistics(envs)
actor = network(*envs.single_observation_space.shape, *envs.single_action_space.shape)
critic = network(*envs.single_observation_space.shape, 1)
log_std = nn.Parameter(torch.full(envs.single_action_space.shape, -0.5))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], 1e-3)

observations, _ = envs.reset(seed=0)
for played in range(0, args.steps, HORIZON * args.envs):
    observations, batch = collect(observations)
    for _ in range(6):
        for rows in torch.randperm(len(batch[0])).split(256):
            update(*(column[rows] for column in batch))
    print(f"Step {played}: the latest episodes earned {np.mean(envs.return_queue or 0):.2f}.")
envs.close()
