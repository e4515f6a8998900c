"""Policies as text: the path of a model or of a run folder, or the word "random"."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mla_gym.errors import UsageError
from mla_gym.files.paths import user_path
from mla_gym.policies.interface import Policy, PolicyLike
from mla_gym.policies.simple import RandomPolicy
from mla_gym.specs import bare_name


def is_random(model: object) -> bool:
    """Tell whether a value is the word "random", and no file has that name."""
    return isinstance(model, str) and model == "random" and not Path(model).exists()


def load_policy(
    model: str | os.PathLike[str], behavior: str | None, seed: int | None, **settings: Any
) -> Policy:
    """Turn an ONNX file, a run folder or "random" into a behavior's policy."""
    if is_random(model):
        return RandomPolicy(seed)
    from mla_gym.policies.onnx_policy import OnnxPolicy  # loads onnxruntime

    return OnnxPolicy(model_file(user_path(model), behavior), seed=seed, **settings)


def load_policies(
    given: Mapping[str | None, PolicyLike], seed: int | None, **settings: Any
) -> tuple[dict[str, PolicyLike], PolicyLike | None]:
    """Load all policies that are given as text, and return them as `policies` and `fallback`.

    Args:
        given: The policies by behavior. The key None stands for every behavior that has none. If
            that is a run with several behaviors, each of those gets its own model instead.
        seed: Makes their sampling repeatable.
        settings: More arguments for `OnnxPolicy`.
    """
    models = dict(given)
    for_all = models.get(None)
    of_run = models_of_run(user_path(for_all)) if isinstance(for_all, str | os.PathLike) else {}
    if len(of_run) > 1:
        del models[None]
        for behavior, path in of_run.items():
            models.setdefault(behavior, path)
    for key, model in models.items():
        if isinstance(model, str | os.PathLike):
            models[key] = load_policy(model, key, seed, **settings)
    return {key: model for key, model in models.items() if key is not None}, models.get(None)


def models_of_run(folder: Path) -> dict[str, Path]:
    """Return the model of each behavior that a run has trained. Any other path has none."""
    if not (folder / "run.json").is_file():
        return {}
    from mla_gym.files.run_index import newest_models  # loads pydantic

    return {name: path for name, path in newest_models(folder).items() if path.is_file()}


def behavior_of_model(path: Path) -> str:
    """Return the behavior that a model is for, as its run folder or else its name tells."""
    for folder in path.parents[:4]:
        if (folder / "run.json").is_file():
            from mla_gym.files.run_index import RunIndex, read_run_as  # loads pydantic

            for name, entry in read_run_as(RunIndex, folder).behaviors.items():
                checkpoints = folder / entry.folder / "checkpoints"
                if path == folder / entry.model or path.parent == checkpoints:
                    return name
    # The name may end in a level, the steps, or the number of a copy.
    return re.sub(r"(-level)?(-\d+)+$", "", path.stem)


def model_file(path: Path, behavior: str | None = None) -> Path:
    """Return a path itself, or for a folder the behavior's model or the only one in it."""
    if not path.is_dir():
        return path
    by_behavior = models_of_run(path)
    if behavior and bare_name(behavior) in by_behavior:
        return by_behavior[bare_name(behavior)]
    models = list(by_behavior.values()) or sorted(path.glob("*.onnx"))
    if len(models) != 1:
        raise UsageError(f"'{path}' holds {len(models)} .onnx files. Give the path of one model.")
    return models[0]
