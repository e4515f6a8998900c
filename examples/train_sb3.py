"""Train PPO on all agents of a scene, export it for Unity, and play it in a Gymnasium env."""

import argparse

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import mla_gym
from mla_gym import sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scene", default="BalanceBall", help="or the path of your build")
parser.add_argument("--steps", type=int, default=80_000)
args = parser.parse_args()

venv = VecNormalize(sb3.make_vec_env(args.scene))
model = PPO("MlpPolicy", venv, n_steps=128, batch_size=256, seed=0, device="cpu")
model.learn(args.steps, callback=sb3.GameStatsCallback())
path = sb3.export_onnx(model, "policy.onnx", env=venv)  # the normalisation is inside the file
venv.close()

with gym.make("mla_gym/Unity-v0", scene=args.scene) as env:
    policy = mla_gym.OnnxPolicy(path, spec=env.unwrapped.behavior_spec)
    observation, info = env.reset(seed=1)
    total, done = 0.0, False
    while not done:
        action = policy(observation, mask=info.get("action_mask"))
        observation, reward, terminated, truncated, info = env.step(action)
        total, done = total + reward, terminated or truncated
print(f"The exported model earned {total:.1f}.")
