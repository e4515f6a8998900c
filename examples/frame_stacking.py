"""Corridor hides its cue before the choice, so PPO needs stacked frames to beat a coin."""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from mla_gym import sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30_000)
args = parser.parse_args()

for frames in (1, 3):
    # For a single env, wrappers.FrameStack(env, frames) does the same as stack=.
    with sb3.make_vec_env("Corridor", stack=frames) as venv:
        model = PPO("MlpPolicy", venv, n_steps=64, batch_size=256, seed=0, device="cpu")
        model.learn(args.steps)
        returns, _ = evaluate_policy(
            model, venv, n_eval_episodes=800, deterministic=False, return_episode_rewards=True
        )
    print(f"Stack of {frames}: the right turn in {sum(r > 0 for r in returns) / 800:.0%}.")
