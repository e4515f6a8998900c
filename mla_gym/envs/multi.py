"""The PettingZoo envs, under the module name that their registry entries and pickles have."""

from mla_gym.envs.aec import UnityAECEnv
from mla_gym.envs.parallel import UnityParallelEnv

__all__ = ["UnityAECEnv", "UnityParallelEnv"]
