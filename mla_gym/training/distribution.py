"""A policy's odds over continuous, masked discrete and hybrid actions."""

from functools import cached_property

import torch
from torch import Tensor

from mla_gym.export.actor import masked
from mla_gym.training.sampling import LOG_OF_ROOT_OF_TWO_PI, Sample, Sampler


class Distribution:
    """A Gaussian for each continuous action, and a categorical for each branch.

    An action is one row: the continuous values, then a 1 for each branch's choice among zeros. That
    is how `BoxActions` lays out hybrid actions.

    Args:
        sampler: The kinds of action, and how they are drawn.
        outputs: The means, then the logits.
        log_std: The Gaussians' log deviations, perhaps followed by unused columns.
        masks: 1 for each allowed choice, or None to allow all.
    """

    def __init__(
        self, sampler: Sampler, outputs: Tensor, log_std: Tensor | None, masks: Tensor | None
    ) -> None:
        self._outputs = outputs
        self._sampler = sampler
        self._actions = sampler.actions
        self._all_log_std = log_std
        self._masks = masks if self._actions.discrete_size else None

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

    def pick(self, deterministic: bool) -> Sample:
        """Return sampled or most likely actions."""
        log_std = self._log_std.numpy(force=True) if self._actions.continuous_size else None
        masks = None if self._masks is None else self._masks.numpy(force=True)
        return self._sampler.draw(self._outputs.numpy(force=True), log_std, masks, deterministic)

    def continuous(self, deterministic: bool) -> Tensor:
        """Return the continuous actions, in operations that an export can record."""
        values = self.means
        if self._actions.continuous_size and not deterministic:
            values = values + torch.randn_like(values) * self._log_std.exp()
        return values.tanh() if self._sampler.is_squashed else values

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
            total = total + self._log_std.mean(-1) + LOG_OF_ROOT_OF_TWO_PI + 0.5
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
        return -(deviations**2 / 2 + self._log_std + LOG_OF_ROOT_OF_TWO_PI).sum(1)

    def _log_odds(self) -> Tensor:
        branches = self._actions.branch_slices
        return torch.cat([self.logits[:, branch].log_softmax(1) for branch in branches], 1)
