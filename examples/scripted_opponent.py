"""PettingZoo's two loops, each against a scripted team that `policies=` plays inside the step."""

import argparse
import collections

import numpy as np

import mla_gym

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--games", type=int, default=20)
args = parser.parse_args()


def centre_first(observation, mask):
    """Take the best free square: the centre, a corner, a side."""
    return next(square for square in (4, 0, 2, 6, 8, 1, 3, 5, 7) if mask[square])


def storm_the_hill(observation, mask):
    """Run to the middle, and strike whenever that is allowed."""
    position = observation["VectorSensor_size5"][:2]
    return {"continuous": np.clip(-10 * position, -1, 1), "discrete": mask["discrete"][1]}


results = collections.Counter()
with mla_gym.aec_env("TicTacToe", policies={"TicTacToe?team=1": centre_first}) as env:
    for _ in range(args.games):
        env.reset()
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, info = env.last()
            if terminated or truncated:
                results[{1: "won", 0: "drawn", -1: "lost"}[reward]] += 1
                env.step(None)
            else:
                env.step(env.action_space(agent).sample(info["action_mask"]))
print(f"TicTacToe, random play against the script: {dict(results)}")

returns = collections.Counter()
with mla_gym.parallel_env("Arena", policies={"Arena?team=1": storm_the_hill}, num_areas=1) as env:
    for _ in range(args.games):
        observations, infos = env.reset()
        while env.agents:
            actions = {a: env.action_space(a).sample(infos[a]["action_mask"]) for a in env.agents}
            observations, rewards, terminations, truncations, infos = env.step(actions)
            returns.update(rewards)
for agent, total in returns.items():
    print(f"Arena, random play against the script: {agent} averages {total / args.games:.2f}")
