"""Drawing actions from a network's outputs.

This runs at every step, on few agents, where NumPy is several times faster than torch.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mla_gym.specs import ActionSpec
from mla_gym.steps import Actions, Array

LOG_OF_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2

_FORBIDDEN = np.float32(-1e8)


class Sample(NamedTuple):
    """Actions that are not clipped yet, and their log-probabilities before any squashing."""

    actions: Actions
    log_probs: Array


@dataclass(frozen=True)
class Sampler:
    """How a kind of policy turns its outputs into actions.

    Attributes:
        actions: The kinds of action.
        is_squashed: Whether continuous actions pass through tanh, as SAC's do. Otherwise they are
            clipped on their way to the game.
        is_greedy: Whether the outputs are values, as DQN's are, so that only the best counts.
    """

    actions: ActionSpec
    is_squashed: bool = False
    is_greedy: bool = False

    def draw(
        self, outputs: Array, log_std: Array | None, masks: Array | None, deterministic: bool
    ) -> Sample:
        """Return sampled or most likely actions.

        Args:
            outputs: The Gaussians' means, then the logits.
            log_std: The Gaussians' log deviations, perhaps followed by unused columns.
            masks: True for each allowed choice, or None to allow all.
            deterministic: Whether to take the most likely actions.
        """
        explores = not (deterministic or self.is_greedy)
        size = self.actions.continuous_size
        sample = Sample(Actions.zeros(self.actions, len(outputs)), np.zeros(len(outputs)))
        if size:
            assert log_std is not None
            self._draw_values(sample, outputs[:, :size], log_std[..., :size], explores)
        if self.actions.discrete_size:
            logits = outputs[:, size:]
            logits = logits if masks is None else np.where(masks, logits, _FORBIDDEN)
            self._draw_choices(sample, logits, explores)
        return sample

    def as_rows(self, actions: Actions) -> Array:
        """Lay actions out as `BoxActions` does: the values, then a 1 for each branch's choice."""
        if not self.actions.discrete_size:
            return actions.continuous
        chosen = np.zeros((len(actions.discrete), self.actions.mask_size), np.float32)
        starts = [branch.start for branch in self.actions.branch_slices]
        chosen[np.arange(len(chosen))[:, None], actions.discrete + starts] = 1
        return np.concatenate([actions.continuous, chosen], axis=1)

    def _draw_values(self, sample: Sample, means: Array, log_std: Array, explores: bool) -> None:
        noise = np.random.standard_normal(means.shape) if explores else np.zeros(means.shape)
        values = means + noise * np.exp(log_std)
        sample.actions.continuous[:] = np.tanh(values) if self.is_squashed else values
        sample.log_probs[:] -= (noise * noise / 2 + log_std + LOG_OF_ROOT_OF_TWO_PI).sum(1)

    def _draw_choices(self, sample: Sample, logits: Array, explores: bool) -> None:
        """Take the best of each branch after Gumbel noise, which is a draw by the softmax."""
        noisy = np.random.gumbel(size=logits.shape) + logits if explores else logits
        rows = np.arange(len(logits))
        for column, branch in enumerate(self.actions.branch_slices):
            scores = logits[:, branch]
            chosen = noisy[:, branch].argmax(1)
            sample.actions.discrete[:, column] = chosen
            sample.log_probs[:] += scores[rows, chosen] - np.logaddexp.reduce(scores, axis=1)
