"""What a behavior observes and how it acts."""

import enum
import itertools
import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from mla_gym.errors import UsageError

ImageDtype = Literal["uint8", "float32"]
ImageOrder = Literal["hwc", "chw"]


class DimensionProperty(enum.IntFlag):
    """What one axis of an observation means, with Unity's values."""

    UNSPECIFIED = 0
    NONE = 1
    TRANSLATIONAL_EQUIVARIANCE = 2
    VARIABLE_SIZE = 4


class ObservationType(enum.IntEnum):
    """Whether an observation describes the world or the goal to pursue in it."""

    DEFAULT = 0
    GOAL_SIGNAL = 1


@dataclass(frozen=True)
class ObservationSpec:
    """One sensor's observation, without a batch axis.

    Attributes:
        shape: One to three sizes. Images are (height, width, channels), whatever Unity declared.
        dimension_properties: One entry an axis. Left out, every axis is `UNSPECIFIED`.
        observation_type: `GOAL_SIGNAL` for a goal, otherwise `DEFAULT`.
        name: The sensor's name. Packages before 1.9 send none.
        compressed: Whether the sensor travels as PNG.
        dtype: "uint8" (0 to 255) only for PNG sensors, which hold 0 to 1 as "float32".
    """

    shape: tuple[int, ...]
    dimension_properties: tuple[DimensionProperty, ...] = ()
    observation_type: ObservationType = ObservationType.DEFAULT
    name: str = ""
    compressed: bool = False
    dtype: ImageDtype = "float32"

    def __post_init__(self) -> None:
        shape = _sizes(self.shape, 0, "An observation's shape")
        properties = tuple(map(DimensionProperty, self.dimension_properties))
        properties = properties or (DimensionProperty.UNSPECIFIED,) * len(shape)
        if not 1 <= len(shape) <= 3:
            raise UsageError(f"An observation has one to three axes; got the shape {shape}.")
        if len(properties) != len(shape):
            raise UsageError(
                f"The shape {shape} has {len(shape)} axes, but there are {len(properties)} "
                "dimension properties. Give one for each axis, or none."
            )
        if self.compressed and len(shape) != 3:
            raise UsageError(f"Only images can be compressed; got the shape {shape}.")
        if self.dtype not in (("uint8", "float32") if self.compressed else ("float32",)):
            raise UsageError(f"dtype is 'float32', or 'uint8' if compressed; got {self.dtype!r}.")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dimension_properties", properties)
        object.__setattr__(self, "observation_type", ObservationType(self.observation_type))

    @classmethod
    def vector(cls, length: int, *, name: str = "", goal: bool = False) -> Self:
        """Describe a list of `length` floats."""
        return cls((length,), (DimensionProperty.NONE,), ObservationType(goal), name)

    @classmethod
    def visual(
        cls,
        height: int,
        width: int,
        channels: int,
        *,
        name: str = "",
        goal: bool = False,
        compressed: bool = True,
    ) -> Self:
        """Describe an image: uint8 if it is `compressed`, as cameras are, otherwise float32."""
        spatial = DimensionProperty.TRANSLATIONAL_EQUIVARIANCE
        properties = (spatial, spatial, DimensionProperty.NONE)
        dtype: ImageDtype = "uint8" if compressed else "float32"
        shape = (height, width, channels)
        return cls(shape, properties, ObservationType(goal), name, compressed, dtype)

    @classmethod
    def variable_length(
        cls, max_entities: int, features: int, *, name: str = "", goal: bool = False
    ) -> Self:
        """Describe a buffer of up to `max_entities` rows. Unused rows are zero."""
        properties = (DimensionProperty.VARIABLE_SIZE, DimensionProperty.NONE)
        return cls((max_entities, features), properties, ObservationType(goal), name)


@dataclass(frozen=True)
class ActionSpec:
    """A behavior's actions: continuous values, discrete branches, both or neither."""

    continuous_size: int = 0
    discrete_branches: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        (size,) = _sizes([self.continuous_size], 0, "continuous_size")
        branches = _sizes(self.discrete_branches, 1, "discrete_branches")
        object.__setattr__(self, "continuous_size", size)
        object.__setattr__(self, "discrete_branches", branches)

    @cached_property
    def discrete_size(self) -> int:
        """The number of branches."""
        return len(self.discrete_branches)

    @cached_property
    def mask_size(self) -> int:
        """The width of a flat action mask, which holds all branches side by side."""
        return sum(self.discrete_branches)

    @cached_property
    def branch_slices(self) -> tuple[slice, ...]:
        """Where each branch lies in a flat action mask."""
        edges = itertools.accumulate(self.discrete_branches, initial=0)
        return tuple(itertools.starmap(slice, itertools.pairwise(edges)))

    def __str__(self) -> str:
        parts = [f"{self.continuous_size} continuous"] if self.continuous_size else []
        parts += [f"branches {list(self.discrete_branches)}"] if self.discrete_branches else []
        return ", ".join(parts) or "no actions"


@dataclass(frozen=True, init=False)
class BehaviorSpec:
    """A behavior's sensors, in the order Unity sends them, and its actions."""

    observation_specs: tuple[ObservationSpec, ...]
    action_spec: ActionSpec

    def __init__(
        self, observation_specs: Sequence[ObservationSpec], action_spec: ActionSpec
    ) -> None:
        object.__setattr__(self, "observation_specs", tuple(observation_specs))
        object.__setattr__(self, "action_spec", action_spec)

    @property
    def can_learn(self) -> bool:
        """Whether it has both sensors and actions."""
        actions = self.action_spec
        return bool(self.observation_specs and actions.continuous_size + actions.discrete_size)

    @cached_property
    def observation_keys(self) -> tuple[str, ...]:
        """Each sensor's key in a `Dict` observation. Saved models depend on this rule."""
        keys: list[str] = []
        for position, sensor in enumerate(self.observation_specs):
            key = sensor.name.replace(".", "_") or f"obs_{position}"  # torch forbids dots
            while key in keys:
                key = f"{key}_{position}"
            keys.append(key)
        return tuple(keys)


def bare_name(behavior: str) -> str:
    """Return a behavior's name without its team: "Soccer?team=1" gives "Soccer"."""
    return behavior.partition("?team=")[0]


def team_of(behavior: str) -> int:
    """Return the team in a behavior's name, or 0 if it states none."""
    try:
        return int(behavior.partition("?team=")[2])
    except ValueError:
        return 0


def covers(key: str, behavior: str) -> bool:
    """Tell whether a user's key names a behavior. A bare name covers all its teams."""
    return key in (behavior, bare_name(behavior))


def unmatched_keys(keys: Iterable[str], behaviors: Collection[str]) -> list[str]:
    """Return the keys that name none of `behaviors`."""
    return [key for key in keys if not any(covers(key, name) for name in behaviors)]


def has_teams(behaviors: Iterable[str]) -> bool:
    """Tell whether some behaviors belong to more than one team."""
    return len(set(map(team_of, behaviors))) > 1


def in_order(behaviors: Iterable[str]) -> list[str]:
    """Sort behaviors by name, then by team."""
    return sorted(behaviors, key=lambda name: (bare_name(name), team_of(name)))


def _sizes(values: Iterable[int], least: int, what: str) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, values))
    except TypeError:
        raise UsageError(f"{what} takes whole numbers; got {values!r}.") from None
    if any(size < least for size in sizes):
        raise UsageError(f"{what} takes sizes of {least} or more; got {sizes}.")
    return sizes
