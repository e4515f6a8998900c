"""Specs, models and recordings as plain values, for `mla-gym inspect` to print."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mla_gym import spaces
from mla_gym.files.paths import safe_name, user_path
from mla_gym.files.writing import claim
from mla_gym.inspection import fit
from mla_gym.inspection.scene import Survey
from mla_gym.policies.devices import InferenceDevice
from mla_gym.protocol.observations import image_order_of
from mla_gym.protocol.trainer_codec import parse_version, unity_package
from mla_gym.specs import BehaviorSpec, ImageOrder, ObservationType, bare_name
from mla_gym.steps import Array

_FRAMES_OF_A_RECORDING = 8


def of_spec(spec: BehaviorSpec) -> dict[str, Any]:
    """Describe a behavior's sensors and actions."""
    actions = spec.action_spec
    return {
        "actions": str(actions),
        "action_spec": {
            "continuous_size": actions.continuous_size,
            "discrete_branches": list(actions.discrete_branches),
        },
        "action_space": str(spaces.action_space(actions)),
        "observation_space": str(spaces.observation_space(spec)),
        "sensors": [
            {
                "key": key,
                "shape": list(sensor.shape),
                "dtype": sensor.dtype,
                "kind": ("vector", "buffer", "image")[len(sensor.shape) - 1],
                "png": sensor.compressed,
                "goal": sensor.observation_type is ObservationType.GOAL_SIGNAL,
            }
            for key, sensor in zip(spec.observation_keys, spec.observation_specs, strict=True)
        ],
    }


def of_model(path: Path, scene: Survey | None) -> dict[str, Any]:
    """Describe a model, what Unity would object to, and how it fits each behavior of a scene."""
    from mla_gym.policies.onnx import model_file, unity_rules
    from mla_gym.policies.onnx.runner import load_model

    runner, contract = load_model(path, InferenceDevice.CPU)
    model, _ = model_file.read_model(path)
    package = unity_package(scene.package_version) if scene else None
    objections = unity_rules.objections(model, package)
    branches = contract.branches
    report: dict[str, Any] = {
        "producer": runner.producer,
        "model_version": contract.version,
        "actions": contract.describe_actions(),
        "action_spec": {
            "continuous_size": contract.continuous_size,
            "discrete_branches": None if branches is None else list(branches),
        },
        "samples": runner.samples,
        "memory_size": contract.memory_size,
        "weight_bytes": runner.weight_bytes,
        "sha256": runner.sha256,
        "inputs": [{"name": n, "shape": list(s)} for n, s in contract.sensor_shapes.items()],
    }
    if scene is None:
        return report | {"warnings": [f"{objection}." for objection in objections]}
    differences = {}
    for name, behavior in scene.behaviors.items():
        differences[name] = contract.differences(behavior.spec) + objections
        if contract.stacked(behavior.spec):
            differences[name].append("stack these sensors in Unity; mla_gym does so by itself")
    return report | {"fit": fit.verdicts(differences)}


def of_models(models: Mapping[str, Path], scene: Survey) -> dict[str, Any]:
    """Say how the models of a run fit the behaviors that they were trained for."""
    verdicts: dict[str, Any] = {}
    warnings = []
    for behavior, path in models.items():
        found = of_model(path, scene)["fit"].items()
        own = {name: verdict for name, verdict in found if bare_name(name) == behavior}
        if not own:
            warnings.append(f"The scene has not shown {behavior!r}, so its model is not checked.")
        verdicts |= own
    return {"fit": verdicts, "warnings": warnings}


def of_recording(
    path: Path, order: ImageOrder | None, frames: Path | None, scene: Survey | None
) -> dict[str, Any]:
    """Describe a recording or a folder of them, and save a few pictures from each camera."""
    from mla_gym.demos.reader import read_demo

    if scene and not order:
        order = image_order_of(parse_version(unity_package(scene.package_version) or ""))
    demo = read_demo(path, image_order=order)
    whole = [e.total_reward for e in demo.episodes if e.terminated or e.truncated]
    mean = float(np.mean(whole)) if whole else math.nan
    saved = []
    for key, images in zip(demo.spec.observation_keys, demo.observations, strict=True):
        if frames and images.ndim == 4 and len(images):
            for entry in range(0, len(images), math.ceil(len(images) / _FRAMES_OF_A_RECORDING)):
                saved.append(save_frame(frames, images[entry], demo.behavior, key, str(entry)))
    report = {
        "entries": len(demo),
        "episodes": len(demo.episodes),
        "finished_episodes": len(whole),
        "mean_return": mean if math.isfinite(mean) else None,
        "alignment": demo.alignment,
        "behaviors": {demo.behavior: of_spec(demo.spec)},
        "frames": saved,
        "warnings": list(demo.problems),
    }
    if scene is None:
        return report
    differences = {
        name: fit.differences(demo.spec, behavior.spec, "recorded")
        for name, behavior in scene.behaviors.items()
    }
    return report | {"fit": fit.verdicts(differences)}


def save_frame(folder: Path, image: Array, *names: str) -> str:
    """Save a sensor's image as PNG under a free name made of `names`, and return its path."""
    from mla_gym.protocol import images, png

    wanted = user_path(folder) / f"{'-'.join(map(safe_name, names))}.png"
    path, file = claim(wanted, lambda free: free.open("xb"))
    with file:
        file.write(png.encode_rgb(images.to_rgb(np.nan_to_num(image))))
    return str(path)
