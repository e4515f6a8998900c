"""MaskablePPO learns GridWorld from its camera and goal signal, and never tries a masked move."""

import argparse

import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from mla_gym import sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=150_000)
args = parser.parse_args()

with sb3.make_vec_env("GridWorld") as agents:
    # Two numbers are easily drowned by a picture: so the goal is scaled up, and the CNN kept small.
    venv = VecNormalize(agents, norm_obs_keys=["Goal"])
    network = {
        "net_arch": [128, 128],
        "activation_fn": torch.nn.ReLU,
        "features_extractor_kwargs": {"cnn_output_dim": 64},
    }
    model = MaskablePPO(
        "MultiInputPolicy",
        venv,
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        learning_rate=1e-3,
        gamma=0.8,
        ent_coef=0.01,
        policy_kwargs=network,
        seed=0,
    )
    model.learn(args.steps)
    returns, _ = evaluate_policy(model, venv, n_eval_episodes=400, return_episode_rewards=True)
print(
    f"Reached the right target in {sum(r > 0.5 for r in returns) / len(returns):.0%} of episodes."
)
