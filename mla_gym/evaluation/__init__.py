"""Playing policies on a scene, and keeping their scores, a film or recordings."""

from mla_gym.evaluation.play import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
