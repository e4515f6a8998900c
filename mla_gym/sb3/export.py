"""From a Stable-Baselines3 model to an `.onnx` file for Unity's Behavior Parameters."""

import io
import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from mla_gym.errors import ExportError, warn
from mla_gym.files import replacing, user_path
from mla_gym.policies.onnx import graph, unity_rules
from mla_gym.policies.onnx.contract import STACKS_KEY
from mla_gym.sb3.pipeline import Pipeline
from mla_gym.sb3.unity_module import UnityModule
from mla_gym.specs import ActionSpec
from mla_gym.version import __version__


def export_onnx(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    env: Any = None,
    *,
    stochastic: bool = False,
) -> Path:
    """Write a model that takes Unity's raw sensors, and return its path. An old file is replaced.

    Normalisation, image layout, flattening, clipping and `BoxActions` all go into the graph. For a
    frame stack made in Python, a warning says what to set in Unity.

    Args:
        model: A PPO, A2C, SAC, TD3, DQN or MaskablePPO model.
        path: The file to write.
        env: The env it was trained on, with all wrappers; it may be closed. Left out, the model's.
        stochastic: Let the model sample as in training, unless Unity's Deterministic Inference is
            on. By default it always takes the most likely action.

    Raises:
        ExportError: If Unity could not reproduce what Python did, with the reason.
    """
    file, pipeline = user_path(path), _pipeline(model, env)
    data = serialize(model, pipeline, stochastic)
    try:
        with replacing(file) as temporary:
            temporary.write_bytes(data)
    except OSError as error:
        raise ExportError(f"Cannot write the model '{file}': {error.strerror}.") from None
    stacks = [
        f"{pipeline.spec.observation_keys[position]!r} to {size}"
        for position, size in pipeline.sources
        if size > 1
    ]
    if stacks:
        warn(
            f"'{file.name}' expects stacked frames. In Unity, set the stack of "
            f"{', '.join(stacks)}: "
            "Stacked Vectors in Behavior Parameters for the vector sensor, and Observation Stacks "
            "or Stacked Raycasts on a sensor component."
        )
    return file


def _pipeline(model: BaseAlgorithm, env: Any) -> Pipeline:
    if not isinstance(model, BaseAlgorithm):
        raise ExportError(f"export_onnx takes a Stable-Baselines3 model, not {model!r:.80}.")
    if env is None and model.get_env() is None:
        raise ExportError("This model has no env. Pass as env= one like that it was trained on.")
    pipeline = Pipeline(model.get_env() if env is None else env)
    if model.get_vec_normalize_env() is not None and not pipeline.normalizes:
        return Pipeline(model.get_env())  # the caller passed the env inside the normaliser
    # An on-policy model keeps this only under VecNormalize, and it is saved with the model.
    was_normalized = isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None
    if was_normalized and not pipeline.normalizes:
        raise ExportError(
            "This model was trained with VecNormalize. Pass env=VecNormalize.load(path, env)."
        )
    return pipeline


def serialize(model: BaseAlgorithm, pipeline: Pipeline, stochastic: bool) -> bytes:
    """Return the file's content, once it has passed Unity's loader rules."""
    spec = pipeline.unity_spec
    shapes = unity_rules.input_shapes(spec)
    module = UnityModule(model.policy, pipeline, stochastic)
    exported = _trace(module, shapes, model.device)
    _complete(exported.graph, shapes, spec.action_spec)
    exported.producer_name, exported.producer_version = "mla_gym", __version__
    if any(size > 1 for _, size in pipeline.sources):
        helper.set_model_props(exported, {STACKS_KEY: json.dumps(pipeline.sources)})
    if problems := unity_rules.broken_rules(exported, spec):
        raise ExportError(f"Unity would not load this model: {'; '.join(problems)}.")
    onnx.checker.check_model(exported)
    data: bytes = exported.SerializeToString()
    return data


def _trace(
    module: UnityModule, shapes: dict[str, tuple[int, ...]], device: torch.device
) -> onnx.ModelProto:
    examples = tuple(torch.ones(2, *shape, device=device) for shape in shapes.values())
    buffer, was_training = io.BytesIO(), module.policy.training
    try:
        # Tracing samples, and must not disturb the generators of a run that is still training.
        with warnings.catch_warnings(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")  # of this exporter, the only one that writes opset 9
            torch.onnx.export(
                module.eval(),
                examples,
                buffer,  # type: ignore[arg-type]
                input_names=list(shapes),
                output_names=module.outputs,
                dynamic_axes={name: {0: "batch"} for name in [*shapes, *module.outputs]},
                opset_version=unity_rules.OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        raise ExportError(
            f"The policy cannot be written in ONNX opset {unity_rules.OPSET}, which every Unity "
            f"engine reads. Build it from simpler layers. {str(error).splitlines()[0]}"
        ) from error
    finally:
        module.policy.set_training_mode(was_training)
    return onnx.ModelProto.FromString(buffer.getvalue())


def _complete(
    target: onnx.GraphProto, shapes: dict[str, tuple[int, ...]], actions: ActionSpec
) -> None:
    """Add what tracing leaves out: unused inputs, the constants, and the outputs' twins."""
    del target.input[:]
    for name, shape in shapes.items():
        target.input.append(_value(name, onnx.TensorProto.FLOAT, ["batch", *shape]))
    made = graph.outputs_of(target)
    del target.output[:]
    for name, (kind, width) in unity_rules.action_outputs(actions).items():
        if name not in made:
            target.node.append(helper.make_node("Identity", [f"deterministic_{name}"], [name]))
        target.output.append(_value(name, kind, ["batch", width]))
    for name, values in unity_rules.constants(actions).items():
        array = np.array(values, np.float32)
        target.initializer.append(numpy_helper.from_array(array, f"{name}_value"))
        target.node.append(helper.make_node("Identity", [f"{name}_value"], [name]))
        target.output.append(_value(name, onnx.TensorProto.FLOAT, list(array.shape)))


def _value(name: str, kind: int, shape: list[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)
