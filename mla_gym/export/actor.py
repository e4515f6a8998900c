"""What an export is made from: a network that chooses, and knows nothing of Unity's tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mla_gym.specs import BehaviorSpec

_FORBIDDEN = 1e8


class Choice(NamedTuple):
    """An actor's answer for a batch of agents. A kind of action that the behavior lacks is None.

    Attributes:
        continuous: The most likely continuous actions.
        logits: A logit or a value for each discrete choice, before any mask is applied.
        memory: The next memory.
        noisy_continuous: The continuous actions with exploration noise, if there is any.
        noisy_logits: Values whose highest is the exploring choice. Left out, that choice is
            sampled from `logits`.
    """

    continuous: Tensor | None = None
    logits: Tensor | None = None
    memory: Tensor | None = None
    noisy_continuous: Tensor | None = None
    noisy_logits: Tensor | None = None


class Actor(torch.nn.Module):
    """Base of the adapters between a library's policy and an export.

    Attributes:
        spec: The behavior as Unity must have it.
        memory_size: How many floats an agent remembers between decisions.
        stacks: If Python stacked frames, for each sensor of `spec` its position in the unstacked
            scene and the size of its stack.
    """

    def __init__(self, spec: BehaviorSpec, memory_size: int = 0) -> None:
        super().__init__()
        self.spec = spec
        self.memory_size = memory_size
        self.stacks: Sequence[tuple[int, int]] = ()

    def forward(self, sensors: list[Tensor], masks: Tensor, memory: Tensor) -> Choice:
        """Choose for a batch of agents.

        Args:
            sensors: One float32 tensor a sensor, in the layout and the range that envs give.
            masks: 1 for an allowed choice. It has no columns if there are no branches.
            memory: (agents, `memory_size`).
        """
        raise NotImplementedError

    def check_source(self, device: torch.device) -> None:
        """Raise `ExportError` if `forward` imitates a library's policy, and acts otherwise."""


def masked(logits: Tensor, masks: Tensor) -> Tensor:
    """Return logits in which every forbidden choice is far below the allowed ones."""
    return logits * masks + (masks - 1) * _FORBIDDEN


def logits_of(indices: Tensor, size: int) -> Tensor:
    """Turn a column of indices into logits: 0 for the index, and 1 less for each step away."""
    return -(indices.float() - torch.arange(size, device=indices.device).float()[None]).abs()
