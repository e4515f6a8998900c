"""The names and sizes of the tensors in a model of version 3, for a behavior."""

from typing import Any

from mla_gym.specs import ActionSpec, BehaviorSpec


def input_shapes(spec: BehaviorSpec, memory_size: int) -> dict[str, tuple[int, ...]]:
    """Return the inputs that Unity fills, without the batch axis. Images are channel-first."""
    shapes = {}
    for position, sensor in enumerate(spec.observation_specs):
        shape = sensor.shape
        shapes[f"obs_{position}"] = (shape[2], *shape[:2]) if len(shape) == 3 else shape
    if spec.action_spec.discrete_size:
        shapes["action_masks"] = (spec.action_spec.mask_size,)
    if memory_size:
        shapes["recurrent_in"] = (1, memory_size)
    return shapes


def action_widths(actions: ActionSpec) -> dict[str, int]:
    """Return the outputs that Unity reads actions from. Each also has a deterministic twin."""
    widths = {
        "continuous_actions": actions.continuous_size,
        "discrete_actions": actions.discrete_size,
    }
    return {name: width for name, width in widths.items() if width}


def constants(actions: ActionSpec, memory_size: int) -> dict[str, list[Any]]:
    """Return the float32 constants that Unity reads when it loads a model."""
    values: dict[str, list[Any]] = {"version_number": [3], "memory_size": [memory_size]}
    if actions.continuous_size:
        values["continuous_action_output_shape"] = [actions.continuous_size]
    if actions.discrete_size:
        values["discrete_action_output_shape"] = [list(actions.discrete_branches)]
    return values
