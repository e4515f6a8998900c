"""The only call of torch's tracing exporter.

That exporter is deprecated. But its successor cannot write opset 9, which Unity's engines need.
"""

import io
import warnings
from collections.abc import Mapping, Sequence
from unittest import mock

import onnx
import torch
from torch import Tensor, nn

from mla_gym.export.layers import PlainLayers

TRACED_AGENTS = 2
"""The size of the batch that is traced. With 1, the tracer would take the axis for a constant."""

WEIGHT_PREFIX = "module."
"""What a traced model puts ahead of the name of each of the module's tensors."""


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    opset: int,
    with_weights: bool = True,
) -> onnx.ModelProto:
    """Record one run of a module as an ONNX model that takes batches of any size.

    Args:
        module: It takes the inputs in their order, and is left in evaluation mode.
        inputs: An example of each input, by its name in the model.
        outputs: The name of each tensor that the module returns.
        opset: The version of ONNX's operators.
        with_weights: Whether the model holds the weights. If not, each weight is one more input.
    """
    buffer = io.BytesIO()
    # If an operator fails, torch prints its whole graph, and has no option against that.
    quiet = mock.patch("torch._C._jit_onnx_log", create=True)
    with quiet, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the deprecation, and each shape that is read as a number
        torch.onnx.export(
            PlainLayers(module).eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch"} for name in [*inputs, *outputs]},
            opset_version=opset,
            export_params=with_weights,
            do_constant_folding=with_weights,
            dynamo=False,
        )
    return onnx.ModelProto.FromString(buffer.getvalue())
