"""From trajectories to better weights. Importing this registers the built-in algorithms."""

from mla_gym.training.algorithms import dqn, poca, ppo, sac
from mla_gym.training.legacy import encoders  # which a stored run may name

__all__ = ["dqn", "encoders", "poca", "ppo", "sac"]
