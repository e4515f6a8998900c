"""Scenes, parameters and policies as text, as commands and run folders have them."""

import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mla_gym.errors import UsageError, suggestion
from mla_gym.files import user_path
from mla_gym.parameters import SAMPLERS, Parameter
from mla_gym.policies.simple import RandomPolicy
from mla_gym.policy import Policy
from mla_gym.scenes.catalog import BUILT_IN
from mla_gym.specs import bare_name

EDITOR = "editor"


def scene_from(text: str) -> Any:
    """Turn a SCENE argument into a value for `scene=`."""
    if text.lower() == EDITOR and not Path(text).is_file():
        return None
    source, _, name = text.rpartition(":")
    if source.endswith(".py"):
        file = user_path(source)
        if not file.is_file():
            raise UsageError(f"There is no file '{file}' to load the scene {name!r} from.")
        sys.path.insert(0, str(file.parent))  # as if it were run, so that it finds its neighbours
        found = runpy.run_path(str(file))
        if name not in found:
            raise UsageError(f"'{file}' defines no {name!r}.{suggestion(name, found)}")
        return found[name]
    return text


def portable(text: str) -> str:
    """Return a SCENE argument in a form that means the same from any working folder."""
    return text if text in BUILT_IN or text.lower() == EDITOR else str(user_path(text))


def parameter_from(text: str) -> Parameter:
    """Read a number, or a sampler such as "uniform:0,4". Raise `ValueError` for anything else."""
    kind, is_sampler, listed = text.partition(":")
    if not is_sampler:
        number = float(text)
        return int(number) if number.is_integer() else number
    numbers = [float(each) for each in listed.split(",")]
    arguments: dict[str, Any]
    if kind == "multirangeuniform":
        arguments = {"intervals": list(map(list, zip(numbers[::2], numbers[1::2], strict=True)))}
    else:
        arguments = dict(zip(SAMPLERS.get(kind, ()), numbers, strict=True))
    return {"sampler_type": kind, "sampler_parameters": arguments}


def parameter_as_text(value: Parameter) -> str:
    """Undo `parameter_from`."""
    if not isinstance(value, Mapping):
        return str(value)
    kind = value["sampler_type"]
    numbers = np.ravel([value["sampler_parameters"][name] for name in SAMPLERS[kind]]).tolist()
    return f"{kind}:{','.join(map(str, numbers))}"


def load_policy(model: str, behavior: str | None, seed: int | None, **settings: Any) -> Policy:
    """Turn MODEL, which is an ONNX file, a run folder or "random", into a behavior's policy."""
    path = user_path(model)
    if model == "random" and not path.exists():
        return RandomPolicy(seed)
    from mla_gym.policies.onnx_policy import OnnxPolicy

    return OnnxPolicy(model_file(path, behavior), seed=seed, **settings)


def models_of_run(folder: Path) -> dict[str, Path]:
    """Return the model of each behavior that a run has trained. Any other path has none."""
    if not (folder / "run.json").is_file():
        return {}
    from mla_gym.run_file import read_run

    records = read_run(folder).behaviors
    models = {name: folder / record.model for name, record in records.items()}
    return {name: path for name, path in models.items() if path.is_file()}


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
