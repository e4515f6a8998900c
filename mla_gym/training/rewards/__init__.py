"""Reward signals: what a step is worth to a learner. Importing this registers the built-in ones."""

from mla_gym.training.rewards import curiosity, gail, rnd

__all__ = ["curiosity", "gail", "rnd"]
