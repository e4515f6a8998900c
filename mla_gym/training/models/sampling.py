"""Drawing actions from an actor's outputs.

This runs at every step, on few agents, where NumPy is several times faster than torch.
"""

import math

import numpy as np

from mla_gym.specs import ActionSpec
from mla_gym.steps import Array

LOG_OF_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2


def draw_continuous(
    means: Array, log_std: Array, rng: np.random.Generator | None
) -> tuple[Array, Array]:
    """Return a draw from each Gaussian, and its log-density. No `rng` gives the means."""
    noise = rng.standard_normal(means.shape, np.float32) if rng else np.zeros_like(means)
    log_probs = -(noise * noise / 2 + log_std + LOG_OF_ROOT_OF_TWO_PI)
    return means + noise * np.exp(log_std), log_probs


def draw_discrete(
    actions: ActionSpec, logits: Array, masks: Array, rng: np.random.Generator | None
) -> tuple[Array, Array]:
    """Return an allowed choice in each branch, and its log-probability.

    The best logit after Gumbel noise is a draw by the softmax. No `rng` gives the best as it is.
    """
    logits = np.where(masks, logits, np.finfo(np.float32).min)
    noisy = logits + rng.gumbel(size=logits.shape) if rng else logits
    rows = np.arange(len(logits))
    choices = np.empty((len(logits), actions.discrete_size), np.int32)
    log_probs = np.empty(choices.shape, np.float32)
    for column, branch in enumerate(actions.branch_slices):
        own = logits[:, branch]
        choices[:, column] = chosen = noisy[:, branch].argmax(1)
        log_probs[:, column] = own[rows, chosen] - np.logaddexp.reduce(own, axis=1)
    return choices, log_probs
