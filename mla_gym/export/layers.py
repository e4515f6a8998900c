"""Attention and recurrent layers, written out in operators that all of Unity's engines run alike.

torch's own forms need a later opset, or put the batch on an axis where Barracuda cannot have it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_HIDDEN = -1e9  # in place of minus infinity, which turns into NaN when it is multiplied by 0


class PlainLayers(torch.nn.Module):
    """Runs a module with the functions in `_REPLACEMENTS` written out."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> Any:
        with _Replacing():
            return self.module(*inputs)


class _Replacing(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        replacement = _REPLACEMENTS.get(func)
        result = replacement(*args, **kwargs or {}) if replacement else None
        return func(*args, **kwargs or {}) if result is None else result


def lstm_step(
    inputs: Tensor, state: Sequence[Tensor], *weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Do what `torch.lstm_cell` does: return the next hidden state and cell state."""
    hidden, cell = state
    from_inputs, from_hidden = _gates(inputs, hidden, *weights)
    admit, keep, update, show = _columns(from_inputs + from_hidden, 4)
    cell = keep.sigmoid() * cell + admit.sigmoid() * update.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru_step(inputs: Tensor, hidden: Tensor, *weights: Tensor | None) -> Tensor:
    from_inputs, from_hidden = (_columns(each, 3) for each in _gates(inputs, hidden, *weights))
    reset = (from_inputs[0] + from_hidden[0]).sigmoid()
    keep = (from_inputs[1] + from_hidden[1]).sigmoid()
    update = (from_inputs[2] + reset * from_hidden[2]).tanh()
    return update + keep * (hidden - update)


def _gates(inputs: Tensor, hidden: Tensor, *weights: Any) -> tuple[Tensor, Tensor]:
    of_inputs, of_hidden, *biases = weights
    bias_of_inputs, bias_of_hidden = biases or (None, None)
    return (
        functional.linear(inputs, of_inputs, bias_of_inputs),
        functional.linear(hidden, of_hidden, bias_of_hidden),
    )


def _columns(values: Tensor, count: int) -> list[Tensor]:
    return _chunks(values, count, -1)


def _chunks(values: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    """Do what `torch.chunk` does, with slices."""
    size = int(values.shape[dim])
    width = math.ceil(size / chunks)
    before = (slice(None),) * (dim % values.dim())
    return [values[*before, start : min(start + width, size)] for start in range(0, size, width)]


def _one_step_of(step: Callable[..., Any]) -> Callable[..., Any]:
    """Return a stand-in for `torch.lstm` or `torch.gru`, for a sequence of one decision."""

    def run(sequence: Tensor, state: Any, weights: Sequence[Tensor], *settings: Any) -> Any:
        _, layers, _, _, is_bidirectional, is_batch_first = settings
        time = 1 if is_batch_first else 0
        states = [state] if isinstance(state, Tensor) else state
        is_projected = states[0].shape[-1] != states[-1].shape[-1]
        if is_bidirectional or is_projected or int(sequence.shape[time]) != 1:
            return None
        values = sequence.reshape(-1, int(sequence.shape[-1]))
        each = len(weights) // layers
        results = []
        for layer in range(layers):
            before = [part[layer] for part in states]
            own = weights[layer * each : (layer + 1) * each]
            after = step(values, before, *own) if len(before) > 1 else [step(values, *before, *own)]
            values = after[0]
            results.append(after)
        return values.unsqueeze(time), *map(torch.stack, zip(*results, strict=True))

    return run


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, scale: float | None = None
) -> Tensor:
    """Return attention over the second to last axis. `bias` is added to the scores."""
    scale = scale or 1 / math.sqrt(int(queries.shape[-1]))
    scores = (queries * scale) @ keys.transpose(-1, -2)
    return (scores if bias is None else scores + bias).softmax(-1) @ values


def _as_bias(mask: Tensor | None, hides_where: bool) -> Tensor | None:
    if mask is None or mask.is_floating_point():
        return None if mask is None else mask.clamp(_HIDDEN, -_HIDDEN)
    return (mask.float() if hides_where else 1 - mask.float()) * _HIDDEN


def _scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    if is_causal or enable_gqa:
        return None
    return attend(query, key, value, _as_bias(attn_mask, hides_where=False), scale)


def _multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, *arguments: Any, **settings: Any
) -> tuple[Tensor, None] | None:
    """Stand in for the plain case of `nn.MultiheadAttention`, one head after the other."""
    _, heads, weight, bias, key_bias, _, adds_zeros, _, out_weight, out_bias = arguments
    is_plain = weight is not None and key_bias is None and not adds_zeros and query.dim() == 3
    if not is_plain or settings["attn_mask"] is not None:
        return None
    biases = [None] * 3 if bias is None else _chunks(bias, 3)
    weights = _chunks(weight, 3)
    projected = [
        _columns(functional.linear(rows.transpose(0, 1), part, part_bias), heads)
        for rows, part, part_bias in zip((query, key, value), weights, biases, strict=True)
    ]
    padding = _as_bias(settings["key_padding_mask"], hides_where=True)
    padding = None if padding is None else padding.reshape(-1, 1, int(key.shape[0]))
    joined = torch.cat([attend(q, k, v, padding) for q, k, v in zip(*projected, strict=True)], -1)
    return functional.linear(joined, out_weight, out_bias).transpose(0, 1), None


def _zeros_like_a_mask(like: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Tensor | None:
    """Stand in for the call with which `nn.MultiheadAttention` turns a mask into a bias."""
    return like.float() * 0 if like.dtype == torch.bool and dtype == torch.float32 else None


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    functional.multi_head_attention_forward: _multi_head_attention,
    functional.scaled_dot_product_attention: _scaled_dot_product_attention,
    Tensor.chunk: _chunks,
    torch.chunk: _chunks,
    torch.gru: _one_step_of(_gru_step),
    torch.gru_cell: _gru_step,
    torch.lstm: _one_step_of(lstm_step),
    torch.lstm_cell: lstm_step,
    torch.zeros_like: _zeros_like_a_mask,
}
