"""From a Stable-Baselines3 model to an `.onnx` file for Unity's Behavior Parameters."""

import os
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from mla_gym.errors import ExportError, warn
from mla_gym.export.model import build_model, write_model
from mla_gym.sb3.actor import PolicyActor
from mla_gym.sb3.pipeline import Pipeline


def export_onnx(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    env: Any = None,
    *,
    stochastic: bool = False,
    package: str | None = None,
) -> Path:
    """Write a model that takes Unity's raw sensors, and return its path. An old file is replaced.

    The choice of sensors, normalisation, image layout, flattening, memory, clipping and the action
    wrappers all go into the graph. For a frame stack made in Python, a warning says what to set in
    Unity.

    Args:
        model: A model of PPO, A2C, TRPO, MaskablePPO, RecurrentPPO, SAC, TQC, CrossQ, TD3, DDPG,
            DQN or QRDQN.
        path: The file to write.
        env: The env it was trained on, with all wrappers; it may be closed. Left out, the model's.
        stochastic: Let the model sample as in training, unless Unity's Deterministic Inference is
            on. By default it always takes the most likely action.
        package: The game's ML-Agents package, such as "2.0.1". It matters for buffer sensors. Left
            out, it is the one that the scene reported.

    Raises:
        ExportError: If Unity could not reproduce what Python did, with the reason.
    """
    pipeline = _pipeline(model, env)
    actor = PolicyActor(model.policy, pipeline, stochastic)
    file = write_model(build_model(actor, package or pipeline.package, stochastic), path)
    stacks = [
        f"{pipeline.scene_spec.observation_keys[position]!r} to {size}"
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
