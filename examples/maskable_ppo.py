"""MaskablePPO learns GridWorld from its camera and goal signal, and never tries a masked move."""

import argparse

from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy

from mla_gym import sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=150_000)
args = parser.parse_args()

with sb3.make_vec_env("GridWorld") as venv:
    model = MaskablePPO(
        "MultiInputPolicy",
        venv,
        n_steps=64,
        batch_size=128,
        n_epochs=4,
        learning_rate=1e-3,
        gamma=0.7,
        ent_coef=0.02,
        policy_kwargs={"net_arch": [128, 128]},
        seed=0,
    )
    model.learn(args.steps)
    returns, _ = evaluate_policy(model, venv, n_eval_episodes=400, return_episode_rewards=True)
print(
    f"Reached the right target in {sum(r > 0.5 for r in returns) / len(returns):.0%} of episodes."
)
