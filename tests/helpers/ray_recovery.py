"""Trains on two env runners, kills one's player, and trains on. Usage: ray_recovery.py BUILD"""

import os
import sys

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which Ray reads as it is imported

import psutil
from ray.rllib.algorithms.ppo import PPOConfig

from mla_gym import rllib
from mla_gym.training import ray_session


def players():
    children = psutil.Process().children(recursive=True)
    lines = {child: child.cmdline() for child in children if child.status() != psutil.STATUS_ZOMBIE}
    return {
        child: line[line.index("--mlagents-port") + 1]
        for child, line in lines.items()
        if "--mlagents-port" in line
    }


config = rllib.configure(PPOConfig(), sys.argv[1], seed=0).env_runners(num_env_runners=2)
config.training(train_batch_size_per_learner=100, minibatch_size=50, num_epochs=1)
with ray_session(cpus=3):
    algorithm = config.build_algo()
    algorithm.train()
    before = players()
    assert len(set(before.values())) == 2, before
    next(iter(before)).kill()
    for _ in range(2):
        result = algorithm.train()
    after = players()
    assert len(after) == 2 and len(after.keys() & before.keys()) == 1, after
    assert result["env_runners"]["num_env_steps_sampled_lifetime"] >= 300
    assert sorted(result["env_runners"]["module_episode_returns_mean"]) == sorted(config.policies)
    algorithm.stop()
print("recovered")
