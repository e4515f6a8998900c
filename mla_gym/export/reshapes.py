"""Gives each reshape a constant shape, with -1 for the number of agents.

`x.view(x.size(0), -1)` is traced as arithmetic on a tensor's shape. Barracuda works that out once,
for one agent, and then fails when several decide together.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from mla_gym.export.checks import run_model
from mla_gym.policies.onnx import graph


def settle_reshapes(model: onnx.ModelProto, inputs: Mapping[str, tuple[int, ...]]) -> None:
    """Measure the reshapes on two sizes of batch, and drop the arithmetic that is then unused."""
    target = model.graph
    reshapes = [node for node in target.node if node.op_type == "Reshape"]
    computed = [node for node in reshapes if graph.constant(target, node.input[1]) is None]
    if not computed:
        return
    probe = graph.trimmed(model, [node.output[0] for node in computed])
    few, many = (
        run_model(probe, {n: np.ones((count, *shape), np.float32) for n, shape in inputs.items()})
        for count in (2, 3)
    )
    for node in computed:
        result = node.output[0]
        shape = np.where(np.equal(few[result].shape, many[result].shape), few[result].shape, -1)
        if np.count_nonzero(shape == -1) <= 1:
            node.input[1] = f"{result}_shape"
            target.initializer.append(
                numpy_helper.from_array(shape.astype(np.int64), node.input[1])
            )
    needed = graph.trimmed(model, [value.name for value in target.output]).graph.node
    del target.node[:]
    target.node.extend(needed)
