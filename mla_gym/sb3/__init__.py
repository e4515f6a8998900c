"""Stable-Baselines3: a `VecEnv` over a scene's agents, callbacks, and the way back to Unity."""

from mla_gym.errors import MissingExtraError

try:
    import stable_baselines3  # noqa: F401
except ImportError as error:
    raise MissingExtraError.of("sb3", error) from error

from mla_gym.sb3.export import export_onnx
from mla_gym.sb3.self_play import SelfPlayCallback
from mla_gym.sb3.stats import GameStatsCallback
from mla_gym.sb3.vec_env import UnityVecEnv, make_vec_env

__all__ = ["GameStatsCallback", "SelfPlayCallback", "UnityVecEnv", "export_onnx", "make_vec_env"]
