"""Choosing and setting up a Stable-Baselines3 algorithm for a behavior."""

from typing import Any

import gymnasium
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from mla_gym import wrappers
from mla_gym.errors import UsageError
from mla_gym.sb3.pipeline import boxes_of
from mla_gym.sb3.vec_env import UnityVecEnv
from mla_gym.spaces import Space

ALGORITHMS: dict[str, Any] = {"ppo": PPO, "maskable-ppo": MaskablePPO, "sac": SAC, "dqn": DQN}
LAYERS, HIDDEN_UNITS = 2, 128
_SMALLEST_CNN_IMAGE = 36
_ROLLOUT, _BATCH = 2048, 256
_REPLAY_BYTES = 2**31
_PROBE_STEPS = 100


def adapt(env: UnityVecEnv, algorithm: str, max_restarts: int) -> UnityVecEnv:
    """Wrap an env so that the algorithm can take it, or say why it cannot."""
    vector, actions = env.env, env.behavior_spec.action_spec
    if not (
        actions.continuous_size + actions.discrete_size and env.behavior_spec.observation_specs
    ):
        raise UsageError(f"{env.unity.behavior!r} lacks sensors or actions, so it cannot learn.")
    is_box = isinstance(env.action_space, gymnasium.spaces.Box)
    if algorithm == "dqn" and not isinstance(env.action_space, gymnasium.spaces.Discrete):
        raise UsageError(
            f"DQN needs one discrete branch, and this behavior has {actions}. Use ppo."
        )
    if algorithm == "maskable-ppo" and is_box:
        raise UsageError(f"MaskablePPO needs discrete actions only, not {actions}. Use ppo.")
    if algorithm == "sac" and not is_box:
        vector = wrappers.VectorBoxActions(vector)
    # SB3's CNN has a smallest picture, and takes the smallest axis for the channels.
    shapes = [box.shape for box in _images(env.observation_space).values()]
    if any(min(shape[:2]) < max(_SMALLEST_CNN_IMAGE, shape[2] + 1) for shape in shapes):
        vector = wrappers.VectorFlattenObservation(vector)
    return UnityVecEnv(vector, max_restarts)


def masks_appear(env: UnityVecEnv) -> bool:
    """Play briefly at random, and tell whether any action was ever masked."""
    if isinstance(env.action_space, gymnasium.spaces.Box):
        return False
    env.reset()
    env.action_space.seed(0)
    for _ in range(_PROBE_STEPS):
        if not env.action_masks().all():
            return True
        env.step(np.array([env.action_space.sample() for _ in range(env.num_envs)]))
    return False


def normalized(env: UnityVecEnv, algorithm: str) -> VecNormalize:
    """Normalise all observations but pictures for the CNN, and for PPO the rewards too."""
    space = env.observation_space
    keys = [key for key in boxes_of(space) if key not in _images(space)]
    selection = keys if isinstance(space, gymnasium.spaces.Dict) else None
    on_policy = algorithm.endswith("ppo")
    return VecNormalize(env, norm_obs=bool(keys), norm_obs_keys=selection, norm_reward=on_policy)


def uses_cnn(env: VecEnv) -> bool:
    """Tell whether the policy for an env has a convolutional encoder."""
    return bool(_images(env.observation_space))


def create(env: VecEnv, algorithm: str, seed: int | None) -> BaseAlgorithm:
    """Return a new model, with settings that suit many agents in one scene."""
    space = env.observation_space
    policy = "CnnPolicy" if uses_cnn(env) else "MlpPolicy"
    policy = "MultiInputPolicy" if isinstance(space, gymnasium.spaces.Dict) else policy
    network: dict[str, Any] = {"net_arch": [HIDDEN_UNITS] * LAYERS}
    if algorithm.endswith("ppo"):
        settings = _ppo_settings(env)
        if isinstance(env.action_space, gymnasium.spaces.Box):
            network["log_std_init"] = -0.5  # so that few actions are clipped at first
    else:
        entry_bytes = 2 * sum(box.low.nbytes for box in boxes_of(space).values())
        settings = {
            "buffer_size": min(200_000, _REPLAY_BYTES // entry_bytes),
            "batch_size": _BATCH,
            "learning_rate": 1e-3,
            "learning_starts": 1000,
            "train_freq": 1,
            "gradient_steps": max(1, env.num_envs // 8),
        }
        if algorithm == "dqn":
            settings |= {"target_update_interval": 1000, "exploration_fraction": 0.3}
    seed = None if seed is None else seed % 2**32
    model: BaseAlgorithm = ALGORITHMS[algorithm](
        policy, env, policy_kwargs=network, seed=seed, device=device_for(env), **settings
    )
    return model


def device_for(env: VecEnv) -> str:
    """Return torch's device. Small networks run fastest on one thread, beside the player."""
    if not uses_cnn(env):
        torch.set_num_threads(1)
    return "auto" if uses_cnn(env) else "cpu"


def _ppo_settings(env: VecEnv) -> dict[str, Any]:
    steps = 8 * max(4, round(_ROLLOUT / env.num_envs / 8))
    discrete = not isinstance(env.action_space, gymnasium.spaces.Box)
    return {
        "n_steps": steps,
        "batch_size": steps * env.num_envs // (_ROLLOUT // _BATCH),
        "n_epochs": 4 if uses_cnn(env) else 10,
        "learning_rate": 5e-4,
        "ent_coef": 0.01 if discrete else 0.0,
    }


def _images(space: Space) -> dict[str, Any]:
    return {key: box for key, box in boxes_of(space).items() if is_image_space(box)}
