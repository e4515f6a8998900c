"""The checks that Unity's model loader makes, applied to a version 3 model before it ships."""

import numpy as np
import onnx

from mla_gym.policies import graph
from mla_gym.specs import BehaviorSpec

OPSET = 9
"""The one opset known to suit every engine, from Barracuda to Inference Engine."""


def broken_rules(model: onnx.ModelProto, spec: BehaviorSpec) -> list[str]:
    """List what Unity would object to in a model without memory, meant for `spec`."""
    actions = spec.action_spec
    inputs: dict[str, tuple[int, ...]] = {
        f"obs_{i}": (s.shape[2], *s.shape[:2]) if len(s.shape) == 3 else s.shape
        for i, s in enumerate(spec.observation_specs)
    }
    constants: dict[str, list[int]] = {"version_number": [3], "memory_size": [0]}
    outputs = {}
    if actions.continuous_size:
        constants["continuous_action_output_shape"] = [actions.continuous_size]
        outputs["continuous_actions"] = onnx.TensorProto.FLOAT
    if actions.discrete_size:
        inputs["action_masks"] = (actions.mask_size,)
        constants["discrete_action_output_shape"] = list(actions.discrete_branches)
        outputs["discrete_actions"] = onnx.TensorProto.INT64
    outputs |= {f"deterministic_{name}": kind for name, kind in outputs.items()}

    found = graph.inputs_of(model.graph)
    problems = [f"Unity cannot fill the input {name}" for name in found if name not in inputs]
    for name, shape in inputs.items():
        if name not in found or graph.shape_of(found[name]) != (None, *shape):
            problems.append(f"the input {name} must have an open batch size and the shape {shape}")
        elif found[name].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            problems.append(f"the input {name} must be float32")
    made = graph.outputs_of(model.graph)
    kinds = {v.name: v.type.tensor_type.elem_type for v in model.graph.output if v.name in made}
    for name, values in constants.items():
        value = graph.constant(model.graph, name)
        if name not in kinds or value is None or value.dtype != np.float32 or list(value) != values:
            problems.append(f"{name} must be a constant float32 output of {values}")
    problems += [
        f"{name} must be an output of type {onnx.TensorProto.DataType.Name(kind)}"
        for name, kind in outputs.items()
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
