"""Small hand-made models in each generation's conventions, whose right answers are plain to see."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def save(path, inputs, nodes, outputs, constants=(), weights=(), producer="pytorch"):
    """Write a model. Constants are outputs too; an output that nothing makes is left dangling."""
    values = {
        name: np.array(value, np.float32)
        for name, value in dict(constants, **dict(weights)).items()
    }
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", *s])
            for n, s in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in [*outputs, *dict(constants)]],
        [numpy_helper.from_array(value, name) for name, value in values.items()],
    )
    opset = [helper.make_opsetid("", 9)]
    onnx.save(
        helper.make_model(graph, opset_imports=opset, ir_version=6, producer_name=producer), path
    )
    return path


def noisy(path, size=8):
    """Two continuous actions: standard normal noise around 1."""
    nodes = [
        node("MatMul", ["obs_0", "zeros"], ["nothing"]),
        node("RandomNormalLike", ["nothing"], ["noise"]),
        node("Add", ["noise", "one"], ["continuous_actions"]),
    ]
    weights = {"zeros": np.zeros((size, 2)), "one": [1]}
    return save(
        path,
        {"obs_0": [size]},
        nodes,
        ["continuous_actions", "dangling"],
        {"version_number": [3]},
        weights,
    )


def counting(path):
    """Recurrent: both continuous actions are the number of decisions so far in the episode."""
    nodes = [
        node("Add", ["recurrent_in", "one"], ["recurrent_out"]),
        node("Squeeze", ["recurrent_out"], ["continuous_actions"], axes=[1]),
    ]
    inputs, outputs = (
        {"obs_0": [8], "recurrent_in": [1, 2]},
        ["continuous_actions", "recurrent_out"],
    )
    return save(
        path, inputs, nodes, outputs, {"version_number": [3], "memory_size": [2]}, {"one": [1]}
    )


def choosing(path, version, stated):
    """Discrete: the observation is the log-probabilities. It declares a mask, and ignores it."""
    nodes = [node("Identity", ["vector_observation"], ["discrete_actions"])]
    if version == 3:
        nodes = [node("Multinomial", ["obs_0"], ["discrete_actions"], dtype=TensorProto.INT64)]
    inputs = {"obs_0" if version == 3 else "vector_observation": [4], "action_masks": [4]}
    constants = {"version_number": [version], "discrete_action_output_shape": stated}
    return save(path, inputs, nodes, ["discrete_actions"], constants)


def looking(path, tensorflow):
    """One continuous action for each value of a 1 x 2 x 3 image, in the model's order."""
    name, shape = ("visual_observation_0:0", [1, 2, 3]) if tensorflow else ("obs_0", [3, 1, 2])
    output = "action:0" if tensorflow else "continuous_actions"
    return save(path, {name: shape}, [node("Flatten", [name], [output])], [output])
