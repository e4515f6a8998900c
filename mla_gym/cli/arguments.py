"""The arguments that several commands share, and their translation into options."""

import re
import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from mla_gym.errors import UsageError, suggestion
from mla_gym.files import user_path
from mla_gym.options import PolicyLike
from mla_gym.policies.pilots import RandomPolicy
from mla_gym.scenes.catalog import BUILT_IN

EDITOR = "editor"
SCENE_HELP = f"A build, '{EDITOR}', a built-in scene ({', '.join(BUILT_IN)}), or FILE.py:CLASS."


def _scene_option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Scene", **settings)


Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
Seed = Annotated[int | None, _scene_option(help="Makes the run repeatable.")]
NoGraphics = Annotated[bool, _scene_option("--no-graphics", help="No window; cameras go blank.")]
NumAreas = Annotated[int | None, _scene_option(help="Copies of the training area.")]
AgentsPerInstance = Annotated[int | None, _scene_option(help="Overrides the count of agents.")]
TimeScale = Annotated[float | None, _scene_option(help="Game speed. 20 for builds if not given.")]
TimeoutWait = Annotated[float | None, _scene_option(help="Seconds to wait for Unity (60).")]
BasePort = Annotated[int | None, _scene_option(help="A fixed port in place of a free one.")]
LogFolder = Annotated[Path | None, _scene_option(help="Where to keep the player's log.")]
ImageOrder = Annotated[str | None, _scene_option(metavar="hwc|chw", help="Of uncompressed images.")]
Parameters = Annotated[
    list[str] | None,
    _scene_option(
        "--parameter", metavar="NAME=VALUE", help="An environment parameter. Repeatable."
    ),
]
BuildArguments = Annotated[
    list[str] | None, _scene_option("--arg", help="An argument for the build. Repeatable.")
]

_PASSED_ON = (
    "seed",
    "no_graphics",
    "num_areas",
    "agents_per_instance",
    "time_scale",
    "timeout_wait",
    "base_port",
    "log_folder",
    "image_order",
    "additional_args",
)


def scene_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Pick the options of the scene from a command's arguments, leaving out those not given."""
    options = {name: arguments.get(name) for name in _PASSED_ON}
    options["parameters"] = dict(map(_parameter, arguments.get("parameters") or ())) or None
    return {
        name: value for name, value in options.items() if value is not None and value is not False
    }


def _parameter(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        if name.strip():
            return name.strip(), float(value)
    except ValueError:
        pass
    raise UsageError(f"--parameter takes NAME=NUMBER, with a point for decimals; got {text!r}.")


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


def split_policy(text: str) -> tuple[str | None, str]:
    """Split [BEHAVIOR=]MODEL. Both a team ("?team=1") and a path may hold an equals sign."""
    match = re.fullmatch(r"([^=?]+(?:\?team=-?\d+)?)=(.+)", text)
    return (match[1], match[2]) if match and not user_path(text).exists() else (None, text)


def load_policy(model: str, seed: int | None, **settings: Any) -> PolicyLike:
    """Turn MODEL, which is an ONNX file, a run folder or "random", into a policy."""
    path = user_path(model)
    if model == "random" and not path.exists():
        return RandomPolicy(seed)
    from mla_gym.policies.onnx_policy import OnnxPolicy

    return OnnxPolicy(model_file(path), seed=seed, **settings)


def model_file(path: Path) -> Path:
    """Return a path itself, or for a folder the one model in it."""
    if not path.is_dir():
        return path
    models = sorted(path.glob("*.onnx"))
    if len(models) != 1:
        raise UsageError(f"'{path}' holds {len(models)} .onnx files. Give the path of one model.")
    return models[0]
