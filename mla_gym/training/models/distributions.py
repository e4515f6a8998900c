"""A policy's odds over continuous, masked discrete and hybrid actions, as the losses need them."""

import torch
from torch import Tensor

from mla_gym.specs import ActionSpec
from mla_gym.training.models.sampling import LOG_OF_ROOT_OF_TWO_PI

FORBIDDEN = -1e8
"""The logit or value of a masked choice. It is finite, since 0 times it must be 0."""


class Distribution:
    """A Gaussian for each continuous action, and a categorical for each branch.

    Args:
        actions: The kinds of action.
        scores: The means, then the logits.
        log_std: The Gaussians' log deviations, if there are any.
        masks: True for each allowed choice, or None to allow all.
    """

    def __init__(
        self, actions: ActionSpec, scores: Tensor, log_std: Tensor | None, masks: Tensor | None
    ) -> None:
        self._means = scores[:, : actions.continuous_size]
        self._log_std = log_std
        self._log_odds = None
        if actions.discrete_size:
            logits = scores[:, actions.continuous_size :]
            if masks is not None:
                logits = logits.where(masks, FORBIDDEN)
            branches = [logits[:, branch].log_softmax(1) for branch in actions.branch_slices]
            self._log_odds = torch.cat(branches, 1)

    def log_probs(self, draws: Tensor, picks: Tensor) -> Tensor:
        """Return a column of log-probabilities for each continuous action, and each branch.

        Args:
            draws: The continuous values, neither clipped nor squashed.
            picks: Each branch's choice, as its place among the choices of all branches.
        """
        columns = []
        if self._log_std is not None:
            noise = (draws - self._means) / self._log_std.exp()
            columns.append(_log_density(noise, self._log_std))
        if self._log_odds is not None:
            columns.append(self.choice_log_probs(picks))
        return torch.cat(columns, 1)

    def choice_log_probs(self, picks: Tensor) -> Tensor:
        """Return the columns of `log_probs` that are the branches', of which there must be some."""
        assert self._log_odds is not None
        return self._log_odds.gather(1, picks)

    def draws(self, noise: Tensor) -> Tensor:
        """Return the continuous values that lie `noise` deviations from their means."""
        assert self._log_std is not None
        return self._means + noise * self._log_std.exp()

    def entropy(self) -> Tensor:
        """Return the branches' entropies, plus the mean of the Gaussians' as ML-Agents has it."""
        total = self._means.new_zeros(len(self._means))
        if self._log_std is not None:
            total = total + self._log_std.mean(-1) + LOG_OF_ROOT_OF_TWO_PI + 0.5
        if self._log_odds is not None:
            total = total - (self._log_odds.exp() * self._log_odds).sum(1)
        return total

    def squashed(self, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return what SAC needs: tanh of a draw, the odds of the choices, and a log-probability.

        The branches are not sampled. Minus their entropy stands for their log-probability, so a
        critic that is linear in the odds gives the exact expectation.

        Args:
            noise: Standard normal values, in the shape of the means.
        """
        continuous = odds = noise[:, :0]
        log_prob = noise.new_zeros(())
        if self._log_std is not None:
            continuous = self.draws(noise).tanh()
            squeeze = (1 - continuous**2 + 1e-6).log()
            log_prob = (_log_density(noise, self._log_std) - squeeze).sum(1)
        if self._log_odds is not None:
            odds = self._log_odds.exp()
            log_prob = log_prob + (odds * self._log_odds).sum(1)
        return continuous, odds, log_prob


def _log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    """Return the log-density of the values that lie `noise` deviations from their means."""
    return -(noise**2 / 2 + log_std + LOG_OF_ROOT_OF_TWO_PI)
