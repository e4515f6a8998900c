"""Matching the sensors and actions of a changed game with those that a model was trained on."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from mla_gym.inspection import fit
from mla_gym.protocol.sensor_names import frames_of, lasting_name
from mla_gym.specs import ActionSpec, BehaviorSpec, ObservationSpec
from mla_gym.training.models.spec import ModelSpec

_CURE_FOR_NO_NAMES = (
    "These weights name no sensor. Start from them on the game as it was, with --steps 1, and "
    "then start from that run."
)


class NoMatchError(ValueError):
    """A change of the game can be read in more than one way. The message has the cure."""


class Frames(NamedTuple):
    """The last axis of a sensor, as the frames of Python's stack, of Unity's, and their values."""

    in_python: int
    in_unity: int
    values: int


class Match:
    """Which sensor of a behavior takes the place of which earlier one.

    Actions have no names, so they keep their places, and any new ones follow them.

    Args:
        old: The plan of the networks that were trained.
        new: The plan of those for the present game.

    Attributes:
        sources: For each present sensor that was there before, its position then.

    Raises:
        NoMatchError: If nothing tells where some values have gone.
    """

    def __init__(self, old: ModelSpec, new: ModelSpec) -> None:
        self.old = old
        self.new = new
        self.sources: dict[int, int] = {}
        self.is_a_change = bool(fit.differences(old.observed_spec, new.observed_spec, ""))
        _check_actions(old.actions, new.actions)
        only_sensors = BehaviorSpec(old.sensors, new.observed_spec.action_spec)
        if not fit.differences(only_sensors, new.observed_spec, ""):  # though one may be renamed
            self.sources = {position: position for position in range(len(new.sensors))}
            return
        if new.stack < old.stack:
            raise NoMatchError(
                f"It plays by the last {old.stack} frames. Give --stack {old.stack} again."
            )
        # An official checkpoint names no sensor, and nor does a package before 1.9.
        if all(sensor.name for sensor in (*old.sensors, *new.sensors)):
            self._pair_by(lambda sensor: (sensor.name, sensor.shape), takes_several=True)
            self._pair_by(lambda sensor: (lasting_name(sensor), len(sensor.shape)))
        else:
            self._pair_by(lambda sensor: sensor.shape, takes_several=True)
            by_shape = set(self.sources)
            self._pair_by(lambda sensor: len(sensor.shape))
            for position in self.sources.keys() - by_shape:
                self._check_order(position)
        for position in list(self.sources):
            self._check_growth(position)

    @property
    def keeps_the_sensors(self) -> bool:
        """Whether all sensors have kept their places and their shapes."""
        shapes = [[sensor.shape for sensor in plan.sensors] for plan in (self.old, self.new)]
        in_place = all(self.sources.get(at) == at for at in range(len(self.new.sensors)))
        return in_place and shapes[0] == shapes[1]

    def frames(self, position: int) -> tuple[Frames, Frames]:
        """Return the layout of a matched sensor, as it was and as it is."""
        source = self.sources[position]
        new = _frames_of(self.new, position)
        if self.old.sensors[source].name:
            return _frames_of(self.old, source), new
        width = self.old.sensors[source].shape[-1]
        count = new.in_python * new.in_unity
        if width == count * new.values:
            return new, new
        if count == 1:
            return new._replace(values=width), new
        # A nameless sensor does not tell whether its frames have grown, or its stack.
        readings = []
        if width % count == 0 and width < count * new.values:
            readings.append(new._replace(values=width // count))
        if width % new.values == 0:
            frames = width // new.values
            in_python = new.in_python > 1
            readings.append(Frames(*((frames, 1) if in_python else (1, frames)), new.values))
        if len(readings) != 1:
            raise NoMatchError(
                f"Nothing tells how the {width} values of {_key(self.old, source)} lie in the "
                f"frames of {_key(self.new, position)}. {_CURE_FOR_NO_NAMES}"
            )
        return readings[0], new

    def describe(self) -> list[str]:
        """Return a line for each sensor and each change of the actions, if anything has changed."""
        old, new = self.old, self.new
        pairs = [(old.sensors[at].name, new.sensors[now].name) for now, at in self.sources.items()]
        if not self.is_a_change and all(before in ("", after) for before, after in pairs):
            return []
        lines = [self._describe_sensor(position) for position in range(len(new.sensors))]
        gone = [at for at in range(len(old.sensors)) if at not in self.sources.values()]
        lines += [f"sensor {_key(old, position)} is gone" for position in gone]
        return lines + _describe_actions(old.actions, new.actions)

    def _pair_by(
        self, key_of: Callable[[ObservationSpec], Hashable], takes_several: bool = False
    ) -> None:
        """Pair the sensors that are left and have the same key. Equally many may pair in order."""
        for key in dict.fromkeys(map(key_of, self.old.sensors)):
            before = _with_key(self.old.sensors, key_of, key, self.sources.values())
            after = _with_key(self.new.sensors, key_of, key, self.sources.keys())
            if len(before) == len(after) and (takes_several or len(before) == 1):
                self.sources |= dict(zip(after, before, strict=True))
            elif before and after:
                raise self._ambiguity(before, after)

    def _check_order(self, position: int) -> None:
        """Refuse a nameless sensor that would have changed both its shape and its place."""
        source = self.sources[position]
        rank = len(self.new.sensors[position].shape)
        for other, its_source in self.sources.items():
            has_crossed = (other < position) != (its_source < source)
            if has_crossed and len(self.new.sensors[other].shape) == rank:
                raise self._ambiguity([source], sorted([position, other]))

    def _check_growth(self, position: int) -> None:
        """Refuse a sensor that has lost values. A picture of another size counts as new."""
        source = self.sources[position]
        before, after = self.old.sensors[source], self.new.sensors[position]
        if len(after.shape) == 3:
            if before.shape != after.shape:
                del self.sources[position]
            return
        old, new = self.frames(position)
        if new.values < old.values:
            raise NoMatchError(
                f"The sensor {_key(self.new, position)} has {new.values} values, where "
                f"{_key(self.old, source)} had {old.values}, and nothing tells which have gone. "
                "Keep the size, and observe 0 in place of a value that you no longer want."
            )

    def _ambiguity(self, before: Sequence[int], after: Sequence[int]) -> NoMatchError:
        earlier = " or ".join(_key(self.old, position) for position in before)
        candidates = " or ".join(_key(self.new, position) for position in after)
        cure = (
            "Give each sensor a name of its own, and keep that name."
            if self.old.sensors[before[0]].name
            else _CURE_FOR_NO_NAMES
        )
        return NoMatchError(f"Its sensor {earlier} could now be {candidates}. {cure}")

    def _describe_sensor(self, position: int) -> str:
        key = _key(self.new, position)
        if position not in self.sources:
            return f"sensor {key} is new, and has no effect at first"
        line = f"sensor {key} takes over from {_key(self.old, self.sources[position])}"
        old, new = self.frames(position)
        if added := new.values - old.values:
            values = "Its new value is" if added == 1 else f"Its {added} new values are"
            line += f". {values} taken to come at the end"
        if new.in_unity < old.in_unity:
            line += f". It keeps only {new.in_unity} of {old.in_unity} frames, and may play worse"
        return line


def _with_key(
    sensors: Sequence[ObservationSpec],
    key_of: Callable[[ObservationSpec], Hashable],
    key: Hashable,
    taken: Iterable[int],
) -> list[int]:
    """Return the positions of the sensors that have a key, and are not taken yet."""
    free = sorted(set(range(len(sensors))) - set(taken))
    return [position for position in free if key_of(sensors[position]) == key]


def _frames_of(model_spec: ModelSpec, position: int) -> Frames:
    in_python = model_spec.stack_sizes[position]
    sensor = model_spec.behavior.observation_specs[model_spec.shown[position]]
    in_unity = frames_of(sensor)
    return Frames(in_python, in_unity, sensor.shape[-1] // in_unity)


def _key(model_spec: ModelSpec, position: int) -> str:
    """Return a sensor's name in quotes, with its shape unless the name tells that."""
    key = model_spec.behavior.observation_keys[model_spec.shown[position]]
    shape = " x ".join(map(str, model_spec.sensors[position].shape))
    return repr(key) if key.endswith(f"_size{shape}") else f"{key!r} ({shape})"


def _check_actions(old: ActionSpec, new: ActionSpec) -> None:
    sizes = zip(old.discrete_branches, new.discrete_branches, strict=False)
    has_lost_choices = any(after < before for before, after in sizes)
    has_lost_a_branch = new.discrete_size < old.discrete_size
    if new.continuous_size < old.continuous_size or has_lost_a_branch or has_lost_choices:
        raise NoMatchError(
            f"It has {old}, and the scene has {new}. Nothing tells which action has gone. Keep the "
            "old actions in their places, and ignore or mask those that you no longer want."
        )


def _describe_actions(old: ActionSpec, new: ActionSpec) -> list[str]:
    lines = [
        f"continuous action {number} is new, and starts near 0"
        for number in range(old.continuous_size, new.continuous_size)
    ]
    for number, size in enumerate(new.discrete_branches):
        if number >= old.discrete_size:
            lines.append(f"branch {number} is new, and starts with its choice 0")
            continue
        for choice in range(old.discrete_branches[number], size):
            lines.append(f"choice {choice} of branch {number} is new, and starts rare")
    return lines
