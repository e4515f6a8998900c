"""A policy's odds over continuous, masked discrete and hybrid actions."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mla_gym.export.actor import masked
from mla_gym.specs import ActionSpec
from mla_gym.steps import Array

_FORBIDDEN = -1e8
_LOG_OF_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2


class Distribution:
    """A Gaussian for each continuous action, and a categorical for each branch.

    An action is one row: the continuous values, then a 1 for each branch's choice among zeros. That
    is how `BoxActions` lays out hybrid actions.

    Args:
        actions: The kinds of action.
        outputs: The means, then the logits.
        log_std: The Gaussians' log deviations, perhaps followed by unused columns.
        masks: 1 for each allowed choice, or None to allow all.
        is_squashed: Whether continuous actions pass through tanh, as SAC's do. Otherwise they are
            clipped on their way to the game.
    """

    def __init__(
        self,
        actions: ActionSpec,
        outputs: Tensor,
        log_std: Tensor | None,
        masks: Tensor | None,
        is_squashed: bool = False,
    ) -> None:
        self._actions = actions
        self._outputs = outputs
        self._all_log_std = log_std
        self._masks = masks if actions.discrete_size else None
        self._is_squashed = is_squashed

    @cached_property
    def means(self) -> Tensor:
        """The Gaussians' means."""
        return self._outputs[:, : self._actions.continuous_size]

    @cached_property
    def logits(self) -> Tensor:
        """The logits of all branches side by side, with the masks applied."""
        logits = self._outputs[:, self._actions.continuous_size :]
        return logits if self._masks is None else masked(logits, self._masks)

    @cached_property
    def _log_std(self) -> Tensor:
        assert self._all_log_std is not None
        return self._all_log_std[..., : self._actions.continuous_size]

    def pick(self, deterministic: bool) -> tuple[Array, Array]:
        """Return sampled or most likely actions, and their log-probabilities before any squashing.

        This runs at every step, on few agents, where NumPy is several times faster than torch.
        """
        outputs = self._outputs.numpy(force=True)
        size = self._actions.continuous_size
        actions = np.zeros_like(outputs)
        log_probs = np.zeros(len(outputs))
        if size:
            assert self._all_log_std is not None
            log_std = self._all_log_std.numpy(force=True)[..., :size]
            noise = np.random.standard_normal((len(outputs), size)) * (not deterministic)
            values = outputs[:, :size] + noise * np.exp(log_std)
            actions[:, :size] = np.tanh(values) if self._is_squashed else values
            log_probs -= (noise**2 / 2 + log_std + _LOG_OF_ROOT_OF_TWO_PI).sum(1)
        logits = outputs[:, size:]
        if self._masks is not None:
            logits = np.where(self._masks.numpy(force=True), logits, _FORBIDDEN)
        for branch in self._actions.branch_slices:
            scores = logits[:, branch]
            noisy = scores if deterministic else scores + np.random.gumbel(size=scores.shape)
            rows = np.arange(len(scores))
            chosen = noisy.argmax(1)
            actions[rows, size + branch.start + chosen] = 1
            log_probs += scores[rows, chosen] - np.logaddexp.reduce(scores, axis=1)
        return actions, log_probs

    def continuous(self, deterministic: bool) -> Tensor:
        """Return the continuous actions, in operations that an export can record."""
        values = self.means
        if self._actions.continuous_size and not deterministic:
            values = values + torch.randn_like(values) * self._log_std.exp()
        return values.tanh() if self._is_squashed else values

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each row of actions, which must not be squashed."""
        size = self._actions.continuous_size
        total = self._log_density(actions[:, :size]) if size else 0
        if self._actions.discrete_size:
            total = total + (self._log_odds() * actions[:, size:]).sum(1)
        return torch.as_tensor(total)

    def entropy(self) -> Tensor:
        """Return the branches' entropies, plus the mean of the Gaussians' as ML-Agents has it."""
        total = self.means.new_zeros(len(self.means))
        if self._actions.continuous_size:
            total = total + self._log_std.mean(-1) + _LOG_OF_ROOT_OF_TWO_PI + 0.5
        if self._actions.discrete_size:
            log_odds = self._log_odds()
            total = total - (log_odds.exp() * log_odds).sum(1)
        return total

    def expected(self) -> tuple[Tensor, Tensor]:
        """Return what SAC's losses need: squashed actions and their log-probabilities.

        The branches are not sampled. Their odds stand for the choices, and minus their entropy for
        the log-probability, so a critic that is linear in the choices gives the exact expectation.
        """
        raw = self.means + torch.randn_like(self.means) * self._log_std.exp()
        squashed = raw.tanh()
        log_prob = self._log_density(raw) - (1 - squashed**2 + 1e-6).log().sum(1)
        if not self._actions.discrete_size:
            return squashed, log_prob
        log_odds = self._log_odds()
        odds = log_odds.exp()
        return torch.cat([squashed, odds], 1), log_prob + (odds * log_odds).sum(1)

    def _log_density(self, values: Tensor) -> Tensor:
        deviations = (values - self.means) / self._log_std.exp()
        return -(deviations**2 / 2 + self._log_std + _LOG_OF_ROOT_OF_TWO_PI).sum(1)

    def _log_odds(self) -> Tensor:
        branches = self._actions.branch_slices
        return torch.cat([self.logits[:, branch].log_softmax(1) for branch in branches], 1)
