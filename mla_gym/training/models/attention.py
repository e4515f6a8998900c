"""The encoder of a buffer sensor, whose rows come in any number and any order."""

import torch
from torch import Tensor, nn

from mla_gym.export.layers import attend

ROW_FEATURES = 64
"""The features of each row. A buffer gives twice as many: their mean and their maximum."""

_HEADS = 4


class Attention(nn.Module):
    """Lets a buffer's rows attend to each other, and pools them. Rows of zeros do not count.

    On so few rows, one head after the other takes half the time of `nn.MultiheadAttention`.
    """

    def __init__(self, shape: tuple[int, ...], vector_size: int) -> None:
        super().__init__()
        self.embed = nn.Linear(shape[1], ROW_FEATURES)
        self.context = nn.Linear(vector_size, ROW_FEATURES) if vector_size else None
        self.projections = nn.ModuleList(nn.Linear(ROW_FEATURES, ROW_FEATURES) for _ in range(3))
        self.mix = nn.Sequential(nn.Linear(ROW_FEATURES, ROW_FEATURES), nn.SiLU())

    def forward(self, rows: Tensor, vector: Tensor | None) -> Tensor:
        if rows.is_cpu and not torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            rows = _without_unused_end(rows)
        used = ((rows * rows).sum(2, keepdim=True) > 0).float()  # (batch, rows, 1)
        embedded = self.embed(rows)  # (batch, rows, ROW_FEATURES)
        if self.context:
            embedded = embedded + self.context(vector).reshape(-1, 1, ROW_FEATURES)
        embedded = nn.functional.silu(embedded)
        # (batch, 1, rows): far below 0 for an unused row, so that no row attends to it.
        bias = ((used - 1) * 1e4).reshape(-1, 1, int(rows.shape[1]))
        by_head = [project(embedded).chunk(_HEADS, -1) for project in self.projections]
        attended = [
            attend(queries, keys, values, bias)
            for queries, keys, values in zip(*by_head, strict=True)
        ]
        mixed = self.mix(embedded + torch.cat(attended, -1)) * used
        mean = mixed.sum(1) / (used.sum(1) + 1e-6)  # (batch, ROW_FEATURES)
        # An unused row gives 0, so only with that floor is the maximum the same without such rows.
        return torch.cat([mean, mixed.amax(1).relu()], 1)


def _without_unused_end(rows: Tensor) -> Tensor:
    """Drop the last rows of a batch of buffers, as far as they are zeros for every agent."""
    used = rows.any(0).any(1).nonzero()
    return rows[:, : int(used[-1]) + 1 if len(used) else 1]
