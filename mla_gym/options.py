"""The options that every entry point takes.

`Options` is their one definition. Signatures unpack it, pydantic checks values by its types, and
the command line makes its flags from it.
"""

import functools
import numbers
import os
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from typing_extensions import TypedDict  # before Python 3.12, pydantic takes only this one

from mla_gym.errors import Mention, OptionError, suggestion
from mla_gym.policies.interface import Policy, PolicyLike
from mla_gym.protocol.channel import SideChannel
from mla_gym.protocol.parameters import Parameter, is_float32, is_parameter
from mla_gym.specs import ImageDtype, ImageOrder

if TYPE_CHECKING:
    from pydantic import TypeAdapter

SceneLike = str | os.PathLike[str] | Callable[[], Any] | None
"""A build's path, a built-in scene's name, a `Scene` class or factory, or None for the Editor."""


@dataclass(frozen=True)
class Expected:
    """The values that an option takes, in words for the error message."""

    words: str


@dataclass(frozen=True, eq=False)
class Default:
    """What an option is when it is left out or None. Without this mark, it stays None."""

    value: Any


@dataclass(frozen=True)
class Flag:
    """An option's form on the command line.

    Attributes:
        name: The flag, with its dashes.
        kind: The type of its value. `list` repeats the flag, and `dict` repeats NAME=NUMBER.
        help: One line about it. A flag without one stays out of the help.
        opposite: The flag that turns it off, and so gives it the value False.
    """

    name: str
    kind: type
    help: str = ""
    opposite: str | None = None


class Limits:
    """What narrows an option's type. It stands for pydantic's marks, which are slow to import.

    Args:
        test: A function that tells whether a value is acceptable.
        bounds: Arguments for `pydantic.Field`, such as `ge` and `min_length`.
    """

    def __init__(self, test: Callable[[Any], bool] = lambda _: True, **bounds: Any) -> None:
        self._test = test
        self._bounds = bounds

    def __get_pydantic_core_schema__(self, kind: Any, handler: Any) -> Any:
        from pydantic import AfterValidator, Field

        marks = (Field(**self._bounds), AfterValidator(self._check))
        return handler.generate_schema(Annotated[kind, *marks])

    def _check(self, value: Any) -> Any:
        if not self._test(value):
            raise ValueError
        return value


def _is_policy(value: object) -> bool:
    return value != "" and not (isinstance(value, type) and issubclass(value, Policy))


_NOT_EMPTY = Limits(lambda value: value != "")
_Count = Annotated[int, Limits(ge=1, le=2**31 - 1)]
_TimeScale = Annotated[float, Limits(is_float32, gt=0)]
_Setting = Annotated[int, Limits(ge=-1, le=2**31 - 1)]
_Policy = Annotated[PolicyLike, Limits(_is_policy)]
_ParameterName = Annotated[str, Limits(str.isascii)]

_BOOL = Expected("True or False")
_COUNT = Expected("a whole number, 1 or more")
_POLICY = Expected(
    "an ONNX model's or a run folder's path, 'random', a Policy (not its class) or a callable"
)
_SCENE = Expected(
    "a build's path, a built-in scene's name, a Scene class (not an instance) or factory, "
    "or None for the Editor"
)


class EngineSettings(TypedDict, total=False):
    """The value of the option `engine`. None leaves a setting as the project has it."""

    width: _Setting | None
    height: _Setting | None
    quality_level: _Setting | None
    time_scale: _TimeScale | None
    target_frame_rate: _Setting | None
    capture_frame_rate: _Setting | None


