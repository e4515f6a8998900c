"""The options that every entry point takes, defined and checked once."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from mla_gym.errors import OptionError, suggestion
from mla_gym.protocol.channel import SideChannel
from mla_gym.specs import ImageDtype, ImageOrder

PolicyLike = str | os.PathLike[str] | Callable[..., Any]
"""The path of an ONNX model, an `OnnxPolicy`, or a callable from observation to action."""

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Options:
    """How to start a scene and how to show it. `docs/connecting.md` describes each option."""

    scene: str | os.PathLike[str] | Callable[[], Any] | None = None
    worker_id: int | None = None
    base_port: int | None = None
    seed: int | None = None
    no_graphics: bool = False
    timeout_wait: float = 60.0
    additional_args: Sequence[str] = ()
    side_channels: Sequence[SideChannel] | Callable[[], Sequence[SideChannel]] = ()
    log_folder: str | os.PathLike[str] | None = None
    num_areas: int | None = None
    behavior: str | None = None
    policies: Mapping[str, PolicyLike] = dataclasses.field(default_factory=dict)
    fallback: PolicyLike | None = None
    parameters: Mapping[str, float] = dataclasses.field(default_factory=dict)
    time_scale: float | None = None
    image_dtype: ImageDtype = "uint8"
    image_order: ImageOrder | None = None
    group_reward: bool = True
    unaligned: Literal["raise", "pad"] = "raise"
    agents_per_instance: int | None = None
    host: str | None = None
    render_mode: Literal["rgb_array"] | None = None

    @classmethod
    def parse(cls, scene: Any, given: Mapping[str, Any]) -> Self:
        """Check a caller's keyword arguments. None stands for an option's default."""
        values = {"scene": scene, **given}
        if (file_name := values.pop("file_name", None)) is not None:
            if scene is not None:
                raise OptionError("`file_name` is another name for `scene`; give only one.")
            values["scene"] = file_name
        for name, value in values.items():
            check_option(name, value)
        return cls(**{name: value for name, value in values.items() if value is not None})


def check_option(name: str, value: Any) -> None:
    """Raise `OptionError` unless `name` is an option and `value` is None or suits it."""
    if name not in _RULES:
        hint = suggestion(name, [*_RULES, "file_name"]) or f" The options are {sorted(_RULES)}."
        raise OptionError(f"Unknown option {name!r}.{hint}")
    accepts, expected = _RULES[name]
    if value is not None and not accepts(value):
        raise OptionError(f"`{name}` must be {expected}; got {value!r:.200}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Raise `OptionError` unless `value` is a whole number of at least `least`."""
    if not _whole(least)(value):
        raise OptionError(f"`{name}` must be a whole number, {least} or more; got {value!r}.")


def _whole(least: float, most: float = math.inf) -> Callable[[Any], bool]:
    return lambda v: isinstance(v, numbers.Integral) and _number(v) and least <= int(v) <= most


def _number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _float32(value: Any) -> bool:
    return isinstance(value, numbers.Real) and abs(float(value)) <= _FLOAT32_MAX


def _path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and os.fspath(value) != ""


def _path_or_callable(value: Any) -> bool:
    return _path(value) or callable(value)


def _list_of(*kinds: type) -> Callable[[Any], bool]:
    return lambda v: isinstance(v, list | tuple) and all(isinstance(x, kinds) for x in v)


def _dict_of(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda v: (
        isinstance(v, Mapping)
        and all(isinstance(key, str) and accepts(item) for key, item in v.items())
    )


def _one_of(*choices: Any) -> tuple[Callable[[Any], bool], str]:
    return (lambda v: v in choices), " or ".join(map(repr, choices))


_POLICY = "the path of an ONNX model, an OnnxPolicy or a callable"
_COUNT = (_whole(1, 2**31 - 1), "a whole number, 1 or more")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "scene": (
        _path_or_callable,
        "a build's path, a built-in scene's name, a Scene class (not an instance) or factory, "
        "or None for the Editor",
    ),
    "worker_id": (_whole(0, 65535), "a whole number from 0 to 65535"),
    "base_port": (_whole(1, 65535), "a port from 1 to 65535"),
    "seed": (_whole(-math.inf), "a whole number"),
    "no_graphics": _one_of(True, False),
    "timeout_wait": (lambda v: _number(v) and v > 0, "a number of seconds above 0"),
    "additional_args": (_list_of(str, os.PathLike), "a list of strings, one an argument"),
    "side_channels": (
        lambda v: callable(v) or _list_of(SideChannel)(v),
        "a list of channels from mla_gym.side_channels, or a function that returns such a list",
    ),
    "log_folder": (_path, "a folder's path"),
    "num_areas": _COUNT,
    "behavior": (lambda v: isinstance(v, str), "a behavior's name"),
    "policies": (_dict_of(_path_or_callable), f"a dict from behavior name to {_POLICY}"),
    "fallback": (_path_or_callable, _POLICY),
    "parameters": (
        lambda v: _dict_of(_float32)(v) and all(key.isascii() for key in v),
        "a dict from ASCII names to finite numbers (samplers go through an "
        "EnvironmentParametersChannel)",
    ),
    "time_scale": (lambda v: _float32(v) and v > 0, "a number above 0"),
    "image_dtype": _one_of("uint8", "float32"),
    "image_order": _one_of("hwc", "chw"),
    "group_reward": _one_of(True, False),
    "unaligned": _one_of("raise", "pad"),
    "agents_per_instance": _COUNT,
    "host": (lambda v: isinstance(v, str) and v != "", "an address to listen on"),
    "render_mode": _one_of("rgb_array"),
}
