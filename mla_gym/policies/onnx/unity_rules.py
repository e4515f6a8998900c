"""The checks that Unity's model loader makes, applied to a version 3 model before it ships."""

from typing import Any

import numpy as np
import onnx

from mla_gym.policies.onnx import graph
from mla_gym.specs import ActionSpec, BehaviorSpec

OPSET = 9
"""The one opset known to suit every engine, from Barracuda to Inference Engine."""


def input_shapes(spec: BehaviorSpec) -> dict[str, tuple[int, ...]]:
    """Return the inputs that Unity fills, without the batch axis. Images are channel-first."""
    shapes = {
        f"obs_{i}": (s.shape[2], *s.shape[:2]) if len(s.shape) == 3 else s.shape
        for i, s in enumerate(spec.observation_specs)
    }
    if spec.action_spec.discrete_size:
        shapes["action_masks"] = (spec.action_spec.mask_size,)
    return shapes


def action_outputs(actions: ActionSpec) -> dict[str, tuple[int, int]]:
    """Return the element type and width of each output that Unity reads actions from."""
    kinds = {
        "continuous_actions": (onnx.TensorProto.FLOAT, actions.continuous_size),
        "discrete_actions": (onnx.TensorProto.INT64, actions.discrete_size),
    }
    present = {name: (int(kind), width) for name, (kind, width) in kinds.items() if width}
    return present | {f"deterministic_{name}": form for name, form in present.items()}


def constants(actions: ActionSpec) -> dict[str, list[Any]]:
    """Return the float32 constants that Unity reads when it loads a model without memory."""
    values: dict[str, list[Any]] = {"version_number": [3], "memory_size": [0]}
    if actions.continuous_size:
        values["continuous_action_output_shape"] = [actions.continuous_size]
    if actions.discrete_size:
        values["discrete_action_output_shape"] = [list(actions.discrete_branches)]
    return values


def broken_rules(model: onnx.ModelProto, spec: BehaviorSpec) -> list[str]:
    """List what Unity would object to in a model without memory, meant for `spec`."""
    inputs, outputs = input_shapes(spec), action_outputs(spec.action_spec)
    found = graph.inputs_of(model.graph)
    problems = [f"Unity cannot fill the input {name}" for name in found if name not in inputs]
    for name, shape in inputs.items():
        if name not in found or graph.shape_of(found[name]) != (None, *shape):
            problems.append(f"the input {name} must have an open batch size and the shape {shape}")
        elif found[name].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            problems.append(f"the input {name} must be float32")
    made = graph.outputs_of(model.graph)
    kinds = {v.name: v.type.tensor_type.elem_type for v in model.graph.output if v.name in made}
    for name, values in constants(spec.action_spec).items():
        value = graph.constant(model.graph, name)
        is_output = value is not None and name in kinds and value.dtype == np.float32
        if not (is_output and np.array_equal(np.ravel(values), np.asarray(value))):
            problems.append(f"{name} must be a constant float32 output of {values}")
    problems += [
        f"{name} must be an output of type {onnx.TensorProto.DataType.Name(kind)}"
        for name, (kind, _) in outputs.items()
        if kinds.get(name) != kind
    ]
    problems += [
        f"the output {name} is for actions that the behavior lacks"
        for name in kinds
        if "_actions" in name and name not in outputs
    ]
    if [(entry.domain, entry.version) for entry in model.opset_import] != [("", OPSET)]:
        problems.append(f"it must use standard operators of opset {OPSET} only")
    if any(tensor.external_data for tensor in model.graph.initializer):
        problems.append("its weights must be inside the file")
    return problems