class Options(TypedDict, total=False):
    """How to start a scene and how to show it. None stands for an option's default.

    `docs/connecting.md` describes each option.
    """

    file_name: Annotated[SceneLike, _NOT_EMPTY, _SCENE]
    seed: Annotated[
        int | None,
        Expected("a whole number"),
        Flag("--seed", int, "The same seed repeats the run."),
    ]
    no_graphics: Annotated[
        bool,
        _BOOL,
        Default(False),
        Flag("--no-graphics", bool, "Open no window. Cameras then see nothing.", "--graphics"),
    ]
    no_graphics_monitor: Annotated[bool, _BOOL, Default(False)]
    num_areas: Annotated[
        _Count | None,
        _COUNT,
        Flag("--num-areas", int, "Ask the game for this many training areas."),
    ]
    agents_per_instance: Annotated[
        _Count | None,
        _COUNT,
        Flag("--agents-per-instance", int, "Expect this many agents, in place of counting them."),
    ]
    time_scale: Annotated[
        _TimeScale | None,
        Expected("a number above 0"),
        Flag("--time-scale", float, "Run the game this many times as fast. A build runs at 20."),
    ]
    engine: Annotated[
        EngineSettings,
        Expected(
            f"a dict from any of {', '.join(EngineSettings.__annotations__)} to a whole number or "
            "None (time_scale may have a fraction)"
        ),
        Default({}),
        Flag("--engine", dict, "Set one of Unity's engine settings, as in width=640."),
    ]
    parameters: Annotated[
        Mapping[_ParameterName, Annotated[Parameter, Limits(is_parameter)]],
        Expected(
            "a dict from ASCII names to finite numbers, or to samplers such as {'sampler_type': "
            "'uniform', 'sampler_parameters': {'min_value': 0, 'max_value': 1}}"
        ),
        Default({}),
        Flag("--parameter", dict, "Set an environment parameter, as in g=9.8 or g=uniform:5,15."),
    ]
    timeout_wait: Annotated[
        float,
        Limits(gt=0),
        Expected("a number of seconds above 0"),
        Default(60.0),
        Flag("--timeout-wait", float, "Wait this many seconds for Unity. The default is 60."),
    ]
    max_restarts: Annotated[int, Limits(ge=0), Expected("a whole number, 0 or more"), Default(0)]
    base_port: Annotated[
        int | None,
        Limits(ge=1, le=65535),
        Expected("a port from 1 to 65535"),
        Flag("--base-port", int, "Use this port in place of a free one."),
    ]
    worker_id: Annotated[
        int | None, Limits(ge=0, le=65535), Expected("a whole number from 0 to 65535")
    ]
    host: Annotated[str | None, _NOT_EMPTY, Expected("an address to listen on")]
    log_folder: Annotated[
        str | os.PathLike[str] | None,
        _NOT_EMPTY,
        Expected("a folder's path"),
        Flag("--log-folder", str, "Keep the player's log in this folder."),
    ]
    additional_args: Annotated[
        Sequence[str | os.PathLike[str]],
        Expected("a list of strings, one an argument"),
        Default(()),
        Flag("--arg", list, "Pass this argument to the build."),
    ]
    side_channels: Annotated[
        Sequence[SideChannel] | Callable[[], Sequence[SideChannel]],
        Expected(
            "a list of channels from mla_gym.side_channels, or a function that returns such a list"
        ),
        Default(()),
    ]
    behavior: Annotated[str | None, Expected("a behavior's name")]
    sensors: Annotated[Sequence[str] | None, Limits(min_length=1), Expected("a list of names")]
    max_cycles: Annotated[_Count | None, _COUNT]
    policies: Annotated[
        Mapping[str, _Policy],
        Expected(f"a dict from behavior name to {_POLICY.words}"),
        Default({}),
    ]
    fallback: Annotated[_Policy | None, _POLICY]
    group_reward: Annotated[bool, _BOOL, Default(True)]
    unaligned: Annotated[Literal["raise", "pad"], Expected("'raise' or 'pad'"), Default("raise")]
    image_dtype: Annotated[ImageDtype, Expected("'uint8' or 'float32'"), Default("uint8")]
    image_order: Annotated[
        ImageOrder | None,
        Expected("'hwc' or 'chw'"),
        Flag("--image-order", str, "Read uncompressed images in this order: hwc or chw."),
    ]
    render_mode: Annotated[Literal["rgb_array"] | None, Expected("'rgb_array'")]


class ParsedOptions(Options, total=False):
    """What `parse_options` returns: the scene, and a checked value for every option."""

    scene: Annotated[SceneLike, _NOT_EMPTY, _SCENE]


def _marks(kind: type) -> dict[str, Any]:
    """Return the marks of one kind, such as `Flag`, by the name of the option that has them."""
    return {
        name: mark
        for name, annotation in ParsedOptions.__annotations__.items()
        for mark in typing.get_args(annotation)[1:]
        if isinstance(mark, kind)
    }


FLAGS: dict[str, Flag] = _marks(Flag)
_EXPECTED: dict[str, Expected] = _marks(Expected)
_DEFAULTS = dict.fromkeys(_EXPECTED) | {name: mark.value for name, mark in _marks(Default).items()}


def parse_options(scene: SceneLike, given: Mapping[str, Any]) -> ParsedOptions:
    """Check a caller's keyword arguments, and fill in the defaults."""
    values = {name: parse_option(name, value) for name, value in {"scene": scene, **given}.items()}
    if (file_name := values.pop("file_name", None)) is not None:
        if scene is not None:
            raise OptionError(Mention.of("file_name"), " is another name for scene; give only one.")
        values["scene"] = file_name
    chosen = {name: value for name, value in values.items() if value is not None}
    return cast(ParsedOptions, _DEFAULTS | chosen)


def parse_option(name: str, value: Any) -> Any:
    """Return a value in its option's own type, or raise `OptionError`. None suits every option."""
    if name not in _EXPECTED:
        hint = suggestion(name, _EXPECTED) or f" The options are {sorted(_EXPECTED)}."
        # These are Python's own words, which libraries look for when they try optional keywords.
        raise OptionError(f"Got an unexpected keyword argument {name!r}.{hint}")
    if value is None:
        return None
    try:
        return _validator_of(name).validate_python(value)
    except ValueError:
        expected = _EXPECTED[name].words
        raise OptionError(Mention.of(name), f" must be {expected}; got {value!r:.200}.") from None


@functools.cache
def _validator_of(name: str) -> "TypeAdapter[Any]":
    """Build an option's validator on first use, so that `import mla_gym` does not load pydantic."""
    from pydantic import ConfigDict, TypeAdapter

    settings = ConfigDict(arbitrary_types_allowed=True, extra="forbid")
    # pydantic takes settings for any type but a `TypedDict` itself, and a union passes them on.
    return TypeAdapter(ParsedOptions.__annotations__[name] | None, config=settings)


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Raise `OptionError` unless `value` is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(
            Mention.of(name), f" must be a whole number, {least} or more; got {value!r}."
        )
