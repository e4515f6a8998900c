"""PPO with RLlib. Set RAY_ADDRESS to run it on a cluster; otherwise Ray starts on this machine."""

import argparse
import math
import os

from mla_gym.training import ray_session

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scene", default="BalanceBall", help="or a build, at one path on all nodes")
parser.add_argument("--runners", type=int, default=2)
parser.add_argument("--iterations", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

with ray_session(os.environ.get("RAY_ADDRESS") or "local", cpus=args.runners + 1):
    # Only now, since Ray reads the settings that keep it on this machine as it is imported.
    from ray.rllib.algorithms.ppo import PPOConfig

    from mla_gym import rllib

    only_continuous = args.scene == "BalanceBall"  # free_log_std suits no other actions
    config = (
        rllib.configure(PPOConfig(), args.scene)
        .env_runners(num_env_runners=args.runners)
        .training(
            train_batch_size_per_learner=400,  # steps of the scene, each with all its agents
            minibatch_size=256,
            num_epochs=8,
            lr=1e-3,
            lambda_=0.95,
        )
        .rl_module(model_config={"fcnet_hiddens": [64, 64], "free_log_std": only_continuous})
        .reporting(metrics_num_episodes_for_smoothing=4)
        .debugging(seed=args.seed)
    )
    algorithm = config.build_algo()
    for iteration in range(1, args.iterations + 1):
        metrics = algorithm.train()["env_runners"]
        returns = list(metrics.get("agent_episode_returns_mean", {}).values())
        mean = sum(returns) / len(returns) if returns else math.nan
        news = "no episode ended" if math.isnan(mean) else f"an agent's mean return is {mean:.2f}"
        print(f"Iteration {iteration}: {news}", flush=True)
    for behavior in config.policies:
        path = rllib.export_onnx(algorithm, f"{behavior}.onnx", behavior=behavior)
        print(f"The model for Unity is {path}")
    algorithm.stop()
