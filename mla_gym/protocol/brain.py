"""How ML-Agents described a behavior before 1.0."""

import copy
import enum
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from mla_gym.errors import ProtocolError, UsageError
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.actions import read_action_spec
from mla_gym.protocol.observations import parse
from mla_gym.specs import BehaviorSpec, ObservationSpec


@dataclass
class BrainParameters:
    """A pre-1.0 "brain": one stacked vector, some cameras, and one kind of action.

    Attributes:
        vector_observation_size: The length of one frame.
        num_stacked_vector_observations: How many frames the vector holds.
        camera_resolutions: One `Resolution` a camera.
        vector_action_size: The branch sizes, or for continuous actions one entry, their number.
        vector_action_descriptions: Free text about the actions.
        vector_action_space_type: Which of the two kinds they are.
        brain_name: The behavior's name.
        is_training: False in recordings.
    """

    class Resolution(NamedTuple):
        """A camera's size. The width comes first, unlike in its observations."""

        width: int
        height: int
        gray_scale: bool = False

    class SpaceType(enum.IntEnum):
        """The kind of a brain's actions."""

        DISCRETE = 0
        CONTINUOUS = 1

    vector_observation_size: int = 1
    num_stacked_vector_observations: int = 1
    camera_resolutions: list[Resolution] = field(default_factory=list)
    vector_action_size: list[int] = field(default_factory=lambda: [1])
    vector_action_descriptions: list[str] = field(default_factory=list)
    vector_action_space_type: SpaceType = SpaceType.DISCRETE
    brain_name: str = ""
    is_training: bool = False

    @classmethod
    def from_proto(cls, message: wire.Brain | bytes) -> Self:
        """Read a `BrainParametersProto`, as a message or serialized."""
        brain = parse(wire.Brain, message) if isinstance(message, bytes) else message
        return cls(
            brain.legacy_vector_size,
            brain.legacy_stacks,
            [cls.Resolution(c.width, c.height, c.gray) for c in brain.legacy_cameras],
            list(brain.legacy_action_sizes),
            list(brain.legacy_action_descriptions),
            cls.SpaceType(brain.legacy_action_type == cls.SpaceType.CONTINUOUS),
            brain.name,
            brain.is_training,
        )

    def to_proto(self) -> wire.Brain:
        """Return a message that serializes as Unity's `BrainParametersProto` does."""
        cameras = [self.Resolution(*camera) for camera in self.camera_resolutions]
        return wire.Brain(
            legacy_vector_size=self.vector_observation_size,
            legacy_stacks=self.num_stacked_vector_observations,
            legacy_cameras=[wire.Resolution(width=w, height=h, gray=g) for w, h, g in cameras],
            legacy_action_sizes=self.vector_action_size,
            legacy_action_descriptions=self.vector_action_descriptions,
            legacy_action_type=self.vector_action_space_type,
            name=self.brain_name,
            is_training=self.is_training,
        )

    def clone(self) -> Self:
        """Return a deep copy."""
        return copy.deepcopy(self)

    def to_behavior_spec(self) -> BehaviorSpec:
        """Return the modern spec: the cameras first, then the vector unless it is empty."""
        sensors = [
            ObservationSpec.visual(height, width, 1 if gray else 3)
            for width, height, gray in (self.Resolution(*c) for c in self.camera_resolutions)
        ]
        if length := self.vector_observation_size * max(self.num_stacked_vector_observations, 1):
            sensors.append(ObservationSpec.vector(length))
        try:
            return BehaviorSpec(sensors, read_action_spec(self.to_proto()))
        except ProtocolError as error:
            raise UsageError(str(error)) from None
