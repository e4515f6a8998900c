"""How the networks of SAC and DQN state a return: as a distribution, or as one plain number.

A network's *outputs* have a last axis of `size` numbers for each return. Both codings turn those
into *estimates*, which are linear: the estimate of a mixture is the mixture of the estimates.
"""

import torch
from torch import Tensor, nn

_ATOMS = 51
_LAST_ATOM = 5  # in units, and the first is minus that
_UNITS_OF_THE_PEAK = 4  # which leaves room for returns a quarter larger than any so far
_FIXED_POINT = 2**30


class ScalarValues(nn.Module):
    """A return as its mean in the game's own units, which is learned by the squared error."""

    size = 1

    @property
    def unit(self) -> Tensor | float:
        """The reward that counts as 1 in all estimates."""
        return 1

    def widen(self, peak: float) -> None:
        """Make room for returns of this size."""

    def estimates(self, outputs: Tensor) -> Tensor:
        """Return what some outputs stand for, in the same shape."""
        return outputs

    def mean(self, estimates: Tensor) -> Tensor:
        """Return the expected return in units, without the last axis."""
        return estimates[..., 0]

    def bootstrap(self, rewards: Tensor, discounts: Tensor, estimates: Tensor) -> Tensor:
        """Return the estimates of reward + discount * return. The rewards are the game's own."""
        return rewards[..., None] + discounts[..., None] * estimates

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return how far each output is from its target estimate, without the last axis."""
        return (outputs - targets).square()[..., 0]


class CategoricalValues(ScalarValues):
    """A return as probabilities of evenly spaced values, the *atoms* (Bellemare et al., 2017).

    The cross-entropy has bounded gradients, so a rare large reward or a wrong target cannot throw
    the network off. The atoms follow the largest return so far, so the size of a game's rewards
    does not matter (Lee et al., 2025).
    """

    size = _ATOMS
    atoms: Tensor
    peak: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("atoms", torch.linspace(-_LAST_ATOM, _LAST_ATOM, _ATOMS))
        self.register_buffer("peak", torch.zeros(()))

    @property
    def unit(self) -> Tensor:
        return torch.where(self.peak > 0, self.peak / _UNITS_OF_THE_PEAK, 1)

    def widen(self, peak: float) -> None:
        self.peak.clamp_(min=peak)

    def estimates(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def mean(self, estimates: Tensor) -> Tensor:
        return estimates @ self.atoms

    def bootstrap(self, rewards: Tensor, discounts: Tensor, estimates: Tensor) -> Tensor:
        # Each atom moves. Its probability is split between its two neighbours, so the mean is kept.
        moved = super().bootstrap(rewards / self.unit, discounts, self.atoms)
        places = ((moved / _LAST_ATOM + 1) * ((_ATOMS - 1) / 2)).clamp(0, _ATOMS - 1)
        below = places.long().clamp(0, _ATOMS - 2)
        # A GPU adds in any order. Whole numbers make the sums the same in each run.
        probs = estimates * _FIXED_POINT
        upper_shares = probs * (places - below)
        sums = torch.zeros_like(below).scatter_add_(-1, below, (probs - upper_shares).long())
        return sums.scatter_add_(-1, below + 1, upper_shares.long()) / _FIXED_POINT

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(targets * outputs.log_softmax(-1)).sum(-1)


class ChoiceValues(nn.Linear):
    """The head of DQN's actor, which gives the expected return of each choice.

    A distribution is the sum of the choice's own outputs and of some that all choices share (Wang
    et al., 2016). So each step teaches something about the choices that were not made.
    """

    def __init__(self, inputs: int, choices: int, is_categorical: bool) -> None:
        coding = CategoricalValues() if is_categorical else ScalarValues()
        super().__init__(inputs, choices * coding.size)
        self.coding = coding
        self.shared = nn.Linear(inputs, coding.size) if is_categorical else None

    def outputs(self, hidden: Tensor) -> Tensor:
        """Return (batch, choices, size of the coding)."""
        own = torch.unflatten(super().forward(hidden), 1, (-1, self.coding.size))
        outputs: Tensor = own + self.shared(hidden)[:, None] if self.shared else own
        return outputs

    def forward(self, input: Tensor) -> Tensor:
        own = super().forward(input)
        if not self.shared:
            return own
        # One choice after the other, since Barracuda can have the batch on no other axis.
        shared = self.shared(input)
        by_choice = own.chunk(self.out_features // self.coding.size, 1)
        atoms = self.coding.get_buffer("atoms")
        means = [self.coding.estimates(shared + part) * atoms for part in by_choice]
        return torch.cat([part.sum(1, keepdim=True) for part in means], 1)
