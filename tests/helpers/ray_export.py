"""Exports RLlib's default modules, and compares them with RLlib. Usage: ray_export.py FOLDER"""

import os
import sys
from pathlib import Path

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which Ray reads as it is imported

import numpy as np
import probes
import pytest
import torch
import tree
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter

import mla_gym
from mla_gym import rllib
from mla_gym.training import ray_session

FOLDER = Path(sys.argv[1])


def build(config, scene, **model):
    config = rllib.configure(config, scene, seed=0, num_areas=1).env_runners(num_env_runners=0)
    return config.rl_module(model_config={"fcnet_hiddens": [16], **model}).build_algo()


def compare(name, algorithm, scene):
    path = rllib.export_onnx(algorithm, FOLDER / f"{name}.onnx", package="4.0.0")
    (spec, *_) = [each.spec for each in mla_gym.survey(scene).behaviors.values()]
    policy = mla_gym.OnnxPolicy(path, spec)
    episodes = algorithm.env_runner.sample(num_timesteps=6)
    (episode, *_) = episodes[0].agent_episodes.values()
    sizes = [np.prod(sensor.shape) for sensor in spec.observation_specs]
    assert len(episode) == 6
    for step in range(len(episode)):
        parts = np.split(episode.get_observations(step), np.cumsum(sizes))
        mask = parts.pop() == 0
        sensors = [p.reshape(s.shape) for p, s in zip(parts, spec.observation_specs, strict=True)]
        inputs = torch.tensor(episode.get_extra_model_outputs("action_dist_inputs", step))
        kind = algorithm.get_module(episode.module_id).get_inference_action_dist_cls()
        ours, theirs = (
            policy(sensors, mask),
            kind.from_logits(inputs[None]).to_deterministic().sample(),
        )
        theirs = tree.map_structure(lambda batch: batch[0], theirs)
        if name == "sac":  # RLlib's deterministic form forgets to squash
            theirs = inputs[:2].tanh()
        if isinstance(ours, dict):
            assert ours["discrete"] == theirs["discrete"]
            ours, theirs = ours["continuous"], theirs["continuous"]
        np.testing.assert_allclose(
            ours, theirs.clamp(-1, 1) if theirs.is_floating_point() else theirs, atol=1e-5
        )
    algorithm.stop()


with ray_session(cpus=1):
    compare("plain", build(PPOConfig(), "BalanceBall"), "BalanceBall")
    compare("free", build(PPOConfig(), "BalanceBall", free_log_std=True), "BalanceBall")
    compare("hybrid", build(PPOConfig(), "Arena"), "Arena")
    compare("masked", build(PPOConfig(), probes.Masked), probes.Masked)
    compare("memory", build(PPOConfig(), "BalanceBall", use_lstm=True), "BalanceBall")
    buffer = {"type": "MultiAgentEpisodeReplayBuffer"}
    compare(
        "sac",
        build(SACConfig().training(replay_buffer_config=buffer), "BalanceBall"),
        "BalanceBall",
    )
    filtered = PPOConfig().env_runners(
        env_to_module_connector=lambda *_: MeanStdFilter(multi_agent=True)
    )
    with pytest.raises(mla_gym.ExportError, match="MeanStdFilter"):
        rllib.export_onnx(build(filtered, "BalanceBall"), FOLDER / "never.onnx")
print("exported")
