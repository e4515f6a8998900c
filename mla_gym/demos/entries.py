"""The entries of every era, brought to the form of today's records and actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from mla_gym.errors import ProtocolError
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.actions import MAX_ACTION_SIZE, action_parts
from mla_gym.protocol.brain import BrainParameters
from mla_gym.protocol.observations import PNG, parse
from mla_gym.specs import ActionSpec, ObservationSpec

_CHANNELS_LAST = (2, 2, 1)


class Entries(NamedTuple):
    """A file's records and actions. `bare` tells a file from before 0.12."""

    records: list[wire.Record]
    actions: list[wire.Action]
    bare: bool


def read_entries(raw: Sequence[bytes], brain: wire.Brain) -> Entries:
    """Parse entries, which are pairs of record and action, or in old files bare records."""
    # The brain does not tell: Unity's converted examples are pairs with an old brain.
    fields: Any = UnknownFieldSet(parse(Empty, raw[0] if raw else b""))
    bare = any(field.field_number > 2 for field in fields)
    sensors = BrainParameters.from_proto(brain).to_behavior_spec().observation_specs if bare else ()
    entries = Entries([], [], bare)
    for number, data in enumerate(raw):
        try:
            if bare:
                record = parse(wire.Record, data)
                action = wire.Action(legacy=record.legacy_action)
                record.observations[:] = _modernise(record, sensors)
            else:
                pair = parse(wire.DemoEntry, data)
                record, action = pair.record, pair.action
        except ProtocolError as error:
            raise ProtocolError(f"Entry {number}: {error}.") from None
        entries.records.append(record)
        entries.actions.append(action)
    return entries


def _modernise(record: wire.Record, sensors: Sequence[ObservationSpec]) -> list[bytes]:
    cameras = [sensor for sensor in sensors if sensor.compressed]
    if len(record.legacy_images) != len(cameras):
        raise ProtocolError(f"it has {len(record.legacy_images)} images for {len(cameras)} cameras")
    images = [
        wire.Observation(shape=camera.shape, png=png)
        for camera, png in zip(cameras, record.legacy_images, strict=True)
    ]
    for raw in record.observations:  # release 0.11 alone, with the width first
        images.append(image := parse(wire.Observation, raw))
        image.shape[:2] = image.shape[:2][::-1]
    for image in images:
        image.compression = PNG
        image.dimension_properties[:] = _CHANNELS_LAST
    floats = wire.Floats(data=record.legacy_vector)
    vectors = [
        wire.Observation(shape=sensor.shape, floats=floats, dimension_properties=[1])
        for sensor in sensors
        if not sensor.compressed
    ]
    return [message.SerializeToString() for message in images + vectors]


def recorded_actions(declared: ActionSpec, actions: Sequence[wire.Action]) -> ActionSpec:
    """Return the spec of the actions as recorded.

    The brain leaves out actuator components, whose values follow its own. The size of such a
    branch is not stated, so it is taken from the largest index.
    """
    parts = [action_parts(declared, action) for action in actions]
    continuous = max([declared.continuous_size, *(len(floats) // 4 for floats, _ in parts)])
    branches = list(declared.discrete_branches)
    for branch in range(len(branches), max((len(indices) for _, indices in parts), default=0)):
        largest = max([0, *(indices[branch] for _, indices in parts if len(indices) > branch)])
        branches.append(int(min(largest, MAX_ACTION_SIZE)) + 1)
        if sum(branches) > MAX_ACTION_SIZE:
            break
    if max(continuous, sum(branches)) > MAX_ACTION_SIZE:
        raise ProtocolError(f"Its actions are past the limit of {MAX_ACTION_SIZE} of each kind.")
    return ActionSpec(continuous, tuple(branches))
