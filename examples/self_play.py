"""Self-play in your own script: one Arena team learns against snapshots of itself."""

import argparse
import tempfile

from stable_baselines3 import PPO

from mla_gym import sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100_000)
args = parser.parse_args()

with (
    sb3.make_vec_env("Arena", behavior="Arena?team=0") as venv,
    tempfile.TemporaryDirectory() as snapshots,
):
    self_play = sb3.SelfPlayCallback(snapshots)
    model = PPO("MultiInputPolicy", venv, n_steps=256, batch_size=256, seed=0, device="cpu")
    model.learn(args.steps, callback=self_play)
print(f"Elo after {args.steps} steps: {self_play.elo:.0f}, from 1200.")
