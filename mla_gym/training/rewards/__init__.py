"""Reward signals: what a step is worth to a learner."""
